"""A traced graph as a value, which is equal for graphs that compute the same in the same way."""

from collections.abc import Hashable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fusewright._fx.nodes import traced
from fusewright._fx.replay import attribute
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


def _constant(value: Any) -> Hashable:
    return fingerprint(value) if isinstance(value, GraphModule) else raw_bytes(value)


def _type(value: Any) -> Hashable:
    if isinstance(value, Typed):
        return layouts.simplified(value._type, value._recorder.symbols.settle)
    if isinstance(value, tuple):
        return tuple(map(_type, value))
    return value.node.expr if isinstance(value, torch.SymInt) else type(value)
