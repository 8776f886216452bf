"""PyTorch's symbolic integers as the compiler's.

Only their expressions are read. Comparing a SymInt would add a guard to the user's function.
"""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.utils._sympy import functions

from fusewright import _native
from fusewright._importer.declined import Declined
from fusewright._native import Expr

Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]
Traced: TypeAlias = int | torch.SymInt


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def _ceil_div(a: Size, b: Size) -> Size:
    return -(-a // b)


# CeilDiv, LShift and RShift are absent because they evaluate to these.
_OPERATORS: dict[type, Callable[[Size, Size], Size]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.Mod: operator.mod,
    sympy.Max: _native.size_max,
    sympy.Min: _native.size_min,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.Max: _native.size_max,
    functions.Min: _native.size_min,
}

_ROUNDED_QUOTIENTS: dict[type, Callable[[Size, Size], Size]] = {
    functions.FloorToInt: operator.floordiv,
    functions.CeilToInt: _ceil_div,
}


class Sizes:
    """The symbols of one graph."""

    def __init__(self) -> None:
        self._known: dict[sympy.Expr, Size] = {}
        self._traced_values: dict[Size, int | None] = {}
        self._declared = 0

    def convert(self, size: Traced) -> Size:
        if isinstance(size, int):
            return size
        converted = self._convert(size.node.expr)
        if converted not in self._traced_values:
            self._traced_values[converted] = size.node.hint
        return converted

    def shape(self, sizes: Iterable[Traced]) -> Shape:
        return tuple(map(self.convert, sizes))

    def knows(self, size: Traced) -> bool:
        try:
            self.convert(size)
        except Declined:
            return False
        return True

    def traced_value(self, size: Size) -> int | None:
        """Its value while the graph was traced: None if it depends on data."""
        return size if isinstance(size, int) else self._traced_values.get(size)

    def declare(self, sizes: Sequence[Traced]) -> dict[int, Expr]:
        """Give a symbol to each of `sizes` that does not follow from the others, by position.

        The caller must have the Program bind them.
        """
        symbolic = [(i, size) for i, size in enumerate(sizes) if isinstance(size, torch.SymInt)]
        symbolic.sort(key=lambda item: not item[1].node.expr.is_Symbol)
        return {i: self._new_symbol(size) for i, size in symbolic if not self.knows(size)}

    def _new_symbol(self, size: torch.SymInt) -> Expr:
        expr = size.node.expr
        nonnegative = size.node.shape_env.bound_sympy(expr).lower >= 0
        # Numbered afresh, so that equal graphs have equal kernels whatever PyTorch calls them.
        name = f"s{self._declared}"
        self._declared += 1
        symbol = _native.size_symbol(name) if nonnegative else _native.integer_symbol(name)
        self._known[expr] = symbol
        return symbol

    def _convert(self, expr: sympy.Expr) -> Size:
        if expr not in self._known:
            self._known[expr] = self._translate(expr)
        return self._known[expr]

    def _translate(self, expr: sympy.Expr) -> Size:
        kind = type(expr)
        arguments: tuple[Any, ...] = expr.args
        if expr.is_Integer:
            return int(expr)
        if kind in _OPERATORS:
            return functools.reduce(_OPERATORS[kind], map(self._convert, arguments))
        if kind in (sympy.Pow, functions.PowByNatural):
            base, exponent = map(self._convert, arguments)
            if isinstance(exponent, int) and exponent >= 0:
                return product([base] * exponent)
        if kind in _ROUNDED_QUOTIENTS and isinstance(arguments[0], functions.IntTrueDiv):
            return _ROUNDED_QUOTIENTS[kind](*map(self._convert, arguments[0].args))
        raise Declined(f"there is no formula for the size {expr}")
