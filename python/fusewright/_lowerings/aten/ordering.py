"""Sorting, and the ops built on it: medians, modes and `unique`."""

import math
from functools import partial

import torch

from fusewright._lowerings.aten.floats import bits_of
from fusewright._lowerings.aten.indexing import at_least_1d
from fusewright._lowerings.aten.reductions import extreme_and_index, first_where
from fusewright._lowerings.aten.selection import positions_of_nonzero, repeat_positions
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Tensor, concat, maximum, where
from fusewright._native import INDEXED, equal, indicator, proves_le


def _keys(x: Tensor) -> Tensor:
    """Integer sort keys: NaN is the highest, and -0.0 equals 0.0."""
    if not x.dtype.is_floating_point:
        return x.cast(torch.uint8) if x.dtype == torch.bool else x
    bits = bits_of(x)
    highest = torch.iinfo(bits.dtype).max
    magnitude = bits & highest
    signed = where(bits < 0, -magnitude, magnitude)
    return where(x.isnan(), highest, signed)


def _argsort(rows: Tensor, count: Size, first: Size = 0) -> Tensor:
    return rows.derived(rows.builder.argsort(rows.value, first, count), torch.int64)


def _at(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    return x.gather([positions], [INDEXED if other == axis else other for other in range(x.rank)])


def first_in_order(
    x: Tensor, dim: int, count: Size | None, descending: bool, skipped: Size = 0
) -> list[Tensor]:
    x, axis = at_least_1d(x), x.axis(dim)
    keys = (~_keys(x) if descending else _keys(x)).move_axis(axis, x.rank - 1)
    order = _argsort(keys.unsqueeze(x.rank), x.shape[axis] if count is None else count, skipped)
    order = order.move_axis(x.rank - 1, axis)
    return [_at(x, axis, order), order]


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    out: Result, x: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = None
) -> list[Tensor]:
    return first_in_order(x, dim, None, descending)


@lowers(aten.topk.default)
def topk(
    out: Result, x: Tensor, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Tensor]:
    return first_in_order(x, dim, k, largest)


@lowers(aten.kthvalue.default)
def kth_value(
    out: Result, x: Tensor, k: Size, dim: int = -1, keepdim: bool = False
) -> list[Tensor]:
    return first_in_order(x, dim, 1, False, k - 1)


def _at_rank(ordered: list[Tensor], axis: int, rank: Tensor) -> list[Tensor]:
    return [_at(x, axis, rank) for x in ordered]


def _median_along(
    skips_nan: bool, out: Result, x: Tensor, dim: int, keepdim: bool = False
) -> list[Tensor]:
    """The lower of two middle elements, or else the first NaN."""
    x, axis = at_least_1d(x), x.axis(dim)
    length = x.shape[axis]
    if skips_nan:  # which sorts after the numbers
        numbers = (~x.isnan()).cast(torch.int64).reduce("sum", [axis])
        return _at_rank(first_in_order(x, axis, None, False), axis, maximum(numbers - 1, 0) / 2)
    _, middle = first_in_order(x, axis, 1, False, (length - 1) // 2)
    nan = first_where(x.isnan(), [axis], length)
    position = where(nan < length, nan, middle)
    return [_at(x, axis, position), position]


def _median(skips_nan: bool, out: Result, x: Tensor) -> Tensor:
    x = x.flatten()
    if x.dtype.is_floating_point and not proves_le(1, x.shape[0]):
        x = x.pad(0, 0, indicator(equal(x.shape[0], 0)), math.nan)
    expect(out, x.shape[0] != 0, "there are no elements to choose from")
    return _median_along(skips_nan, out, x, 0)[0]


for _op, _skips_nan in ((aten.median, False), (aten.nanmedian, True)):
    lowers(_op.default)(partial(_median, _skips_nan))
    lowers(_op.dim)(partial(_median_along, _skips_nan))


@lowers(aten.mode.default)
def mode(out: Result, x: Tensor, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    """The lowest of the commonest values, and where it last occurs."""
    axis, ordered = x.axis(dim), first_in_order(x, dim, None, False)
    values = ordered[0]
    position = out.emitter.iota(values.shape[axis])
    differs = values.ne(values.take(axis, maximum(position - 1, 0)))
    position = position.along(axis, values.rank)
    run = position - where(differs, position, 0).scan("reduce_max", axis)
    return _at_rank(ordered, axis, extreme_and_index("reduce_max", out, run, axis)[1])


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
