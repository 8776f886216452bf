"""The graph's inputs: which arguments the Program takes, and as what."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from fusewright import _native
from fusewright._importer.dtypes import DTYPE_NAMES, why_opaque
from fusewright._importer.nodes import is_symbolic_int, kernels_may_touch, traced
from fusewright._importer.scope import Opaque
from fusewright._importer.tensor import Emitter, Tensor


@dataclass
class Inputs:
    """Picks the Program's inputs and size inputs from a call's arguments."""

    positions: list[int] = field(default_factory=list)
    size_positions: list[int] = field(default_factory=list)
    negative_bits: dict[int, bool] = field(default_factory=dict)
    """Inputs that may be negative views, each with whether the graph expects that."""

    def __call__(self, arguments: Sequence[Any]) -> tuple[list[Any], list[int]]:
        inputs = [arguments[position] for position in self.positions]
        for i, expected in self.negative_bits.items():
            inputs[i] = (torch._neg_view(inputs[i]) if expected else inputs[i]).resolve_neg()
        return inputs, [arguments[position] for position in self.size_positions]


def declare_inputs(
    graph: _native.Graph, emitter: Emitter, placeholders: Sequence[Node], *, guarded: bool
) -> tuple[Inputs, dict[Node, Tensor | Opaque]]:
    """Add the inputs to the graph. A negative view's value here is that of its memory.

    DLPack drops the negative bit. Where Dynamo's guards, which cover it, stand before the graph,
    only the inputs that were traced with it need a look on each call.
    """
    inputs = Inputs()
    sizes = emitter.sizes
    integers = {i: traced(node) for i, node in enumerate(placeholders) if is_symbolic_int(node)}
    tensors = {node: traced(node) for node in placeholders if _needs_type(node)}
    dimensions = [size for x in tensors.values() for size in (*x.shape, *x.stride())]

    symbols = sizes.declare([*integers.values(), *dimensions])
    for number, position in enumerate(integers):
        if number in symbols:
            graph.add_size_input(symbols[number])
            inputs.size_positions.append(position)

    values: dict[Node, Tensor | Opaque] = {}
    for position, node in enumerate(placeholders):
        if position in integers or not (node.users or node in tensors):
            continue
        if (x := tensors.get(node)) is None:
            values[node] = Opaque(emitter.builder.input("opaque", (), ()))
        else:
            layout = sizes.shape(x.shape), sizes.shape(x.stride())
            value = emitter.builder.input(DTYPE_NAMES[x.dtype], *layout)
            values[node] = Tensor(emitter, value, x.dtype)
            if x.is_neg() or not guarded:
                inputs.negative_bits[len(inputs.positions)] = x.is_neg()
        inputs.positions.append(position)
    return inputs, values


def _needs_type(node: Node) -> bool:
    x = traced(node)
    if not isinstance(x, torch.Tensor) or why_opaque(x):
        return False
    return kernels_may_touch(node) or any(isinstance(size, torch.SymInt) for size in x.shape)
