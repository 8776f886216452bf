"""What each FX node has become, and how the Program hands it to PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch.fx import Node

from fusewright._importer.nodes import is_replayable, is_symbolic_int, traced
from fusewright._importer.sizes import Shape, Sizes, contiguous_strides
from fusewright._importer.tensor import Tensor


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
    def __init__(self, sizes: Sizes, inputs: dict[Node, Tensor | Opaque]) -> None:
        self._sizes = sizes
        self.inputs = inputs
        self.values = {
            node: -x if isinstance(x, Tensor) and traced(node).is_neg() else x
            for node, x in inputs.items()
        }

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
            [self.values[leaf].value for leaf in objects],
            [self._expected_strides(leaf) for leaf in objects],
            self._sizes.shape(map(traced, integers)),
        )

    def _expected_strides(self, node: Node) -> Shape:
        if isinstance(self.values[node], Opaque):
            return ()
        if self.values[node] is self.inputs.get(node):
            return self._sizes.shape(traced(node).stride())
        return self.own_strides(node)

    def own_strides(self, node: Node) -> Shape:
        """Eager's strides, unless they would make two elements share a place."""
        shape, strides = map(self._sizes.shape, (traced(node).shape, traced(node).stride()))
        expanded = any(step == 0 and size != 1 for size, step in zip(shape, strides, strict=True))
        return contiguous_strides(shape) if expanded else strides
