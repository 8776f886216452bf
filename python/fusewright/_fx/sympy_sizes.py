"""The sizes of a graph that PyTorch traced, which are sympy expressions."""

import functools
import operator
from collections.abc import Callable, Container
from typing import Any

import sympy
import torch
from torch.fx import Graph

from fusewright import _native
from fusewright._fx.sizes import Sizes
from fusewright._lowerings.shapes import ALWAYS, Size, product
from fusewright._native import Condition, equal, indicator, less_equal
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


class SympySizes(Sizes):
    def bounds(self, number: Any) -> tuple[Any, Any]:
        found = number.node.shape_env.bound_sympy(number.node.expr)
        return found.lower, found.upper

    def is_known(self, number: Any) -> bool:
        return not number.node.expr.free_symbols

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

    def _is_symbol(self, expr: sympy.Expr) -> bool:
        return bool(expr.is_Symbol)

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
