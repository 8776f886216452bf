"""Python's arithmetic on floats that come from sizes or tensors: `q.shape[-1] ** -0.5`."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fusewright._fx.emitter import FxEmitter
from fusewright._fx.source import source_line
from fusewright._lowerings.tensor import Operand, Tensor, apply, maximum, minimum, sqrt, where
from fusewright._torch.declined import Declined
from fusewright._torch.private import sym_sqrt

_UNCHANGED = ["add", "sub", "mul", "truediv", "neg", "abs", "lt", "le", "gt", "ge"]

_ARITHMETIC: dict[object, Callable[..., Tensor]] = {
    **{getattr(operator, name): getattr(operator, name) for name in _UNCHANGED},
    operator.eq: Tensor.eq,
    operator.ne: Tensor.ne,
    operator.pow: partial(apply, "pow"),
    torch.sym_float: lambda x: x,
    torch.sym_max: maximum,
    torch.sym_min: minimum,
    sym_sqrt: sqrt,
    torch.sym_not: lambda x: x.eq(0),
    torch.sym_ite: lambda condition, a, b: where(condition.ne(0), a, b),
}

_ROUNDINGS: dict[object, str] = {
    math.ceil: "ceil",
    math.floor: "floor",
    math.trunc: "trunc",
    round: "round",
    torch.sym_int: "trunc",
}


def lower_arithmetic(emitter: FxEmitter, node: Node, operand: Callable[[Node], Operand]) -> Tensor:
    """Compute a float or a bool as a tensor of rank 0, or an int as a float that is whole."""
    is_int = isinstance(node.meta["val"], torch.SymInt)
    if node.target not in (_ROUNDINGS if is_int else _ARITHMETIC):
        raise Declined(f"there is no kernel for {node.target}")
    operands: Any = map_arg(node.args, operand)  # type: ignore[arg-type]
    floats = [emitter.tensor(x, torch.float64) for x in operands if x is not None]  # round's digits
    if is_int:
        return apply(_ROUNDINGS[node.target], floats[0])
    result = _ARITHMETIC[node.target](*floats)
    if node.target is operator.truediv:  # the translator checks a divisor that is an int
        if isinstance(operands[1], Tensor) and _may_not_be_positive(emitter, node.args[1]):
            _require(emitter, node, floats[1].ne(0), "division by zero")
    elif node.target in (operator.pow, sym_sqrt) and _may_not_be_positive(emitter, node.args[0]):
        is_defined = _is_finite(result) | ~_is_finite(floats[0]) | ~_is_finite(floats[-1])
        _require(emitter, node, is_defined, "the power is not a finite real number")
    return result


def _may_not_be_positive(emitter: FxEmitter, operand: object) -> bool:
    """Without Dynamo's guards, a size may be 0 whatever its traced range."""
    x = operand.meta["val"] if isinstance(operand, Node) else operand
    if not isinstance(x, torch.SymInt | torch.SymFloat):
        return isinstance(x, int | float) and x <= 0
    return not (emitter.guarded and emitter.sizes.bounds(x)[0] > 0)


def _is_finite(x: Tensor) -> Tensor:
    return abs(x) < math.inf


def _require(emitter: FxEmitter, node: Node, claim: Tensor, reason: str) -> None:
    """Where Python raises, a kernel would go on with an infinity or NaN."""
    emitter.builder.locate(source_line(node))
    emitter.require(claim.truth(), reason)
