"""Converts PyTorch's symbolic integers to the compiler's.

Only their expressions are read. Comparing a SymInt would add a guard to the user's function.
"""

import contextlib
import copy
import functools
import itertools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph

from fusewright import _native
from fusewright._lowerings.shapes import ALWAYS, Shape, Size, Traced, product
from fusewright._native import Condition, Expr, equal, indicator, less_equal
from fusewright._torch.declined import Declined
from fusewright._torch.private import pytree, size_functions

functions = size_functions()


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

_RELATIONS: dict[type, Callable[[Size, Size], Condition]] = {
    sympy.Eq: equal,
    sympy.Ne: lambda a, b: ~equal(a, b),
    sympy.Le: less_equal,
    sympy.Lt: lambda a, b: ~less_equal(b, a),
    sympy.Ge: lambda a, b: less_equal(b, a),
    sympy.Gt: lambda a, b: ~less_equal(a, b),
}


def tensor_sizes(graph: Graph) -> set[sympy.Expr]:
    """The symbolic sizes and element counts of the graph's tensors, without constant factors."""
    values = pytree.tree_leaves([node.meta.get("val") for node in graph.nodes])
    sizes = (n for x in values if isinstance(x, torch.Tensor) for n in (*x.shape, x.numel()))
    return {n.node.expr.as_content_primitive()[1] for n in sizes if isinstance(n, torch.SymInt)}


def only_rules_out_a_small_size(guard: sympy.Basic, sizes: Container[sympy.Expr]) -> bool:
    """Tracing asks of every size whether it is 0 or 1, for the sake of layouts and broadcasts."""
    if not isinstance(guard, sympy.Ne):
        return False
    sides = (guard.lhs - guard.rhs + small for small in (0, 1))
    return any(side.as_content_primitive()[1] in sizes for side in sides)


class Sizes:
    """The symbols of one graph."""

    def __init__(self) -> None:
        self.symbols: list[Expr] = []
        self._known: dict[sympy.Expr, Size] = {}
        self._unexplained: list[sympy.Expr] = []
        """Formulas that got a value before all their symbols had one."""
        self._traced_values: dict[Size, int | None] = {}
        self._unbacked: set[Expr] = set()
        self._numbers = itertools.count()

    def nested(self) -> "Sizes":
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

    def condition(self, claim: sympy.Basic) -> Condition:
        kind = type(claim)
        if kind in _RELATIONS:
            return _RELATIONS[kind](*map(self._convert, claim.args))
        if kind in (sympy.And, sympy.Or):
            join = operator.and_ if kind is sympy.And else operator.or_
            return functools.reduce(join, map(self.condition, claim.args))
        if kind is sympy.Not:
            return ~self.condition(claim.args[0])
        if claim in (sympy.true, sympy.false):
            return ALWAYS if claim else ~ALWAYS
        raise Declined(f"there is no formula for the condition {claim}")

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
        symbolic.sort(key=lambda item: not item[1].node.expr.is_Symbol)
        declared = {}
        for i, size in symbolic:
            if not self.knows(size):
                may_be_negative = size.node.shape_env.bound_sympy(size.node.expr).lower < 0
                low = None if may_be_negative else 0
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

    def define(self, expr: sympy.Expr, value: Size) -> Condition:
        """Note that PyTorch's `expr` is `value`. Returns what must hold for that to be so.

        PyTorch puts one side of an asserted equality in the place of the other, so an expression
        may have a value already, or be a formula of symbols that are still to come.
        """
        with contextlib.suppress(Declined):
            return equal(self._convert(expr), value)
        self._known[expr] = value
        if not expr.is_Symbol:
            self._unexplained.append(expr)
        needed = ALWAYS
        for formula in list(self._unexplained):
            with contextlib.suppress(Declined):
                needed &= equal(self._translate(formula), self._known[formula])
                self._unexplained.remove(formula)
        return needed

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
        if kind is sympy.Abs:
            return _native.size_max(self._convert(arguments[0]), -self._convert(arguments[0]))
        if kind is sympy.Piecewise:
            result = self._convert(arguments[-1][0])
            for value, claim in reversed(arguments[:-1]):
                result += indicator(self.condition(claim)) * (self._convert(value) - result)
            return result
        raise Declined(f"there is no formula for the size {expr}")
