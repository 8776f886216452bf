"""A file's tokenizer, which can keep a user's text from becoming a control token."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise, product

import tokenizers

from fusewright._base.errors import InvalidInputError, UnsupportedError

TOKENIZER_ASSET = "tokenizer.json"

# Characters of the last private plane, and an id, that no vocabulary has.
_FIRST_MASK, _NO_WORD = 0x10F000, "\U0010fffd"
_PLACEHOLDER = 2**32 - 2
_LONGEST_CONTROL = 64


def require_text(text: object, name: str = "a text") -> str:
    if not isinstance(text, str):
        raise InvalidInputError(f"{name} is a {type(text).__name__}, expected a str")
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidInputError(f"{name} has a lone surrogate at {error.start}") from None
    return text


@dataclass(frozen=True)
class Row:
    """The tokens of a text, or of a pair, as a model reads them."""

    ids: list[int]
    types: list[int]


class Tokenizer:
    """A tokenizer.json without its padding and truncation. Threads may share it."""

    def __init__(self, json: bytes) -> None:
        self._json, self._backend = json, _parse(json)

    def encode(self, text: str, *, trusted: bool = True, framed: bool = True) -> list[int]:
        """The ids, `framed` by the special tokens that the tokenizer adds to every text."""
        return self.frame(self.split([text], trusted=trusted), framed).ids

    def split(self, texts: Sequence[str], *, trusted: bool) -> list[list[int]]:
        """Each text's own tokens. Unless it is `trusted`, none of them is a control token."""
        encodings = _encode(self._backend, [require_text(text) for text in texts])
        return [
            each.ids if trusted or not self._controls_in(each, text) else self._literal(text)
            for text, each in zip(texts, encodings, strict=True)
        ]

    def frame(self, parts: Sequence[list[int]], framed: bool = True) -> Row:
        """One text or a pair, with the special tokens around and between them if `framed`."""
        row = Row([], [])
        for token, kind in self._frames[len(parts), framed]:
            tokens = parts[token - _PLACEHOLDER] if token >= _PLACEHOLDER else [token]
            row.ids.extend(tokens)
            row.types.extend([kind] * len(tokens))
        return row

    def decode(self, ids: Sequence[int]) -> str:
        """The text, without special tokens."""
        return str(self._backend.decode(ids, skip_special_tokens=True))

    def id_of(self, token: str) -> int | None:
        found: int | None = self._backend.token_to_id(token)
        return found

    def mask(self, text: str) -> str:
        """Disguise the control tokens in a text that goes into a template, and a last partial one.

        `encode_masked` reads what the template makes of it.
        """
        [encoding], characters = _encode(self._backend, [require_text(text)]), list(text)
        offsets = encoding.offsets
        for i in self._controls_in(encoding, text):
            start, end = offsets[i]
            first = min(end - len(text[start:end].lstrip()), end - 1)
            characters[first] = self._masks[self._special[encoding.ids[i]][0]]
        for start in range(max(len(text) - _LONGEST_CONTROL, 0), len(text)):
            if text[start:] in self._openings:
                characters[start] = self._masks[text[start]]
        return "".join(characters)

    def encode_masked(self, text: str) -> list[int]:
        """The ids of a template's result. Only the template's own control tokens are among them."""
        [encoding] = _encode(self._backend, [text])
        plain = text.translate({ord(mask): initial for initial, mask in self._masks.items()})
        if plain == text:
            return list(encoding.ids)
        ids, spans = encoding.ids, [slice(*span) for span in encoding.offsets]
        own = [i for i in self._controls_in(encoding, text) if plain[spans[i]] == text[spans[i]]]
        result: list[int] = []
        for before, after in pairwise([-1, *own, len(ids)]):
            start = spans[before].stop if before >= 0 else 0
            end = spans[after].start if after < len(ids) else len(text)
            is_masked = plain[start:end] != text[start:end]
            result += self._literal(plain[start:end]) if is_masked else ids[before + 1 : after]
            result += ids[after : after + 1]
        return result

    def _literal(self, text: str) -> list[int]:
        """Some vocabularies hold control tokens as ordinary words too. Those are spelled out."""
        [encoding] = _encode(self._without_controls, [text])
        ids, offsets = [[token] for token in encoding.ids], encoding.offsets
        for i in self._controls_in(encoding, text):
            letters = _encode(self._without_controls, list(text[slice(*offsets[i])]))
            ids[i] = [token for letter in letters for token in letter.ids]
            if not (self._special.keys() - self._unknown).isdisjoint(ids[i]):
                raise InvalidInputError("the text has a control token that cannot be read as text")
        return list(chain.from_iterable(ids))

    def _controls_in(self, encoding: tokenizers.Encoding, text: str) -> list[int]:
        """The places of the special tokens, but for those that stand for unknown text."""
        ids, special = encoding.ids, self._special
        if special.keys().isdisjoint(ids):
            return []
        return [
            i
            for i, (token, span) in enumerate(zip(ids, encoding.offsets, strict=True))
            if token in special
            and (token not in self._unknown or special[token] in text[slice(*span)])
        ]

    @cached_property
    def _frames(self) -> dict[tuple[int, bool], list[tuple[int, int]]]:
        """The ids and types that the post-processor makes of texts that are one placeholder."""

        def frame(count: int, framed: bool) -> list[tuple[int, int]]:
            parts = _encode(self._backend, [""] * count)
            for i, part in enumerate(parts):
                part.pad(1, pad_id=_PLACEHOLDER + i, pad_type_id=i)
            whole = self._backend.post_process(parts[0], parts[1] if count > 1 else None, framed)
            return list(zip(whole.ids, whole.type_ids, strict=True))

        return {key: frame(*key) for key in product((1, 2), (False, True))}

    @cached_property
    def _special(self) -> dict[int, str]:
        added = self._backend.get_added_tokens_decoder()
        return {i: token.content for i, token in added.items() if token.special}

    @cached_property
    def _unknown(self) -> set[int]:
        with suppress(Exception):  # raised if there is no such token
            return {token.id for token in self._backend.model.tokenize(_NO_WORD)}
        return set()

    @cached_property
    def _openings(self) -> set[str]:
        return {name[:n] for name in self._special.values() for n in range(1, len(name))}

    @cached_property
    def _masks(self) -> dict[str, str]:
        initials = sorted({name[0] for name in self._special.values()})
        return {initial: chr(_FIRST_MASK + i) for i, initial in enumerate(initials)}

    @cached_property
    def _without_controls(self) -> tokenizers.Tokenizer:
        backend = _parse(self._json)
        backend.encode_special_tokens = True
        return backend


def _parse(json: bytes) -> tokenizers.Tokenizer:
    if not hasattr(tokenizers.Tokenizer, "from_buffer"):
        raise UnsupportedError("the pipeline needs tokenizers<1: pip install 'fusewright[serve]'")
    backend: tokenizers.Tokenizer = tokenizers.Tokenizer.from_buffer(json)
    backend.no_padding()
    backend.no_truncation()
    return backend


def _encode(backend: tokenizers.Tokenizer, texts: list[str]) -> list[tokenizers.Encoding]:
    try:
        return list(backend.encode_batch(texts, add_special_tokens=False))
    except Exception as error:  # the library raises plain exceptions
        raise InvalidInputError(f"the tokenizer cannot read the text: {error}") from error
