"""Running sums, products and extremes."""

from functools import partial

import torch

from fusewright._lowerings.aten.indexing import at_least_1d
from fusewright._lowerings.aten.reductions import position_dtype
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.regions import repeat
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, apply, concat, exp, log, where
from fusewright._native import INDEXED


def _accumulate(op: str, out: Result, x: Tensor, dim: int, *, dtype: object = None) -> Tensor:
    return x.cast(out.dtype).scan(op, x.axis(dim)) if x.rank else x


lowers(aten.cumsum.default)(partial(_accumulate, "sum"))
lowers(aten.cumprod.default)(partial(_accumulate, "prod"))


def _extreme(op: str, out: Result, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """`cummax` or `cummin`. Among ties, and among NaNs, the last index wins."""
    x, axis = at_least_1d(x), x.axis(dim)
    leads = x.eq(x.scan(op, axis)) | x.isnan()
    positions = out.emitter.positions(x.shape, axis).cast(position_dtype(x.shape[axis]))
    index = where(leads, positions, 0).scan("reduce_max", axis).cast(torch.int64)
    return x.gather([index], [INDEXED if i == axis else i for i in range(x.rank)]), index


lowers(aten.cummax.default)(partial(_extreme, "reduce_max"))
lowers(aten.cummin.default)(partial(_extreme, "reduce_min"))


def _rescaled(sums: Tensor, old: Tensor, new: Tensor) -> Tensor:
    """Sums of exp(x - old) as sums of exp(x - new), also where both are infinite."""
    return sums * exp(where(old.eq(new), 0, old - new))


def _with_earlier(axis: int, distance: Size, sums: Tensor, highest: Tensor) -> Tensor:
    count = sums.shape[axis] - distance
    earlier, before = (x.narrow(axis, 0, count) for x in (sums, highest))
    own, later = (x.narrow(axis, distance, count) for x in (sums, highest))
    return concat([sums.narrow(axis, 0, distance), own + _rescaled(earlier, before, later)], axis)


@lowers(aten.logcumsumexp.default)
def log_cumulative_sum_exp(out: Result, x: Tensor, dim: int) -> Tensor:
    """Hillis and Steele's scan, in which each sum stays relative to its own running maximum."""
    expect(out, x.dtype.is_floating_point, "it takes only floats")
    x, axis = at_least_1d(x).widen(), x.axis(dim)
    length, highest = x.shape[axis], x.scan("reduce_max", axis)
    sums = _rescaled(out.emitter.tensor(1, x.dtype), x, highest)

    def doubling(level: Size, sums: Tensor, highest: Tensor) -> list[Tensor]:
        distance = apply("shl", 1, sums.emitter.tensor(level, torch.int64)).item(low=1)
        return [_with_earlier(axis, distance, sums, highest).reshape(sums.shape)]

    if isinstance(length, int):
        for level in range(max(length - 1, 0).bit_length()):
            sums = _with_earlier(axis, 2**level, sums, highest)
    else:
        is_needed = apply("shl", 1, out.emitter.iota(63)) < length
        levels = is_needed.cast(torch.int64).reduce("sum", [0]).item(low=0)
        (sums,) = repeat(levels, doubling, [sums], [highest])
    return highest + log(sums)
