"""A file's tokenizer, which can keep a user's text from becoming a control token."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import tokenizers

from fusewright._base.errors import InvalidInputError

TOKENIZER_ASSET = "tokenizer.json"

# `mask` moves a character to this private plane. Control tokens start with ordinary characters.
_PLANE = 0xF0000
_UNKNOWN_PROBE = "\U0010fffd"


def require_text(text: object, name: str = "a text") -> str:
    if not isinstance(text, str):
        raise InvalidInputError(f"{name} is a {type(text).__name__}, expected a str")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidInputError(f"{name} has a lone surrogate at {error.start}") from None
    return text


class Tokenizer:
    """A tokenizer.json without its padding and truncation. Threads may share it."""

    def __init__(self, json: bytes) -> None:
        self._json, self._backend = json, _parse(json)

    def encode(self, text: str, *, trusted: bool = True, framed: bool = True) -> list[int]:
        """The ids, `framed` by the special tokens that the tokenizer adds to every text."""
        encoding = self.split([text], trusted=trusted)[0]
        return list((self.frame(encoding) if framed else encoding).ids)

    def split(self, texts: Sequence[str], *, trusted: bool) -> list[tokenizers.Encoding]:
        """Each text's own tokens. Unless it is `trusted`, none of them is a control token."""
        encodings = _encode(self._backend, [require_text(text) for text in texts])
        return [
            each if trusted or self._controls.keys().isdisjoint(each.ids) else self._literal(text)
            for text, each in zip(texts, encodings, strict=True)
        ]

    def frame(self, *encodings: tokenizers.Encoding) -> tokenizers.Encoding:
        """A text or a pair, with the special tokens around and between them."""
        return self._backend.post_process(*encodings)

    def frame_length(self, is_pair: bool) -> int:
        return int(self._backend.num_special_tokens_to_add(is_pair))

    def decode(self, ids: Sequence[int]) -> str:
        """The text, without special tokens."""
        return str(self._backend.decode(ids, skip_special_tokens=True))

    def id_of(self, token: str) -> int | None:
        found: int | None = self._backend.token_to_id(token)
        return found

    @property
    def size(self) -> int:
        return int(self._backend.get_vocab_size())

    def mask(self, text: str) -> str:
        """Disguise the control tokens in a text that goes into a template, and a last partial one.

        `encode_masked` reads what the template makes of it.
        """
        [encoding], characters = self.split([text], trusted=True), list(text)
        starts = [end - len(text[start:end].lstrip()) for start, end in self._spans(encoding)]
        starts += [len(text) - n for n in range(1, 64) if text[-n:] in self._openings]
        for start in starts:
            if start >= 0 and text[start] in self._initials:
                characters[start] = chr(_PLANE + ord(text[start]))
        return "".join(characters)

    def encode_masked(self, text: str) -> list[int]:
        """The ids of a template's result. Only the template's own control tokens are among them."""
        [encoding] = self.split([text], trusted=True)
        ids, offsets = encoding.ids, encoding.offsets
        plain = text.translate(self._unmasking)
        if plain == text:
            return list(ids)
        result: list[int] = []
        controls = [i for i, token in enumerate(ids) if token in self._controls]
        for before, after in pairwise([-1, *controls, len(ids)]):
            start = offsets[before][1] if before >= 0 else 0
            end = offsets[after][0] if after < len(ids) else len(text)
            is_masked = plain[start:end] != text[start:end]
            result += self._literal(plain[start:end]).ids if is_masked else ids[before + 1 : after]
            result += ids[after : after + 1]
        return result

    def _literal(self, text: str) -> tokenizers.Encoding:
        """Some vocabularies hold control tokens as ordinary words too. Those are cut apart."""
        [encoding] = _encode(self._without_controls, [text])
        spans = list(self._spans(encoding))
        if not spans:
            return encoding
        cuts = sorted({0, len(text), *(i for start, end in spans for i in range(start, end + 1))})
        parts = _encode(self._without_controls, [text[a:b] for a, b in pairwise(cuts)])
        if any(not self._controls.keys().isdisjoint(part.ids) for part in parts):
            raise InvalidInputError("the text has a control token that cannot be read as text")
        return tokenizers.Encoding.merge(parts)

    def _spans(self, encoding: tokenizers.Encoding) -> Iterator[tuple[int, int]]:
        for token, span in zip(encoding.ids, encoding.offsets, strict=True):
            if token in self._controls:
                yield span

    @cached_property
    def _controls(self) -> dict[int, str]:
        """The special tokens, less the one that stands for unknown text."""
        added = self._backend.get_added_tokens_decoder()
        name = getattr(self._backend.model, "unk_token", "")  # a unigram model does not tell
        unknown = self._backend.model.tokenize(_UNKNOWN_PROBE) if name == "" else []
        exempt = {token.id for token in unknown} | {self.id_of(name or "")}
        return {i: token.content for i, token in added.items() if token.special and i not in exempt}

    @cached_property
    def _openings(self) -> set[str]:
        return {name[:n] for name in self._controls.values() for n in range(1, len(name))}

    @cached_property
    def _initials(self) -> set[str]:
        return {name[0] for name in self._controls.values() if ord(name[0]) < 0xFFFE}

    @cached_property
    def _unmasking(self) -> dict[int, str]:
        return {_PLANE + ord(initial): initial for initial in self._initials}

    @cached_property
    def _without_controls(self) -> tokenizers.Tokenizer:
        backend = _parse(self._json)
        backend.encode_special_tokens = True
        return backend


def _parse(json: bytes) -> tokenizers.Tokenizer:
    backend: tokenizers.Tokenizer = tokenizers.Tokenizer.from_buffer(json)
    backend.no_padding()
    backend.no_truncation()
    return backend


def _encode(backend: tokenizers.Tokenizer, texts: Iterable[str]) -> list[tokenizers.Encoding]:
    try:
        return list(backend.encode_batch(list(texts), add_special_tokens=False))
    except Exception as error:  # the library raises plain exceptions
        raise InvalidInputError(f"the tokenizer cannot read the text: {error}") from error
