"""Scatter-reductions: ops that accumulate at computed indices."""

import math
from collections.abc import Callable
from typing import TypeAlias

import torch

from fusewright._lowerings.aten.arithmetic import floor_divide
from fusewright._lowerings.aten.scattering import scatter, whole_slices
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.tensor import Operand, Tensor, where

# Maps a table, the updates and the reduction to the new table.
Write: TypeAlias = Callable[[Tensor, Operand, str | None], Tensor]

COMBINE = {
    "sum": "sum",
    "add": "sum",
    "mean": "sum",
    "prod": "prod",
    "multiply": "prod",
    "amax": "reduce_max",
    "max": "reduce_max",
    "amin": "reduce_min",
    "min": "reduce_min",
}


def identity(combine: str, dtype: torch.dtype) -> float:
    if combine in ("sum", "prod"):
        return int(combine == "prod")
    if dtype.is_floating_point:
        lowest, highest = -math.inf, math.inf
    else:
        lowest, highest = (0, 1) if dtype == torch.bool else _integer_range(dtype)
    return lowest if combine == "reduce_max" else highest


def _integer_range(dtype: torch.dtype) -> tuple[int, int]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def _reduce_into(
    out: Result, write: Write, x: Tensor, source: Tensor, kind: str, include_self: bool
) -> Tensor:
    expect(out, kind in COMBINE, f"there is no reduction {kind!r}")
    expect(out, kind != "mean" or x.dtype != torch.bool, "bools have no mean")
    x, combine = x.widen(), COMBINE[kind]
    start = x if include_self else write(x, identity(combine, x.dtype), None)
    result = write(start, source, combine)
    if kind != "mean":
        return result
    counts = write(out.emitter.full(x.shape, int(include_self), x.dtype), 1, "sum")
    counts = where(counts.eq(0), 1, counts)
    return result / counts if x.dtype.is_floating_point else floor_divide(result, counts)


@lowers(aten.scatter_reduce.two)
def scatter_reduce(
    out: Result,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    kind: str,
    *,
    include_self: bool = True,
) -> Tensor:
    def write(table: Tensor, updates: Operand, combine: str | None) -> Tensor:
        return scatter(combine, out, table, dim, index, updates)

    return _reduce_into(out, write, x, source, kind, include_self)


@lowers(aten.scatter.reduce, aten.scatter.value_reduce)
def scatter_with_reduce(
    out: Result, x: Tensor, dim: int, index: Tensor, source: Operand, *, reduce: str
) -> Tensor:
    return scatter(COMBINE[reduce], out, x, dim, index, source)


@lowers(aten.index_reduce.default)
def index_reduce(
    out: Result,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    kind: str,
    *,
    include_self: bool = True,
) -> Tensor:
    def write(table: Tensor, updates: Operand, combine: str | None) -> Tensor:
        return whole_slices(table, dim, index, updates, combine=combine)

    expect(out, kind in ("prod", "mean", "amax", "amin"), f"there is no reduction {kind!r}")
    expect(out, source.dtype == x.dtype, "the source must have the input's dtype")
    return _reduce_into(out, write, x, source, kind, include_self)
