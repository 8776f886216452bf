"""The pipeline of a language model."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.base import Pipeline
from fusewright._tasks.batch import Batch, Generation
from fusewright._tasks.search import SEARCH_ASSET, Plan, Searches, complete
from fusewright._tasks.streaming import TextStream, stop_strings
from fusewright._tasks.tokenizer import TOKENIZER_ASSET, Tokenizer, require_text

if TYPE_CHECKING:
    from fusewright._tasks.templates import ChatTemplate

CHAT_ASSET = "chat.json"

# The most generations in one step, and the size of the prefix cache.
_RUNNING, _CACHED_TOKENS = 32, 4096
# As in transformers' pipeline.
_USUAL_NEW_TOKENS = 256
# A template may build a control token out of a role.
_ROLES = ("system", "developer", "user", "assistant", "tool")


class LanguageModel(Pipeline):
    """Calls from several threads share the model's steps, and reuse one another's prefixes."""

    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.capacity = int(program.metadata["max_length"])
        """The most tokens of a prompt and its continuation."""
        self._tokenizer = Tokenizer(self._asset(TOKENIZER_ASSET))
        self.defaults = self._settings(SEARCH_ASSET)
        """The model's generation settings."""
        self._batch, self._searches = Batch(program, _RUNNING, _CACHED_TOKENS), Searches(program)

    def generate(
        self,
        text: str | Sequence[str],
        max_new_tokens: int | None = None,
        *,
        stream: bool = False,
        **settings: Any,
    ) -> Any:
        """The text that follows, whole or as an iterator of pieces. A list of texts gives a list.

        The settings are `stop` and those of `transformers`. By default they are the model's own.
        """
        if not isinstance(text, list | tuple):
            return self._result(self.plan(self.read(text), max_new_tokens, **settings), stream)
        if stream:
            raise InvalidInputError("stream=True takes one text, not a list")
        return self.finish([self.plan(self.read(x), max_new_tokens, **settings) for x in text])

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        max_new_tokens: int | None = None,
        *,
        stream: bool = False,
        variables: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Any:
        """The assistant's answer, as `generate` gives it. `variables` go to the chat template."""
        prompt = self.read_chat(messages, variables or {})
        return self._result(self.plan(prompt, max_new_tokens, is_reply=True, **settings), stream)

    def read(self, text: Any) -> list[int]:
        return self._tokenizer.encode(require_text(text, "the prompt"), trusted=self.trusts_text)

    def read_chat(self, messages: object, variables: Mapping[str, Any]) -> list[int]:
        """Nothing that a message says is a control token."""
        if not isinstance(messages, list | tuple) or not messages:
            raise InvalidInputError("messages must be a list of one or more")
        said = [self._with_masks(each) | {"role": each["role"]} for each in map(_message, messages)]
        variables = {"add_generation_prompt": True} | self._with_masks(variables)
        return self._tokenizer.encode_masked(self._template.render(said, **variables))

    def plan(
        self,
        prompt: list[int],
        max_new_tokens: int | None,
        *,
        is_reply: bool = False,
        stop: str | Iterable[str] | None = None,
        **settings: Any,
    ) -> Generation:
        """A generation that has passed every check, and ends within the model's capacity."""
        defaults = self.defaults
        if reason := defaults.get("refusal"):
            raise UnsupportedError(reason)
        if not 0 < len(prompt) < self.capacity:
            raise InvalidInputError(
                f"the prompt has {len(prompt)} tokens, expected 1 to {self.capacity - 1}"
            )
        if "max_length" in settings:
            defaults = defaults | {"max_new_tokens": None}
        elif not self.has_own_limit(prompt):
            defaults = defaults | {"max_new_tokens": _USUAL_NEW_TOKENS}
        settings["max_new_tokens"] = max_new_tokens
        plan = Plan(defaults, settings, len(prompt), self.capacity)
        if plan.max_new_tokens < 1:
            raise InvalidInputError(f"the prompt's {len(prompt)} tokens reach max_length")
        stops = stop_strings(defaults.get("stop_strings") if stop is None else stop)
        return Generation(
            prompt, plan, TextStream(self._tokenizer, stops, () if is_reply else prompt)
        )

    def has_own_limit(self, prompt: Sequence[int]) -> bool:
        """Whether the model's generation settings say how long a text may get."""
        return "max_new_tokens" in self.defaults or self.defaults.get("max_length", 0) > len(prompt)

    def finish(self, generations: Sequence[Generation]) -> list[str]:
        """Run them together, and return their texts."""
        with self._running(generations):
            return ["".join(self._follow(generation)) for generation in generations]

    def _result(self, generation: Generation, stream: bool) -> str | Iterator[str]:
        def pieces() -> Iterator[str]:
            with self._running([generation]):
                yield from self._follow(generation)

        return pieces() if stream else "".join(pieces())

    @contextmanager
    def _running(self, generations: Sequence[Generation]) -> Iterator[None]:
        try:
            for generation in generations:
                if generation.plan.strategy.beams > 1:
                    self._search(generation)
                else:
                    self._batch.join(generation)
            yield
        finally:
            for generation in generations:
                self._batch.leave(generation)

    def _search(self, generation: Generation) -> None:
        """Beams take slots of their own, outside the batch."""
        with self._searches.decoder() as decoder:
            [tokens] = complete(decoder, generation.plan, [generation.prompt])
        generation.extend(tokens)

    def _follow(self, generation: Generation) -> Iterator[str]:
        reason = None
        while reason is None:
            if generation.outcome is None:
                self._batch.step()
            text, reason = generation.take()
            if text:
                yield text
        if reason == "length" and not generation.plan.is_limited_by_caller:
            count = len(generation.tokens)
            warnings.warn(f"the text ends at the limit of {count} new tokens", stacklevel=2)

    def _with_masks(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """The template looks for these names, so they stay as they are."""
        return {name: self._masked(value) for name, value in fields.items()}

    def _masked(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._tokenizer.mask(value)
        if isinstance(value, Mapping):
            return dict(self._masked(list(value.items())))
        return list(map(self._masked, value)) if isinstance(value, list | tuple) else value

    @cached_property
    def _template(self) -> ChatTemplate:
        if CHAT_ASSET not in self.program.assets:
            raise UnsupportedError("this model has no chat template: it can only continue a text")
        from fusewright._tasks.templates import ChatTemplate  # only chat needs Jinja

        return ChatTemplate(**self._settings(CHAT_ASSET))


def _message(message: object) -> dict[str, Any]:
    """Its content is one text, so that no control token can form where parts meet."""
    if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
        raise InvalidInputError(f"a message must be a dict with a role among {', '.join(_ROLES)}")
    content = message.get("content")
    if isinstance(content, list):
        if not all(isinstance(part, Mapping) and part.get("type") == "text" for part in content):
            raise InvalidInputError("the parts of a message's content must be of the type text")
        content = "".join(require_text(part.get("text"), "a part's text") for part in content)
    return {**message, "content": require_text(content, "a message's content")}
