"""Scatters and `index_put`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from fusewright._lowerings.aten.indexing import advanced_index, as_index, at_least_1d, is_mask
from fusewright._lowerings.expectations import expect, expect_in_range, expect_shape
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import product
from fusewright._lowerings.tensor import Operand, Tensor, where
from fusewright._native import INDEXED


@lowers(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    out: Result,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
) -> Tensor:
    values = values.cast(x.dtype)
    while values.rank and values.shape[0] == 1:
        values = values.reshape(values.shape[1:])

    *before, last = indices
    # With one mask and a value that is the same for all selected elements, no data-dependent size
    # is needed.
    if (
        last is not None
        and is_mask(last)
        and all(index is None for index in before)
        and 0 < last.rank <= x.rank - len(before) - values.rank
    ):
        chosen = last.cast(torch.bool).along(len(before), x.rank)
        if accumulate:
            values = x | values if x.dtype == torch.bool else x + values
        return where(chosen.broadcast_to(x.shape), values.broadcast_to(x.shape), x)

    everywhere, axes = advanced_index(x, indices)
    updates = values.broadcast_to(everywhere[0].shape)
    return x.scatter(updates, everywhere, axes, combine="sum" if accumulate else None, wraps=True)


def _along(x: Tensor, axis: int, index: Tensor, updates: Operand, **how: Any) -> Tensor:
    axes = [INDEXED if other == axis else other for other in range(x.rank)]
    return x.scatter(x.emitter.full(index.shape, updates, x.dtype), [index], axes, **how)


def whole_slices(x: Tensor, dim: int, index: Tensor, updates: Operand, **how: Any) -> Tensor:
    x, axis = at_least_1d(x), x.axis(dim)
    shape = x.resized(axis, product(index.shape))
    if isinstance(updates, Tensor) and updates.rank:
        updates = updates.reshape(shape)
    everywhere = as_index(index).flatten().along(axis, x.rank).broadcast_to(shape)
    return _along(x, axis, everywhere, updates, **how)


@lowers(aten.index_add.default)
def index_add(
    out: Result, x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Operand = 1
) -> Tensor:
    if alpha != 1:
        source = source & alpha if source.dtype == torch.bool else source * alpha
    return whole_slices(x, dim, index, source, combine="sum")


@lowers(aten.index_copy.default)
def index_copy(out: Result, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return whole_slices(x, dim, index, source)


@lowers(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(out: Result, x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    expect_in_range(out, value, x.dtype)
    return whole_slices(x, dim, index, value, wraps=True)


def scatter(
    combine: str | None, out: Result, x: Tensor, dim: int, index: Tensor, source: Operand
) -> Tensor:
    if 0 in index.shape:
        return x
    expect_in_range(out, source, x.dtype)
    index = at_least_1d(as_index(index))
    if isinstance(source, Tensor):
        for axis in range(source.rank):
            source = source.narrow(axis, 0, index.shape[axis])
    return _along(at_least_1d(x), x.axis(dim), index, source, combine=combine)


lowers(aten.scatter.src, aten.scatter.value)(partial(scatter, None))
lowers(aten.scatter_add.default)(partial(scatter, "sum"))


@lowers(aten.put.default)
def put(out: Result, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    combine = "sum" if accumulate else None
    expect(out, (index.dtype, source.dtype) == (torch.int64, x.dtype), "its dtypes do not match")
    index, source = index.flatten(), source.flatten()
    expect_shape(out, index.shape, source.shape, "there must be one index for each element")
    return _along(x.flatten(), 0, index, source, combine=combine, wraps=True).reshape(out.shape)
