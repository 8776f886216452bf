"""The slots of a saved language model. src/saved keeps them, samples and guesses."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fusewright import _native
from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._loaded import arrays
from fusewright._loaded.entry import Entry
from fusewright._loaded.sessions import Sessions

_Tokens: TypeAlias = ArrayLike | Sequence[int]


@dataclass(frozen=True)
class Sampling:
    """How the next token is chosen. With the defaults, it is the likeliest."""

    _: KW_ONLY
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int = field(default_factory=lambda: secrets.randbits(64))

    def __post_init__(self) -> None:
        try:
            self._native().check()
        except TypeError:
            raise InvalidInputError(
                f"got {self}, expected numbers, with an int for top_k and 0 to 2**64 - 1 for seed"
            ) from None

    def _native(self) -> _native.Sampling:
        return _native.Sampling(*vars(self).values())


_GREEDY = Sampling(seed=0)


class Decoder:
    """What `LoadedProgram.decoder` returns: sequences of different lengths, each in a *slot*.

    Any int names a slot, which starts empty. An error leaves every slot as it was.
    """

    def __init__(self, sessions: Sessions, encoder: Entry | None) -> None:
        self._in_session, self._threads = sessions.call, sessions.thread_count
        self._encoder, self._pool = encoder, _native.BufferPool()

    def encode(self, slots: Sequence[int], /, *args: Any, **kwargs: Any) -> None:
        """Run an encoder-decoder's encoder on a batch, and begin a slot with each of its rows."""
        if self._encoder is None:
            raise UnsupportedError("this file has no encoder")
        numbers = [_integer(slot, "slot") for slot in slots]
        *_kept_alive, located = self._encoder._locate(self._encoder._leaves(args, kwargs))
        self._in_session(_native.Session.encode, numbers, located, self._pool, self._threads())

    def advance(
        self, tokens: Mapping[int, _Tokens], *, every: bool = False
    ) -> dict[int, NDArray[np.float32]]:
        """Append tokens to slots in one pass. Each gets its last logits, or `every` token's."""
        requests = [(slot, ids, len(ids) if every else 1) for slot, ids in _listed(tokens)]
        [logits] = self._in_session(
            _native.advance, requests, arrays.NUMPY.allocate, self._threads()
        )
        ends = accumulate(rows for _, _, rows in requests)
        return {
            slot: logits[end - rows : end]
            for (slot, _, rows), end in zip(requests, ends, strict=True)
        }

    def predict(
        self,
        tokens: Mapping[int, _Tokens],
        sampling: Sampling | Mapping[int, Sampling] = _GREEDY,
        *,
        guesses: int = 0,
    ) -> dict[int, list[int]]:
        """Append tokens to slots, and sample what follows: one token, and one for each right guess.

        A slot then holds all of them but the last, which is the token to pass next.
        """
        prompts = [(slot, ids, _chosen(sampling, slot)) for slot, ids in _listed(tokens)]
        predictions = self._in_session(
            _native.predict, prompts, _integer(guesses, "guesses"), self._pool, self._threads()
        )
        return dict(zip(tokens, predictions, strict=True))

    def generate(
        self,
        prompt: _Tokens,
        max_new_tokens: int,
        sampling: Sampling = _GREEDY,
        *,
        slot: int = 0,
        guesses: int = 0,
    ) -> Iterator[int]:
        """Append the prompt to the slot, and yield the tokens that follow, up to an end token."""
        [(_, new)] = _listed({slot: prompt})
        left, guesses = _integer(max_new_tokens, "max_new_tokens"), _integer(guesses, "guesses")
        if left < 1:
            raise InvalidInputError(f"max_new_tokens is {left}, expected 1 or more")
        chosen, ends = _chosen(sampling, slot), self._in_session(_native.end_tokens_of)
        found: list[int] = []

        # Right guesses enter the slot only as they are yielded, since the caller may stop at any.
        def step(session: _native.Session) -> list[int]:
            slots = _native.slots_of(session)
            if found and slots.reveal(slot):
                return found
            prompts, most = [(slot, new, chosen)], min(guesses, left - 1)
            [tokens] = _native.predict(session, prompts, most, self._pool, self._threads())
            slots.hold_back(slot, len(tokens) - 1)
            return tokens

        while left > 0:
            token, *found = self._in_session(step)
            yield token
            new, left = [token], 0 if token in ends else left - 1

    def length(self, slot: int) -> int:
        """The number of tokens that the slot holds."""
        length: int = self._with_slots(_native.Slots.length, slot=slot)
        return length

    def rewind(self, slot: int, length: int = 0) -> None:
        """Keep the slot's first tokens. A length of 0 frees its memory for other slots."""
        self._with_slots(_native.Slots.rewind, slot=slot, length=length)

    def copy(self, source: int, target: int) -> None:
        """Give `target` the tokens of `source`. They share their memory until they differ."""
        self._with_slots(_native.Slots.copy, source=source, target=target)

    def _with_slots(self, method: Callable[..., Any], **numbers: int) -> Any:
        checked = [_integer(value, name) for name, value in numbers.items()]
        return self._in_session(lambda session: method(_native.slots_of(session), *checked))


def _integer(value: object, name: str) -> int:
    if not isinstance(value, int | np.integer) or not -(2**63) <= value < 2**63:
        raise InvalidInputError(f"{name} is {value!r}, expected an int")
    return int(value)


def _listed(tokens: Mapping[int, _Tokens]) -> list[tuple[int, list[int]]]:
    if not isinstance(tokens, Mapping):
        raise InvalidInputError(f"got a {type(tokens).__name__}, expected a dict of slots' tokens")
    listed = []
    for slot, given in tokens.items():
        ids = np.asarray(given)
        if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
            raise InvalidInputError(
                f"slot {slot} is given {ids.dtype}{list(ids.shape)}, expected a list of ints"
            )
        listed.append((_integer(slot, "slot"), ids.astype(np.int64).tolist()))
    return listed


def _chosen(sampling: Sampling | Mapping[int, Sampling], slot: int) -> _native.Sampling:
    own = sampling.get(slot) if isinstance(sampling, Mapping) else sampling
    if not isinstance(own, Sampling):
        raise InvalidInputError(f"the sampling of slot {slot} is {own!r}, expected a Sampling")
    return own._native()
