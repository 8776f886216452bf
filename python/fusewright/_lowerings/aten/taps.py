"""Linear maps along one axis, in which each result is a weighted sum of a few elements.

Adaptive pooling and antialiased interpolation are such a map along each axis in turn, and their
gradients are its transpose.
"""

from dataclasses import dataclass

from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, minimum, where
from fusewright._native import INDEXED


def add_at(updates: Tensor, axis: int, positions: Tensor, length: Size) -> Tensor:
    """The transpose of `Tensor.take`: the axes of `positions`, from `axis` on, become one."""
    after = axis + positions.rank
    shape = (*updates.shape[:axis], length, *updates.shape[after:])
    everywhere = positions.along(axis, updates.rank).broadcast_to(updates.shape)
    axes = [*range(axis), INDEXED, *range(after, updates.rank)]
    zeros = updates.emitter.full(shape, 0, updates.dtype)
    return zeros.scatter(updates, [everywhere], axes, combine="sum")


@dataclass(frozen=True)
class Taps:
    """Result i reads the elements from `first[i]` to just before `end[i]`: `most` at the most."""

    first: Tensor
    end: Tensor
    most: Size

    @property
    def _unclipped(self) -> Tensor:
        return self.first.emitter.iota(self.most).unsqueeze(1) + self.first

    @property
    def positions(self) -> Tensor:
        """The input indices, as [most, results]. A result with fewer taps repeats its last."""
        return minimum(self._unclipped, self.end - 1)

    @property
    def used(self) -> Tensor:
        return self._unclipped < self.end

    def _weigh(self, terms: Tensor, axis: int, weights: Tensor) -> Tensor:
        # A weight of 0 would not hide an infinity.
        rank = terms.rank
        return where(self.used.along(axis, rank), terms * weights.along(axis, rank), 0)

    def apply(self, x: Tensor, axis: int, weights: Tensor) -> Tensor:
        sums = self._weigh(x.take(axis, self.positions), axis, weights).reduce("sum", [axis])
        return sums.reshape(x.resized(axis, self.first.shape[0]))

    def transpose(self, gradient: Tensor, axis: int, weights: Tensor, length: Size) -> Tensor:
        terms = self._weigh(gradient.unsqueeze(axis), axis, weights)
        return add_at(terms, axis, self.positions, length)
