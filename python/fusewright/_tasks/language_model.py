"""The pipeline of a language model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.batch import Batch, Generation
from fusewright._tasks.search import Plan
from fusewright._tasks.streaming import TextStream, stop_strings
from fusewright._tasks.tokenizer import require_text
from fusewright._tasks.writer import Writer

if TYPE_CHECKING:
    from fusewright._tasks.templates import ChatTemplate

CHAT_ASSET = "chat.json"

# The most generations in one step, and the size of the prefix cache.
_RUNNING, _CACHED_TOKENS = 32, 4096
# As in transformers' pipeline.
_USUAL_NEW_TOKENS = 256
# A template may build a control token out of a role.
_ROLES = ("system", "developer", "user", "assistant", "tool")


class LanguageModel(Writer):
    """Its generations reuse one another's prefixes."""

    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program, Batch(program, _RUNNING, _CACHED_TOKENS))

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

    def read(self, text: object) -> list[int]:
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
        /,
        max_new_tokens: int | None,
        *,
        is_reply: bool = False,
        stop: str | Iterable[str] | None = None,
        **settings: Any,
    ) -> Generation:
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
