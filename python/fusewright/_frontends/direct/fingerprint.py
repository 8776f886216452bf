"""A traced graph as a value, which is equal for graphs that compute the same in the same way."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fusewright._fx.nodes import traced
from fusewright._fx.replay import attribute
from fusewright._lowerings.shapes import Size
from fusewright._native import Expr
from fusewright._torch.dtypes import raw_bytes
from fusewright._tracer import layouts
from fusewright._tracer.tensors import Typed


def fingerprint(module: GraphModule) -> Hashable:
    numbers: dict[Node, int] = {}
    parts = []
    for node in module.graph.nodes:
        numbers[node] = len(numbers)
        target = _constant(attribute(node)) if node.op == "get_attr" else node.target
        operands = repr(map_arg((node.args, node.kwargs), lambda x: f"%{numbers[x]}"))
        parts.append((None if node.op == "placeholder" else target, operands, _type(traced(node))))
    return tuple(parts)


def covers(general: Any, special: Any, settle: Callable[[Size], Size]) -> bool:
    """Whether two fingerprints are equal at the sizes that `settle` knows of."""
    if isinstance(general, layouts.TensorType):
        return bool(layouts.simplified(general, settle) == special)
    if isinstance(general, tuple) and isinstance(special, tuple):
        pairs = zip(general, special, strict=True)
        return len(general) == len(special) and all(covers(a, b, settle) for a, b in pairs)
    return bool(general == special or (isinstance(general, Expr) and settle(general) == special))


def _constant(value: Any) -> Hashable:
    return fingerprint(value) if isinstance(value, GraphModule) else raw_bytes(value)


def _type(value: Any) -> object:
    if isinstance(value, Typed):
        return layouts.simplified(value._type, value._recorder.symbols.settle)
    if isinstance(value, tuple):
        return tuple(map(_type, value))
    return value.node.expr if isinstance(value, torch.SymInt) else type(value)
