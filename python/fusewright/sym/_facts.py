"""Symbols, and proofs of conditions on them."""

import functools
from typing import NamedTuple, TypeAlias

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._native import Condition, Expr

Size: TypeAlias = int | Expr


def symbol(name: str, *, min: int | None = 0, max: int | None = None) -> Expr:
    """A symbol, identified by its name and its inclusive bounds. None means unbounded."""
    if not name.isidentifier():
        raise InvalidInputError(f"a symbol's name must be an identifier, and {name!r} is not")
    return _native.symbol(name, min, max)


def min(first: Size, *others: Size) -> Size:
    return functools.reduce(_native.size_min, others, first)


def max(first: Size, *others: Size) -> Size:
    return functools.reduce(_native.size_max, others, first)


def eq(a: Size, b: Size) -> Condition:
    return _native.equal(a, b)


def ne(a: Size, b: Size) -> Condition:
    return ~_native.equal(a, b)


class CacheInfo(NamedTuple):
    hits: int
    misses: int
    maxsize: int
    currsize: int


class Facts:
    """A set of assumed conditions. The answers to queries are kept in an LRU cache."""

    def __init__(self, *facts: Condition | bool, cache_size: int = 4096) -> None:
        if cache_size < 0:
            raise InvalidInputError(f"cache_size is {cache_size}, expected 0 or more")
        self._native = _native.Facts(cache_size)
        for fact in facts:
            self.assume(fact)

    def assume(self, fact: Condition | bool) -> None:
        """Assume a condition, and clear the cache if it is new. Raises if it is provably false."""
        self._native.assume(fact)

    def decide(self, question: Condition | bool) -> bool | None:
        """Prove or refute a condition. None means unknown."""
        return self._native.decide(question)

    def divides(self, divisor: Size, size: Size) -> bool | None:
        return self.decide(eq(size % divisor, 0))

    def range(self, size: Size) -> tuple[int | None, int | None]:
        """Conservative bounds on an expression's value."""
        return self._native.range(size)

    def simplify(self, size: Size) -> Size:
        return self._native.simplify(size)

    def cache_info(self) -> CacheInfo:
        return CacheInfo(*self._native.cache_info())

    def cache_clear(self) -> None:
        """Forget the answers, but not the counts of hits and misses."""
        self._native.cache_clear()
