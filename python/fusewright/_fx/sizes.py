"""Converts a tracer's symbolic integers to those of the graph that is being built.

Only their expressions are read. Comparing a SymInt would add a guard to the user's function.
"""

import contextlib
import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch

from fusewright import _native
from fusewright._lowerings.shapes import ALWAYS, Shape, Size, Traced
from fusewright._native import Condition, Expr, equal
from fusewright._torch.declined import Declined


class Sizes(ABC):
    """The symbols of one graph."""

    def __init__(self) -> None:
        self.symbols: list[Expr] = []
        self._known: dict[Any, Size] = {}
        self._unexplained: list[Any] = []
        """Formulas that got a value before all their symbols had one."""
        self._traced_values: dict[Size, int | None] = {}
        self._unbacked: set[Expr] = set()
        self._numbers = itertools.count()

    def nested(self) -> Self:
        """The sizes of a region, which inherits these symbols and keeps its new ones local."""
        inner = copy.copy(self)
        inner.symbols, inner._known = list(self.symbols), dict(self._known)
        inner._unexplained = list(self._unexplained)
        return inner

    def convert(self, size: Traced) -> Size:
        if isinstance(size, int):
            return size
        converted = self._convert(size.node.expr)
        if converted not in self._traced_values:
            self._traced_values[converted] = size.node.hint
        return converted

    def shape(self, sizes: Iterable[Traced]) -> Shape:
        return tuple(map(self.convert, sizes))

    @abstractmethod
    def condition(self, claim: Any) -> Condition:
        """The expression of a symbolic bool. Raises Declined if it has no formula."""

    @abstractmethod
    def bounds(self, number: Any) -> tuple[Any, Any]:
        """The least and the greatest value that the tracer allows a symbolic number."""

    @abstractmethod
    def is_known(self, number: Any) -> bool:
        """Whether the tracer has put a constant in the place of a symbolic float or bool."""

    def knows(self, size: Traced) -> bool:
        try:
            self.convert(size)
        except Declined:
            return False
        return True

    def traced_value(self, size: Size) -> int | None:
        """The size's value while the graph was traced. None if it is unbacked."""
        return size if isinstance(size, int) else self._traced_values.get(size)

    def example(self) -> dict[str, int]:
        """The symbols' values while the graph was traced, by name."""
        values = {repr(symbol): self.traced_value(symbol) for symbol in self.symbols}
        return {name: value for name, value in values.items() if value is not None}

    def depends_on_data(self, size: Size) -> bool:
        return isinstance(size, Expr) and not self._unbacked.isdisjoint(size.symbols)

    def declare(self, sizes: Sequence[Traced]) -> dict[int, Expr]:
        """Give a symbol to each of `sizes` that does not follow from the others, by position.

        The caller must have the Program bind them.
        """
        symbolic = [(i, size) for i, size in enumerate(sizes) if isinstance(size, torch.SymInt)]
        symbolic.sort(key=lambda item: not self._is_symbol(item[1].node.expr))
        declared = {}
        for i, size in symbolic:
            if not self.knows(size):
                low = None if self.bounds(size)[0] < 0 else 0
                declared[i] = self.new_symbol(low, backed=size.node.hint is not None)
                self.define(size.node.expr, declared[i])
                self.convert(size)  # notes its traced value
        return declared

    def new_symbol(self, low: int | None, high: int | None = None, *, backed: bool) -> Expr:
        """Symbols are renumbered, so that equal graphs get equal kernels under any names."""
        prefix, taken = "s" if backed else "u", set(map(repr, self.symbols))
        name = next(name for n in self._numbers if (name := f"{prefix}{n}") not in taken)
        symbol = self.named_symbol(name, low, high)
        if not backed:
            self._unbacked.add(symbol)
        return symbol

    def named_symbol(self, name: str, low: int | None, high: int | None) -> Expr:
        self.symbols.append(_native.symbol(name, low, high))
        return self.symbols[-1]

    def define(self, expr: Any, value: Size) -> Condition:
        """Note that PyTorch's `expr` is `value`. Returns what must hold for that to be so.

        PyTorch puts one side of an asserted equality in the place of the other, so an expression
        may have a value already, or be a formula of symbols that are still to come.
        """
        with contextlib.suppress(Declined):
            return equal(self._convert(expr), value)
        self._known[expr] = value
        if not self._is_symbol(expr):
            self._unexplained.append(expr)
        needed = ALWAYS
        for formula in list(self._unexplained):
            with contextlib.suppress(Declined):
                needed &= equal(self._translate(formula), self._known[formula])
                self._unexplained.remove(formula)
        return needed

    def _convert(self, expr: Any) -> Size:
        if expr not in self._known:
            self._known[expr] = self._translate(expr)
        return self._known[expr]

    @abstractmethod
    def _translate(self, expr: Any) -> Size: ...

    @abstractmethod
    def _is_symbol(self, expr: Any) -> bool: ...
