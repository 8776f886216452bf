"""Turning tokens into text as they come."""

import re
from collections.abc import Iterable, Sequence

from fusewright._base.errors import InvalidInputError
from fusewright._tasks.tokenizer import Tokenizer, require_text

_INCOMPLETE = "\N{REPLACEMENT CHARACTER}"
# How a token decodes depends on those before it: on whether it is the first, or ends a character.
_CONTEXT = 8
# transformers' `clean_up_tokenization_spaces` takes the spaces out of these, in this order.
_UNTIDY = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_MAY_BE_UNTIDY = re.compile(r"(?: [^ ]{0,2})*\Z")


def stop_strings(stop: str | Iterable[str] | None) -> tuple[str, ...]:
    listed = () if stop is None else stop if isinstance(stop, list | tuple | set) else (stop,)
    stops = tuple(require_text(each, "a stop string") for each in listed)
    if "" in stops:
        raise InvalidInputError("a stop string is empty")
    return stops


class TextStream:
    """Gives out whole characters, up to the first stop string, which it leaves out."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        stops: Sequence[str] = (),
        prompt: Sequence[int] = (),
        *,
        tidies: bool = False,
    ) -> None:
        """The text continues `prompt`, and so may start with a space."""
        self.has_stops, self.is_stopped = bool(stops), False
        self._decode, self._stops = tokenizer.decode, stops
        self._window = list(prompt[-_CONTEXT:])
        self._read = len(self._decode(self._window))
        """How many characters of the window's text have been taken."""
        self._held = ""
        """Text that may be the start of a stop string."""
        self._tidies, self._untidy = tidies, ""

    def push(self, tokens: Sequence[int], *, is_last: bool = False) -> str:
        """The text that these tokens make certain. With `is_last`, all that is left."""
        if self.is_stopped:
            return ""
        new = self._characters(tokens, is_last)
        text = self._held + (self._tidied(new, is_last) if self._tidies else new)
        # The one that ends first, so that it does not matter how many tokens come at a time.
        if found := [(at + len(x), at) for x in self._stops if (at := text.find(x)) >= 0]:
            self.is_stopped = True
            return text[: min(found)[1]]
        certain = len(text) if is_last else self._first_opening(text)
        self._held = text[certain:]
        return text[:certain]

    def _characters(self, tokens: Sequence[int], is_last: bool) -> str:
        self._window += tokens
        text = self._decode(self._window)
        whole = text if is_last else text.rstrip(_INCOMPLETE)
        new, self._read = whole[self._read :], max(self._read, len(whole))
        if whole == text and len(self._window) > 2 * _CONTEXT:
            rest = self._decode(self._window[-_CONTEXT:])
            if rest and _INCOMPLETE not in rest:
                self._window, self._read = self._window[-_CONTEXT:], len(rest)
        return new

    def _tidied(self, new: str, is_last: bool) -> str:
        text = self._untidy + new
        end = len(text) if is_last else next(_MAY_BE_UNTIDY.finditer(text)).start()
        text, self._untidy = text[:end], text[end:]
        for spaced in _UNTIDY:
            text = text.replace(spaced, spaced.strip())
        return text

    def _first_opening(self, text: str) -> int:
        longest = max(map(len, self._stops), default=0)
        for start in range(max(len(text) - longest + 1, 0), len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                return start
        return len(text)
