"""The guards of a program that `torch.export.load` made.

A `.pt2` file keeps them as Python source, such as `L['x'].size()[0] % 2 == 0`. Evaluating that on
the inputs' symbolic sizes gives the formulas back.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node

from fusewright._base.errors import UnsupportedError
from fusewright._fx.nodes import traced
from fusewright._torch.private import pytree, sym_sqrt, symbolic_math

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Not: torch.sym_not,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}

_NAMES: dict[str, Any] = {
    "abs": abs,
    "max": lambda *numbers: functools.reduce(torch.sym_max, numbers),
    "min": lambda *numbers: functools.reduce(torch.sym_min, numbers),
    "round": round,
    "math.ceil": math.ceil,
    "math.floor": math.floor,
    "math.trunc": math.trunc,
    "math.inf": math.inf,
    "torch.sym_float": torch.sym_float,
    "torch._sym_sqrt": sym_sqrt,
    **{f"math.{name}": function for name, function in symbolic_math().items()},
}

_MEASURES = ("size", "stride", "storage_offset")


def parse_guards(
    texts: Sequence[str], arguments: Mapping[str, Any], inputs: Sequence[Node]
) -> list[sympy.Basic]:
    """Parse the stored guards. `arguments` maps each name to a pytree of `inputs`."""
    names = _NAMES | {source: traced(node) for source, node in _sources(arguments, inputs).items()}
    guards = []
    for text in dict.fromkeys(texts):
        try:
            claim = _evaluate(ast.parse(text, mode="eval").body, names)
            guards.append(sympy.sympify(claim) if isinstance(claim, bool) else claim.node.expr)
        except (SyntaxError, LookupError, TypeError, AttributeError) as error:
            raise UnsupportedError(f"cannot check the exported program's guard {text}") from error
    return guards


def _sources(arguments: Mapping[str, Any], inputs: Sequence[Node]) -> dict[str, Node]:
    """What guards call the inputs. Strict export numbers them; else `rest_0` may be `rest[0]`."""
    counted = {f"L['flat_args'][{i}]": node for i, node in enumerate(inputs)}
    spread, named = {}, {}
    for name, tree in arguments.items():
        for path, node in pytree.tree_flatten_with_path(tree)[0]:
            named[f"L[{name!r}]{pytree.keystr(path)}"] = node
            if parts := re.fullmatch(r"(.+)_(\d+)", name):
                spread[f"L[{parts[1]!r}][{parts[2]}]{pytree.keystr(path)}"] = node
    return counted | spread | named


def _evaluate(tree: ast.expr, names: Mapping[str, Any]) -> Any:
    def apply(op: ast.AST, *operands: ast.expr) -> Any:
        return _OPERATORS[type(op)](*map(value, operands))

    value = functools.partial(_evaluate, names=names)
    match tree:
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(op, operand):
            return apply(op, operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(op, left, right)
        case ast.BoolOp(op, operands):
            return functools.reduce(_OPERATORS[type(op)], map(value, operands))
        case ast.IfExp(test, if_true, if_false):
            return torch.sym_ite(value(test), value(if_true), value(if_false))
        case ast.Subscript(ast.Call() as measure, axis):
            return value(measure)[value(axis)]
        case ast.Call(ast.Attribute(tensor, measure), [], []) if measure in _MEASURES:
            return getattr(value(tensor), measure)()
        case ast.Call(function, operands, []):
            return _NAMES[ast.unparse(function)](*map(value, operands))
    return names[ast.unparse(tree)]
