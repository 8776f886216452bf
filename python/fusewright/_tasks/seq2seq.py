"""The pipeline of a model that makes one text of another, as in translation or summarizing."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError
from fusewright._base.progress import tracked
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks import search
from fusewright._tasks.base import Pipeline
from fusewright._tasks.batch import Generation
from fusewright._tasks.search import SEARCH_ASSET, Plan
from fusewright._tasks.streaming import TextStream, stop_strings
from fusewright._tasks.tokenizer import TOKENIZER_ASSET, Tokenizer, require_text

SOURCE_ASSET = "source.json"

# The beams of one search, and the tokens of their sources. More outgrow the CPU's caches.
_BATCH_BEAMS, _BATCH_TOKENS = 128, 4096
# The tokens of one pass of the encoder. So few are of nearly one length, and need little padding.
_PASS_TOKENS = 384


class Seq2Seq(Pipeline):
    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.capacity = int(program.metadata["max_length"])
        """The most tokens of a generated text."""
        self._tokenizer = Tokenizer(self._asset(TOKENIZER_ASSET))
        self.defaults, self._searches = self._settings(SEARCH_ASSET), search.Searches(program)
        self._prompt = [self.defaults["decoder_start_token_id"]]
        self._longest_source = self._settings(SOURCE_ASSET)["max_length"]

    def generate(
        self,
        text: str | Sequence[str],
        max_new_tokens: int | None = None,
        *,
        stream: bool = False,
        beams: int | None = None,
        stop: str | Iterable[str] | None = None,
        **settings: Any,
    ) -> Any:
        """The new text, whole or as an iterator of pieces. A list of texts gives a list.

        The settings are those of `transformers`. By default they are the model's own.
        """
        given = {"max_new_tokens": max_new_tokens, "num_beams": beams} | settings
        plan, stops = Plan(self.defaults, given, 1, self.capacity), stop_strings(stop)
        if isinstance(text, list | tuple):
            if stream:
                raise InvalidInputError("stream=True takes one text, not a list")
            return self._generate_all(list(map(self.read, text)), plan, stops)
        tokens = self.follow(self.read(text), plan)
        pieces = TextStream(self._tokenizer, stops).pieces(tokens)
        return pieces if stream else "".join(pieces)

    def read(self, text: object) -> list[int]:
        ids = self._tokenizer.encode(require_text(text, "the source"), trusted=self.trusts_text)
        if not ids:
            raise InvalidInputError("the source has no tokens")
        if len(ids) > (self._longest_source or len(ids)):
            raise InvalidInputError(
                f"the source has {len(ids)} tokens, but the model takes at most "
                f"{self._longest_source}"
            )
        return ids

    def plan(
        self,
        source: list[int],
        max_new_tokens: int | None,
        *,
        stop: str | Iterable[str] | None = None,
        **settings: Any,
    ) -> Generation:
        """A generation that has passed every check, for whoever calls `follow` to extend."""
        given = {"max_new_tokens": max_new_tokens} | settings
        stream = TextStream(self._tokenizer, stop_strings(stop))
        return Generation(source, Plan(self.defaults, given, 1, self.capacity), stream)

    def tensors(self, sources: Sequence[list[int]]) -> dict[str, NDArray[np.int64]]:
        """The encoder's inputs."""
        lengths = np.array([len(ids) for ids in sources])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(sources)
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}

    def follow(self, source: list[int], plan: Plan) -> Iterator[int]:
        """With beams, a token comes once all of them agree on it."""
        tokens: list[int] = []
        with self._searches.decoder() as decoder:
            decoder.encode([0], **self.tensors([source]))
            for state in search.steps(decoder, plan, [self._prompt]):
                known, tokens = len(tokens), state.settled(0)
                yield from tokens[known:]
        _warn_if_cut(tokens, plan)

    def _generate_all(
        self, sources: list[list[int]], plan: Plan, stops: Sequence[str]
    ) -> list[str]:
        texts = [""] * len(sources)
        with self._searches.decoder() as decoder:
            order = sorted(range(len(sources)), key=lambda i: -len(sources[i]))
            most = _BATCH_BEAMS // plan.strategy.beams
            for batch in tracked(self.task, _batches(order, sources, _BATCH_TOKENS, most)):
                slots = dict(zip(batch, search.slots_for(len(batch), plan), strict=True))
                for part in _batches(batch, sources, _PASS_TOKENS, most):
                    inputs = self.tensors([sources[i] for i in part])
                    decoder.encode([slots[i] for i in part], **inputs)
                results = search.complete(decoder, plan, [self._prompt] * len(batch))
                for i, tokens in zip(batch, results, strict=True):
                    texts[i] = TextStream(self._tokenizer, stops).push(tokens, is_last=True)
                    _warn_if_cut(tokens, plan)
        return texts


def _batches(
    order: list[int], sources: Sequence[list[int]], tokens: int, most: int
) -> list[list[int]]:
    """Cut the sources' numbers, the longest first, into runs of about so many tokens."""
    batches, first = [], 0
    while first < len(order):
        count = max(min(tokens // len(sources[order[first]]), most), 1)
        batches.append(order[first : first + count])
        first += count
    return batches


def _warn_if_cut(tokens: Sequence[int], plan: Plan) -> None:
    if tokens[-1] not in plan.end_tokens and not plan.is_limited_by_caller:
        warnings.warn(f"the text ends at the limit of {plan.max_length} tokens", stacklevel=3)
