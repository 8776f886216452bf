"""Reductions. 16-bit floats are reduced in float32."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch

from fusewright._lowerings.aten.arithmetic import constant_power
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import (
    Operand,
    Tensor,
    exp,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)
from fusewright._native import less_equal, proves_le
from fusewright._torch.declined import Declined

Dims: TypeAlias = Sequence[int] | int | None


def axes_of(x: Tensor, dims: Dims) -> list[int]:
    """The reduced axes. No dims means all of them."""
    listed = [dims] if isinstance(dims, int) else dims
    return [x.axis(dim) for dim in listed] if listed and x.rank else list(range(x.rank))


def _count(x: Tensor, axes: Sequence[int]) -> Size:
    return product(x.shape[axis] for axis in axes)


def mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    return x.reduce("sum", axes) / _count(x, axes)


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance, by the corrected two-pass algorithm.

    The first pass's mean is off by its rounding, so the second also sums the deviations from it.
    Equal values then have exactly their own mean, and a variance of zero.
    """
    largest = torch.finfo(x.dtype).max
    share = 1 / x.emitter.tensor(_count(x, axes), x.dtype)  # keeps the sum from overflowing
    guess = minimum(maximum((x * share).reduce("sum", axes), -largest), largest)
    deviation = x - guess
    error, mean_square = mean(deviation, axes), mean(deviation * deviation, axes)
    excess = minimum(error * error, largest)
    variance = mean_square - excess + (error - error)  # NaN if some element is infinite
    # For a long sum of equal squares, the difference is only rounding error.
    return guess + error, where(variance < excess * 2.0**-16, 0, variance)


def _accumulate(
    op: str,
    out: Result,
    x: Tensor,
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: object = None,
) -> Tensor:
    if out.dtype == torch.bool:
        op = "reduce_max" if op == "sum" else "reduce_min"
    return x.cast(out.dtype).widen().reduce(op, axes_of(x, dims))


lowers(aten.sum.default, aten.sum.dim_IntList)(partial(_accumulate, "sum"))
lowers(aten.prod.default, aten.prod.dim_int)(partial(_accumulate, "prod"))


@lowers(aten.nansum.default)
def nansum(
    out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: object = None
) -> Tensor:
    return _accumulate("sum", out, where(x.isnan(), 0, x), dims)


@lowers(aten.count_nonzero.default, aten.count_nonzero.dim_IntList)
def count_nonzero(out: Result, x: Tensor, dims: Dims = None) -> Tensor:
    return _accumulate("sum", out, x.ne(0), dims)


@lowers(aten.mean.default, aten.mean.dim)
def average(
    out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False, *, dtype: object = None
) -> Tensor:
    return mean(x.cast(out.dtype).widen(), axes_of(x, dims))


