"""Ops whose results have a size that depends on data. Each counts first, and then fills in."""

from functools import partial

import torch

from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import (
    Emitter,
    Tensor,
    common_shape,
    concat,
    maximum,
    minimum,
    where,
)
from fusewright._native import INDEXED, equal, less_equal


def repeat_positions(counts: Tensor, total: Size) -> Tensor:
    return counts.derived(counts.builder.repeat(counts.value, total), torch.int64)


def positions_of_nonzero(x: Tensor) -> Tensor:
    """The positions of the nonzero elements, in row-major order."""
    flags = x.cast(torch.bool).flatten()
    return repeat_positions(flags, flags.cast(torch.int64).reduce("sum", [0]).item(low=0))


def coordinates_of_nonzero(x: Tensor) -> list[Tensor]:
    return _coordinates(x, positions_of_nonzero(x))


def _coordinates(x: Tensor, positions: Tensor) -> list[Tensor]:
    rest, coordinates = positions, []
    for axis in range(x.rank - 1):
        step = maximum(x.emitter.tensor(product(x.shape[axis + 1 :]), torch.int64), 1)
        coordinates.append(rest / step)
        rest = rest - coordinates[-1] * step
    return [*coordinates, rest]


@lowers(aten.nonzero.default)
def nonzero(out: Result, x: Tensor) -> Tensor:
    columns = concat([c.unsqueeze(1) for c in coordinates_of_nonzero(x)], 1)
    return columns.narrow(1, 0, x.rank)


@lowers(aten.nonzero_static.default)
def nonzero_static(out: Result, x: Tensor, *, size: Size, fill_value: int = -1) -> Tensor:
    flags = x.cast(torch.bool).flatten()
    coordinates = _coordinates(x, repeat_positions(flags, size))
    columns = concat([c.unsqueeze(1) for c in coordinates], 1).narrow(1, 0, x.rank)
    is_found = out.emitter.iota(size) < flags.cast(torch.int64).reduce("sum", [0])
    return where(is_found.unsqueeze(1), columns, fill_value)


def triangle(
    emitter: Emitter, rows: Size, columns: Size, offset: Size, total: Size, *, upper: bool
) -> list[Tensor]:
    """The coordinates of the `total` elements on one side of a diagonal, and on it."""
    edge = minimum(maximum(emitter.iota(rows) + (offset + int(not upper)), 0), columns)
    counts = columns - edge if upper else edge
    row = repeat_positions(counts, total)
    shift = counts.scan("sum", 0) - (columns if upper else edge)
    return [row, emitter.iota(total) - shift.take(0, row)]


def _triangle_indices(
    upper: bool, out: Result, rows: Size, columns: Size, offset: Size = 0, **placement: object
) -> Tensor:
    coordinates = triangle(out.emitter, rows, columns, offset, out.shape[1], upper=upper)
    return concat([c.unsqueeze(0) for c in coordinates], 0)


lowers(aten.tril_indices.default)(partial(_triangle_indices, False))
lowers(aten.triu_indices.default)(partial(_triangle_indices, True))


@lowers(aten.masked_select.default)
def masked_select(out: Result, x: Tensor, mask: Tensor) -> Tensor:
    shape = common_shape([x, mask])
    return x.broadcast_to(shape).flatten().take(0, positions_of_nonzero(mask.broadcast_to(shape)))


@lowers(aten.masked_scatter.default)
def masked_scatter(out: Result, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    places, source = positions_of_nonzero(mask.broadcast_to(out.shape)), source.flatten()
    count = places.shape[0]
    out.emitter.require(less_equal(count, source.shape[0]), "the source has too few elements")
    table = x.broadcast_to(out.shape).flatten()
    return table.scatter(source.narrow(0, 0, count), [places], [INDEXED]).reshape(out.shape)


@lowers(aten.masked_scatter_backward.default)
def masked_scatter_gradient(out: Result, grad: Tensor, mask: Tensor, shape: object) -> Tensor:
    used = masked_select(out, grad, mask)
    places = out.emitter.iota(used.shape[0])
    return out.promote(0).flatten().scatter(used, [places], [INDEXED]).reshape(out.shape)


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(out: Result, counts: Tensor, *, output_size: Size | None = None) -> Tensor:
    counts = counts.cast(torch.int64).flatten()
    lowest, total = counts.reduce("reduce_min", [0]), counts.reduce("sum", [0])
    out.emitter.require((lowest >= 0).truth(), "repeats cannot be negative")
    length = total.item(low=0)
    if output_size is not None:
        out.emitter.require(equal(length, output_size), "output_size is not the sum of the repeats")
    return repeat_positions(counts, length)


@lowers(aten.bincount.default)
def bincount(out: Result, x: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    x = x.cast(torch.int64)
    bins = maximum(x.reduce("reduce_max", [0]) + 1, minlength).item(low=0)
    updates = out.emitter.full(x.shape, 1 if weights is None else weights, out.dtype)
    return out.emitter.full([bins], 0, out.dtype).scatter(updates, [x], [INDEXED], combine="sum")
