"""The graph's inputs: which arguments the Program takes, and as what."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node

from fusewright._fx.emitter import FxEmitter
from fusewright._fx.nodes import is_symbolic_int, kernels_may_touch, traced
from fusewright._fx.scope import Opaque, Scope
from fusewright._lowerings.complex import Complex, pair_strides
from fusewright._lowerings.shapes import dense_strides
from fusewright._lowerings.tensor import Tensor
from fusewright._torch.dtypes import DTYPE_NAMES, to_pairs, why_opaque
from fusewright._torch.private import neg_view


@dataclass
class Inputs:
    """Picks the Program's inputs and size inputs from a call's arguments."""

    device: torch.device
    positions: list[int] = field(default_factory=list)
    size_positions: list[int] = field(default_factory=list)
    negative_bits: dict[int, bool] = field(default_factory=dict)
    """Inputs that may be negative views, each with whether the graph expects that."""
    conjugate_bits: dict[int, bool] = field(default_factory=dict)
    """Complex inputs that kernels read as pairs, each with the bit that the graph expects."""
    has_seed: bool = False
    """Whether an extra input is drawn from torch's generator, for the graph's random ops."""
    extras: list[Callable[[Sequence[Any]], torch.Tensor]] = field(default_factory=list)
    """Each makes one of the last inputs from the arguments."""

    @property
    def converts(self) -> bool:
        """Whether some input is not simply one of the arguments."""
        return bool(self.negative_bits or self.conjugate_bits or self.extras)

    def __call__(self, arguments: Sequence[Any]) -> tuple[list[Any], list[int]]:
        inputs = [arguments[position] for position in self.positions]
        for i, expected in self.negative_bits.items():
            inputs[i] = (neg_view(inputs[i]) if expected else inputs[i]).resolve_neg()
        for i, expected in self.conjugate_bits.items():
            inputs[i] = to_pairs(inputs[i], expected)
        for make in self.extras:
            inputs.append(make(arguments))
        return inputs, [arguments[position] for position in self.size_positions]


@dataclass(frozen=True)
class Argument:
    """An input that comes straight from the user, so that the Program has to check it."""

    name: str
    order: Sequence[int] = ()
    """A tensor's axes from the outermost in memory. The caller makes it dense in this order."""


def declare_inputs(
    emitter: FxEmitter,
    scope: Scope,
    placeholders: Sequence[Node],
    arguments: Mapping[Node, Argument],
    *,
    any_may_be_negative: bool,
) -> Inputs:
    """Add the inputs to the graph and the scope.

    DLPack drops the negative bit. Where Dynamo's guards, which cover it, stand before the graph,
    only the inputs that were traced with it are checked on each call.
    """
    inputs = Inputs(emitter.device.torch_device)
    sizes = emitter.sizes
    integers = {i: node for i, node in enumerate(placeholders) if is_symbolic_int(node)}
    typed = (node for node in placeholders if _needs_type(node, inputs.device, node in arguments))
    tensors = {node: traced(node) for node in typed}
    dimensions = [size for x in tensors.values() for size in x.shape]
    strides = [step for node, x in tensors.items() if node not in arguments for step in x.stride()]

    symbols = sizes.declare([*map(traced, integers.values()), *dimensions, *strides])
    for number, (position, node) in enumerate(integers.items()):
        if number in symbols or node in arguments:
            emitter.graph.add_size_input(sizes.convert(traced(node)))
            inputs.size_positions.append(position)

    for position, node in enumerate(placeholders):
        if position in integers or not (node.users or node in tensors):
            continue
        if (x := tensors.get(node)) is None:
            scope.add_input(node, Opaque(emitter.builder.input("opaque", (), (), "")))
        else:
            shape, given = sizes.shape(x.shape), arguments.get(node)
            layout = dense_strides(shape, given.order) if given else sizes.shape(x.stride())
            name = given.name if given else "" if emitter.guarded else node.name
            dtype = x.dtype.to_real()
            if x.is_complex():
                shape, layout = (*shape, 2), pair_strides(layout)
                inputs.conjugate_bits[len(inputs.positions)] = x.is_conj()
            value = emitter.builder.input(DTYPE_NAMES[dtype], shape, layout, name)
            memory = Tensor(emitter, value, dtype)
            memory.strides = layout
            scope.add_input(node, Complex.of_pairs(memory) if x.is_complex() else memory, layout)
            if not x.is_complex() and (x.is_neg() or any_may_be_negative):
                inputs.negative_bits[len(inputs.positions)] = x.is_neg()
        inputs.positions.append(position)
    return inputs


def random_keys(emitter: FxEmitter, inputs: Inputs) -> Iterator[Tensor]:
    """Philox keys for the random ops. The seed becomes an input when the first key is taken."""
    inputs.has_seed = True
    inputs.extras.append(lambda _: torch.randint(2**62, (), device=inputs.device))
    seed = Tensor(emitter, emitter.builder.input("i64", (), (), "seed"), torch.int64)
    for number in itertools.count():
        yield seed + number


def _needs_type(node: Node, device: torch.device, checked: bool) -> bool:
    x = traced(node)
    if not isinstance(x, torch.Tensor) or why_opaque(x, device, as_pairs=not x.is_neg()):
        return False
    return checked or kernels_may_touch(node) or any(isinstance(n, torch.SymInt) for n in x.shape)
