"""Searches and binning: `searchsorted`, `bucketize` and their like."""

import math

import torch

from fusewright._lowerings.aten.logic import common_dtype
from fusewright._lowerings.aten.ordering import first_in_order
from fusewright._lowerings.aten.taps import add_at
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.regions import repeat
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import product
from fusewright._lowerings.tensor import Operand, Tensor, apply, minimum, where
from fusewright._native import INDEXED, indicator, less_equal

# The binary search is unrolled. For a table of unknown length, a loop repeats so many steps.
_STEPS_PER_ROUND = 4

# Up to this length, a linear comparison takes fewer instructions than a binary search's gathers.
_FEW = 128


def _at(table: Tensor, positions: Tensor) -> Tensor:
    """Gather from a table, which is 1-D or has a row for each row of `positions`."""
    return table.gather([positions], [*range(table.rank - 1), INDEXED])


def _bisect(table: Tensor, values: Tensor, *, right: bool) -> Tensor:
    emitter, length = table.emitter, table.shape[-1]

    def search(steps: int, *state: Tensor) -> list[Tensor]:
        low, high, table, values = state
        for _ in range(steps):
            middle = apply("shr", low + high, 1)
            found = _at(table, middle)
            is_before = (found > values if right else found >= values) | low.eq(high)
            low, high = where(is_before, low, middle + 1), where(is_before, middle, high)
        return [low, high]

    table = table.pad(table.rank - 1, 0, 1)  # a search that has ended may read one further
    ends = [emitter.full(values.shape, end, torch.int64) for end in (0, length)]
    if isinstance(length, int):
        return search(length.bit_length(), *ends, table, values)[0]
    starts = range(0, 63, _STEPS_PER_ROUND)
    rounds = sum(indicator(less_equal(2**bits, length)) for bits in starts)
    return repeat(
        rounds, lambda _, *state: search(_STEPS_PER_ROUND, *state), ends, [table, values]
    )[0]


def _in_one_dtype(out: Result, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    dtype = common_dtype(a, b)
    return out.emitter.tensor(a, dtype), out.emitter.tensor(b, dtype)


@lowers(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def search_sorted(
    out: Result,
    table: Tensor,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    expect(out, side != "left" or not right, "`side` and `right` contradict each other")
    table, values = _in_one_dtype(out, table, values)
    if sorter is not None:
        table = _at(table, sorter)
    return _bisect(table, values, right=right or side == "right")


@lowers(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(
    out: Result, values: Operand, bounds: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    return search_sorted(out, bounds, values, right=right)


@lowers(aten.isin.Tensor_Tensor, aten.isin.Tensor_Scalar, aten.isin.Scalar_Tensor)
def is_in(
    out: Result, x: Operand, others: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    x, others = _in_one_dtype(out, x, others)
    others, count = others.flatten(), product(others.shape)
    usual_count = out.emitter.sizes.traced_value(count)
    if usual_count is not None and usual_count <= _FEW:
        found = x.unsqueeze(x.rank).eq(others).reduce("reduce_max", [x.rank]).reshape(x.shape)
    else:
        table = first_in_order(others, 0, None, descending=False)[0]
        numbers = where(table.isnan(), math.inf, table) if x.dtype.is_floating_point else table
        positions = _bisect(numbers, x, right=False)
        found = (positions < count) & _at(table.pad(0, 0, 1), positions).eq(x)
    return ~found if invert else found


@lowers(aten.histc.default)
def histogram(
    out: Result, x: Tensor, bins: int = 100, low: Operand = 0, high: Operand = 0
) -> Tensor:
    is_usual = x.dtype in (torch.float32, torch.float64)
    expect(out, is_usual, f"there is no kernel for {x.dtype}")
    x = x.flatten()
    first, last = (out.emitter.tensor(end, x.dtype) for end in (low, high))
    from_data = first.eq(last) & (out.emitter.tensor(x.shape[0], torch.int64) > 0)
    first = where(from_data, x.reduce("reduce_min", [0]), first)
    last = where(from_data, x.reduce("reduce_max", [0]), last)
    first, last = where(first.eq(last), first - 1, first), where(first.eq(last), last + 1, last)
    is_range = (-math.inf < first) & (first < last) & (last < math.inf)
    expect(out, is_range, "the range must be finite, and not empty")
    inside = (first <= x) & (x <= last)
    positions = where(inside, (x - first) * bins / (last - first), 0).cast(torch.int64)
    return add_at(inside.cast(torch.int64), 0, minimum(positions, bins - 1), bins)
