"""Sorting, and finding the distinct elements."""

import torch

from fusewright._importer.lowerings.indexing import at_least_1d
from fusewright._importer.lowerings.selection import positions_of_nonzero, repeat_positions
from fusewright._importer.registry import Result, aten, lowers
from fusewright._importer.sizes import Size, product
from fusewright._importer.tensor import Tensor, concat, maximum, where
from fusewright._native import INDEXED


def _keys(x: Tensor) -> Tensor:
    """Integers in the elements' order: NaN is the highest, and the two zeros are equal."""
    if not x.dtype.is_floating_point:
        return x.cast(torch.uint8) if x.dtype == torch.bool else x
    integer = {2: torch.int16, 4: torch.int32, 8: torch.int64}[x.dtype.itemsize]
    highest, bits = torch.iinfo(integer).max, x.bitcast(integer)
    magnitude = bits & highest
    signed = where(bits < 0, -magnitude, magnitude)
    return where(x.isnan(), highest, signed)


def _argsort(rows: Tensor, count: Size) -> Tensor:
    return rows.derived(rows.builder.argsort(rows.value, count), torch.int64)


def _first_in_order(x: Tensor, dim: int, count: Size | None, descending: bool) -> list[Tensor]:
    x, axis = at_least_1d(x), x.axis(dim)
    keys = (~_keys(x) if descending else _keys(x)).move_axis(axis, x.rank - 1)
    order = _argsort(keys.unsqueeze(x.rank), x.shape[axis] if count is None else count)
    order = order.move_axis(x.rank - 1, axis)
    axes = [INDEXED if other == axis else other for other in range(x.rank)]
    return [x.gather([order], axes), order]


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    out: Result, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Tensor]:
    return _first_in_order(x, dim, None, descending)


@lowers(aten.topk.default)
def topk(
    out: Result, x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    return _first_in_order(x, dim, k, largest)


def _distinct(x: Tensor, dim: int | None, *, sorts: bool) -> list[Tensor]:
    """The values, the inverse and the counts, of elements or of the slices along `dim`."""
    emitter = x.emitter
    items, axis = (x.flatten(), 0) if dim is None else (x, x.axis(dim))
    length, others = items.shape[axis], items.resized(axis, 1)
    rows = items.move_axis(axis, 0).reshape([length, product(others)])
    position = emitter.iota(length)
    order = _argsort(_keys(rows), length) if sorts else position
    rows = rows.take(0, order) if sorts else rows

    differs = rows.ne(rows.take(0, maximum(position - 1, 0))).reduce("reduce_max", [1])
    starts = positions_of_nonzero(differs.flatten() | position.eq(0))
    ends = concat([starts, emitter.full([1], length, torch.int64)], 0).narrow(0, 1, starts.shape[0])
    counts = ends - starts
    inverse = repeat_positions(counts, length)
    if sorts:
        inverse = position.scatter(inverse, [order], [INDEXED])
    values = items.take(axis, order.take(0, starts))
    return [values, inverse.reshape(x.shape) if dim is None else inverse, counts]


@lowers(aten._unique2.default)
def unique(out: Result, x: Tensor, *wanted: bool) -> list[Tensor]:
    return _distinct(x, None, sorts=True)


@lowers(aten.unique_dim.default)
def unique_dim(out: Result, x: Tensor, dim: int, *wanted: bool) -> list[Tensor]:
    return _distinct(x, dim, sorts=True)


@lowers(aten.unique_consecutive.default)
def unique_consecutive(
    out: Result, x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> list[Tensor]:
    return _distinct(x, dim, sorts=False)
