"""Python's arithmetic on floats that come from sizes, such as `q.shape[-1] ** -0.5`."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fusewright._importer.declined import Declined
from fusewright._importer.tensor import Emitter, Operand, Tensor, apply, maximum, minimum, sqrt

_ARITHMETIC: dict[object, Callable[..., Tensor]] = {
    operator.add: operator.add,
    operator.sub: operator.sub,
    operator.mul: operator.mul,
    operator.truediv: operator.truediv,
    operator.neg: operator.neg,
    operator.pow: partial(apply, "pow"),
    torch.sym_float: lambda x: x,
    torch.sym_max: maximum,
    torch.sym_min: minimum,
    torch._sym_sqrt: sqrt,  # type: ignore[attr-defined]
}


def lower_arithmetic(emitter: Emitter, node: Node, operand: Callable[[Node], Operand]) -> Tensor:
    """Compute it as a float64 tensor of rank 0."""
    if node.target not in _ARITHMETIC or not isinstance(node.meta["val"], torch.SymFloat):
        raise Declined(f"there is no kernel for {node.target}")
    operands: Any = map_arg(node.args, operand)  # type: ignore[arg-type]
    return _ARITHMETIC[node.target](*(emitter.tensor(x, torch.float64) for x in operands))
