"""Reading an image or a volume at fractional coordinates.

Everything here is shaped [batch, channels, *neighbours, points], with an axis of neighbours for
each of the image's.
"""

import functools
import operator
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from fusewright._lowerings.aten.interpolation import cubic
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Item, Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Tensor, apply, concat, minimum, where
from fusewright._native import INDEXED

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)

_SHARPNESS = -0.75


@dataclass(frozen=True)
class _Neighbours:
    """The pixels that a sample interpolates between, along one axis of the image."""

    positions: Tensor
    inside: Tensor
    weights: Tensor
    slopes: Tensor
    """The weights' derivatives with respect to the grid."""


def _bring_inside(at: Tensor, length: Size, padding: int, aligned: bool) -> tuple[Tensor, Tensor]:
    """Apply the padding mode. Returns the coordinate, and its derivative by the original one."""
    slope = at.emitter.tensor(1, at.dtype)
    if padding == _ZEROS:
        return at, slope
    if padding == _REFLECTION:
        low, span = (0, length - 1) if aligned else (-0.5, length)
        mirror = at.emitter.tensor(span, at.dtype)
        rest = apply("rem", abs(at - low), 2 * mirror)
        slope = where((at < low) ^ (rest > mirror), -slope, slope)
        at = where(mirror > 0, minimum(rest, 2 * mirror - rest) + low, 0)
    is_free = (at > 0) & (at < length - 1)
    return where(at > 0, minimum(at, length - 1), 0), where(is_free, slope, 0)


def _cubic_slope(distance: Tensor) -> Tensor:
    a = _SHARPNESS
    near = (3 * (a + 2) * distance - 2 * (a + 3)) * distance
    return where(distance <= 1, near, (3 * a * distance - 10 * a) * distance + 8 * a)


def _neighbours(
    grid: Tensor, axis: int, length: Size, mode: int, padding: int, aligned: bool
) -> _Neighbours:
    emitter, size = grid.emitter, grid.emitter.tensor(length, grid.dtype)
    slope = (size - 1 if aligned else size) / 2
    at = (grid + 1) * slope - (0 if aligned else 0.5)
    if mode != _CUBIC:
        at, fold = _bring_inside(at, length, padding, aligned)
        slope = slope * fold

    count = {_NEAREST: 1, _LINEAR: 2, _CUBIC: 4}[mode]
    offset = (emitter.iota(count) - (count - 1) // 2).cast(grid.dtype).along(axis, grid.rank)
    base = apply("round" if mode == _NEAREST else "floor", at)
    positions, fraction = base + offset, at - base
    if mode == _NEAREST:
        weights, slopes = offset + 1, offset
    elif mode == _LINEAR:
        weights, slopes = where(offset > 0, fraction, 1 - fraction), (2 * offset - 1) * slope
    else:
        distance = abs(fraction - offset)
        weights = cubic(distance, _SHARPNESS)
        slopes = _cubic_slope(distance) * where(offset > 0, -slope, slope)
        positions, _ = _bring_inside(positions, length, padding, aligned)
    inside = (positions >= 0) & (positions < size)
    return _Neighbours(where(inside, positions, 0).cast(torch.int64), inside, weights, slopes)


def _product(factors: Iterable[Tensor]) -> Tensor:
    return functools.reduce(operator.mul, factors)


class _Sampling:
    def __init__(self, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> None:
        batch, channels, *image = x.shape
        points = product(grid.shape[1:-1])
        self.per_point = (batch, channels, *[1] * len(image), points)
        self.neighbour_axes = range(2, x.rank)
        self.axes = []
        for axis, length in enumerate(image, 2):
            coordinate = grid.widen().narrow(grid.rank - 1, x.rank - 1 - axis, 1)  # width first
            coordinate = coordinate.reshape((batch, 1, *self.per_point[2:]))
            self.axes.append(_neighbours(coordinate, axis, length, mode, padding, aligned))

        self.weights = _product(axis.weights for axis in self.axes)
        self.inside = functools.reduce(operator.and_, (axis.inside for axis in self.axes))
        self.shape = self.inside.resized(1, channels)
        flat = self.axes[0].positions
        for neighbours, length in zip(self.axes[1:], image[1:], strict=True):
            flat = flat * length + neighbours.positions
        self.positions = flat.broadcast_to(self.shape)
        self.planes = x.widen().reshape([batch, channels, product(image)])

    def values(self) -> Tensor:
        return where(self.inside, self.planes.gather([self.positions], [0, 1, INDEXED]), 0)


@lowers(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def grid_sample(
    out: Result, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool
) -> Tensor:
    expect(out, x.dtype == grid.dtype, "the grid must have the input's dtype")
    sampling = _Sampling(x, grid, mode, padding, aligned)
    terms = sampling.values() * sampling.weights
    if x.rank == 5:  # only in 3-D does eager hide a NaN in the grid
        terms = where(sampling.inside, terms, 0)
    return terms.reduce("sum", sampling.neighbour_axes).reshape(out.shape)


@lowers(aten.grid_sampler_2d_backward.default, aten.grid_sampler_3d_backward.default)
def grid_sample_backward(
    out: Result,
    gradient: Tensor,
    x: Tensor,
    grid: Tensor,
    mode: int,
    padding: int,
    aligned: bool,
    wanted: object,
) -> list[Item]:
    sampling = _Sampling(x, grid, mode, padding, aligned)
    gradient = gradient.widen().reshape(sampling.per_point)

    def of_input() -> Tensor:
        zeros = out.emitter.full(sampling.planes.shape, 0, gradient.dtype)
        shares = where(sampling.inside, gradient * sampling.weights, 0)
        return zeros.scatter(shares, [sampling.positions], [0, 1, INDEXED], combine="sum")

    def of_grid() -> Tensor:
        pull = (sampling.values() * gradient).reduce("sum", [1])
        components = []
        for moved in reversed(sampling.axes):
            slopes = _product(a.slopes if a is moved else a.weights for a in sampling.axes)
            component = (pull * slopes).reduce("sum", sampling.neighbour_axes)
            components.append(component.reshape(grid.resized(grid.rank - 1, 1)))
        return concat(components, grid.rank - 1)

    return [of_input, of_grid]