def _truth(op: str, out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    # For these ops, unlike the others, an empty list of dims reduces nothing.
    return x.cast(torch.bool).reduce(op, [] if dims == [] else axes_of(x, dims))


lowers(aten.any.default, aten.any.dim, aten.any.dims)(partial(_truth, "reduce_max"))
lowers(aten.all.default, aten.all.dim, aten.all.dims)(partial(_truth, "reduce_min"))


def _extreme(op: str, out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
    axes = axes_of(x, dims)
    for size in (x.shape[axis] for axis in axes):
        if not out.emitter.guarded or not out.emitter.sizes.traced_value(size):
            out.emitter.require(less_equal(1, size), "there are no elements to choose from")
    return x.widen().reduce(op, axes)


def position_dtype(count: Size) -> torch.dtype:
    """32 bits if they are sure to suffice, since a vector has twice as many of those."""
    return torch.int32 if proves_le(count, 2**31 - 1) else torch.int64


def first_where(holds: Tensor, axes: Sequence[int], otherwise: Size) -> Tensor:
    """The first position along the axes, taken as one, where `holds` is true."""
    count = _count(holds, axes)
    kept = [size if axis in axes else 1 for axis, size in enumerate(holds.shape)]
    positions = holds.emitter.iota(count).reshape(kept).cast(position_dtype(count))
    return where(holds, positions, otherwise).reduce("reduce_min", axes).cast(torch.int64)


def extreme_and_index(
    op: str, out: Result, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    x, axes = x.widen(), axes_of(x, dim)
    extreme = _extreme(op, out, x, dim)
    return extreme, first_where(x.eq(extreme) | x.isnan(), axes, _count(x, axes) - 1)


def _index_of_extreme(
    op: str, out: Result, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor:
    return extreme_and_index(op, out, x, dim)[1]


for _op, _plain, _along, _index in (
    ("reduce_max", aten.max, aten.amax, aten.argmax),
    ("reduce_min", aten.min, aten.amin, aten.argmin),
):
    lowers(_plain.default, _along.default)(partial(_extreme, _op))
    lowers(_plain.dim)(partial(extreme_and_index, _op))
    lowers(_index.default)(partial(_index_of_extreme, _op))


@lowers(aten.aminmax.default)
def aminmax(out: Result, x: Tensor, *, dim: Dims = None, keepdim: bool = False) -> list[Tensor]:
    return [_extreme(op, out, x, dim) for op in ("reduce_min", "reduce_max")]


@lowers(aten.var_mean.correction)
def var_mean(
    out: Result,
    x: Tensor,
    dims: Dims = None,
    *,
    correction: Operand | None = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    # Eager's CPU kernel works in float64, where no square of a float32 overflows or underflows.
    x, axes = x.widen() if out.emitter.device.is_gpu else x.cast(torch.float64), axes_of(x, dims)
    center, variance = moments(x, axes)
    count = out.emitter.tensor(_count(x, axes), x.dtype)
    freedom = maximum(count - (1 if correction is None else correction), 0)
    return variance * (count / freedom), center


@lowers(aten.std_mean.correction)
def std_mean(out: Result, x: Tensor, dims: Dims = None, **how: Any) -> tuple[Tensor, Tensor]:
    variance, center = var_mean(out, x, dims, **how)
    return sqrt(variance), center


@lowers(aten.var.correction)
def var(out: Result, x: Tensor, dims: Dims = None, **how: Any) -> Tensor:
    return var_mean(out, x, dims, **how)[0]


@lowers(aten.std.correction)
def std(out: Result, x: Tensor, dims: Dims = None, **how: Any) -> Tensor:
    return std_mean(out, x, dims, **how)[0]


@lowers(aten.logsumexp.default)
def logsumexp(out: Result, x: Tensor, dims: Dims, keepdim: bool = False) -> Tensor:
    x, axes = x.cast(out.dtype).widen(), axes_of(x, dims)
    peak = x.reduce("reduce_max", axes)
    shift = where(abs(peak).eq(math.inf), 0, peak)
    return log(exp(x - shift).reduce("sum", axes)) + shift


@lowers(aten.linalg_vector_norm.default)
def vector_norm(
    out: Result,
    x: Tensor,
    order: Operand = 2,
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: object = None,
) -> Tensor:
    if not isinstance(order, int | float):
        raise Declined("its order is not a constant")
    x, axes = x.cast(out.dtype).widen(), axes_of(x, dims)
    if order != 0 and all(x.shape[axis] == 1 for axis in axes):
        return abs(x)  # as in eager, whose powers cannot overflow here
    if order == 2:
        return sqrt((x * x).reduce("sum", axes))
    if order == 1:
        return abs(x).reduce("sum", axes)
    if order == 0:
        return x.ne(0).cast(x.dtype).reduce("sum", axes)
    if math.isinf(order):
        return _extreme("reduce_max" if order > 0 else "reduce_min", out, abs(x), axes)
    return constant_power(constant_power(abs(x), order).reduce("sum", axes), 1 / order)
