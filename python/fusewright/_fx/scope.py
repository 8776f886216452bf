"""What each FX node has become, and how the Program hands it to PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch.fx import Node

from fusewright._fx.nodes import is_number, is_replayable, is_symbolic_int, traced
from fusewright._fx.sizes import Sizes
from fusewright._lowerings.complex import Complex, pair_strides
from fusewright._lowerings.shapes import Shape, contiguous_strides
from fusewright._lowerings.tensor import Tensor


@dataclass(frozen=True)
class Opaque:
    """A Python object that the Program only passes along."""

    value: int


@dataclass(frozen=True)
class Handover:
    """The leaves of a replay as the Program supplies them: objects first, then integers."""

    leaves: list[Node]
    values: list[int]
    strides: list[Shape]
    integers: Shape


class Scope:
    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self.inputs: dict[Node, Tensor | Complex | Opaque] = {}
        self.values: dict[Node, Tensor | Complex | Opaque] = {}
        self._input_strides: dict[Node, Shape] = {}

    def add_input(self, node: Node, x: Tensor | Complex | Opaque, strides: Shape = ()) -> None:
        """For a negative or conjugate view, the Program's input holds the values in memory."""
        self.inputs[node] = x
        is_negative = isinstance(traced(node), torch.Tensor) and traced(node).is_neg()
        self.values[node] = -x if isinstance(x, Tensor) and is_negative else x
        if isinstance(x, Complex) and traced(node).is_conj():
            self.values[node] = x.conj()
        self._input_strides[node] = strides

    def supplies(self, node: Node) -> bool:
        """Whether a replay gets the node from the Program, instead of computing it."""
        if is_symbolic_int(node) and self._sizes.knows(traced(node)):
            return True
        return not is_replayable(node)

    def hand_over(self, leaves: Sequence[Node]) -> Handover:
        integers = [leaf for leaf in leaves if is_symbolic_int(leaf)]
        objects = [leaf for leaf in leaves if not is_symbolic_int(leaf)]
        return Handover(
            objects + integers,
            [self._in_memory(leaf).value for leaf in objects],
            [self._expected_strides(leaf) for leaf in objects],
            self._sizes.shape(map(traced, integers)),
        )

    def _in_memory(self, node: Node) -> Tensor | Opaque:
        x = self.values[node]
        if not isinstance(x, Complex):
            return x
        given = self.inputs.get(node)
        if isinstance(given, Complex):
            return given.pairs()
        return (x.conj() if traced(node).is_conj() else x).pairs()

    def _expected_strides(self, node: Node) -> Shape:
        if isinstance(self.values[node], Opaque) or is_number(node):
            return ()
        if isinstance(self.values[node], Complex):
            is_input = node in self.inputs
            return self._input_strides[node] if is_input else pair_strides(self.own_strides(node))
        strides = self.strides_as_given(node)
        return self.own_strides(node) if strides is None else strides

    def strides_as_given(self, node: Node) -> Shape | None:
        """An input's strides, with which it can be passed on uncopied. None for other nodes."""
        is_input = node in self.inputs and self.values[node] is self.inputs[node]
        return self._input_strides[node] if is_input else None

    def own_strides(self, node: Node) -> Shape:
        """Eager's strides, if they have formulas and no two elements share an address."""
        shape = self._sizes.shape(traced(node).shape)
        if not all(map(self._sizes.knows, traced(node).stride())):
            return contiguous_strides(shape)
        strides = self._sizes.shape(traced(node).stride())
        expanded = any(step == 0 and size != 1 for size, step in zip(shape, strides, strict=True))
        return contiguous_strides(shape) if expanded else strides
