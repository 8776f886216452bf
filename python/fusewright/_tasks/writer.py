"""What the pipelines that generate text share, be their models decoders or encoder-decoders."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from fusewright._base.errors import InvalidInputError
from fusewright._base.progress import tracked
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.base import Pipeline
from fusewright._tasks.batch import Batch, Generation
from fusewright._tasks.search import SEARCH_ASSET
from fusewright._tasks.tokenizer import TOKENIZER_ASSET, Tokenizer


class Writer(Pipeline, ABC):
    """A list's texts, and calls from several threads, share the model's steps."""

    def __init__(self, program: LoadedProgram, batch: Batch) -> None:
        super().__init__(program)
        self.capacity = int(program.metadata["max_length"])
        """The most tokens of a generated text, with its prompt."""
        self._tokenizer, self._batch = Tokenizer(self._asset(TOKENIZER_ASSET)), batch
        self.defaults = self._settings(SEARCH_ASSET)
        """The model's generation settings."""

    def generate(
        self,
        text: str | Sequence[str],
        max_new_tokens: int | None = None,
        *,
        stream: bool = False,
        **settings: Any,
    ) -> Any:
        """The new text, whole or as an iterator of pieces. A list of texts gives a list.

        The settings are `stop` and those of `transformers`. By default they are the model's own.
        """
        if not isinstance(text, list | tuple):
            return self._result(self.plan(self.read(text), max_new_tokens, **settings), stream)
        if stream:
            raise InvalidInputError("stream=True takes one text, not a list")
        return self.finish([self.plan(self.read(x), max_new_tokens, **settings) for x in text])

    @abstractmethod
    def read(self, text: object) -> list[int]: ...

    @abstractmethod
    def plan(self, ids: list[int], /, max_new_tokens: int | None, **settings: Any) -> Generation:
        """A generation that has passed every check, and ends within the model's capacity."""

    def finish(self, generations: Sequence[Generation]) -> list[str]:
        """Run them together, and return their texts."""
        # The longest first, so that the batch does not end with one of them running alone.
        order, texts = sorted(generations, key=lambda each: -each.input_tokens), {}
        with self._batch.running(order):
            for generation in tracked(self.task, order):
                while generation.outcome is None:
                    self._batch.step()
                texts[generation] = _taken(generation)[0]
        return [texts[generation] for generation in generations]

    def _result(self, generation: Generation, stream: bool) -> str | Iterator[str]:
        return self._pieces(generation) if stream else self.finish([generation])[0]

    def _pieces(self, generation: Generation) -> Iterator[str]:
        with self._batch.running([generation]):
            reason = None
            while reason is None:
                if generation.outcome is None:
                    self._batch.step()
                text, reason = _taken(generation)
                if text:
                    yield text


def _taken(generation: Generation) -> tuple[str, str | None]:
    text, reason = generation.take()
    if reason == "length" and not generation.plan.is_limited_by_caller:
        count = len(generation.tokens)
        warnings.warn(f"the text ends at the limit of {count} new tokens", stacklevel=3)
    return text, reason
