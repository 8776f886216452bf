"""Views, and the copies that only rearrange elements.

A no-op view is imported all the same, so that a named rule removes it and the report counts it.
"""

import sys
from collections.abc import Sequence

import torch

from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, concat
from fusewright._native import Expr, equal, proves_le, size_max, size_min
from fusewright._torch.declined import Declined


@lowers(
    aten._reshape_alias.default,
    aten._unsafe_view.default,
    aten.alias.default,
    aten.lift_fresh.default,
    aten.unsqueeze.default,
    aten.view.default,
    aten.view_copy.default,
)
def reshape(out: Result, x: Tensor, *how: object) -> Tensor:
    return x.derived(x.builder.reshape(x.value, out.shape))


@lowers(aten.detach.default)
def detach(out: Result, x: Tensor) -> Tensor:
    return x.copy("detach")


@lowers(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(out: Result, x: Tensor, dims: Sequence[int] | int | None = None) -> Tensor:
    named = range(x.rank) if dims is None else [dims] if isinstance(dims, int) else dims
    for size in (x.shape[x.axis(dim)] for dim in named if x.rank):
        is_open = not out.emitter.guarded or out.emitter.sizes.depends_on_data(size)
        if isinstance(size, Expr) and is_open:
            out.emitter.require(~equal(size, 1), "a size of 1 would change the rank of the result")
    return x.reshape(out.shape)


@lowers(aten.expand.default)
def expand(out: Result, x: Tensor, shape: object, *, implicit: bool = False) -> Tensor:
    if x.shape == out.shape:
        return x.derived(x.builder.broadcast(x.value, out.shape))
    return x.broadcast_to(out.shape)


@lowers(aten._neg_view.default)
def negative_view(out: Result, x: Tensor) -> Tensor:
    return -x


@lowers(aten.view.dtype)
def reinterpret(out: Result, x: Tensor, dtype: torch.dtype) -> Tensor:
    if dtype.itemsize != x.dtype.itemsize:
        raise Declined("there is no kernel for a view as a dtype of another width")
    return x if dtype == x.dtype else x.bitcast(dtype)


@lowers(aten.permute.default)
def permute(out: Result, x: Tensor, dims: Sequence[int]) -> Tensor:
    return x.permute([x.axis(dim) for dim in dims])


@lowers(aten.transpose.int, aten.t.default)
def transpose(out: Result, x: Tensor, dim0: int = 0, dim1: int = -1) -> Tensor:
    swap = {x.axis(dim0): x.axis(dim1), x.axis(dim1): x.axis(dim0)}
    return x.permute([swap.get(axis, axis) for axis in range(x.rank)])


def from_start(index: Size, size: Size) -> Size:
    """Wrap a negative index."""
    is_negative = 0 if proves_le(0, index) else size_min(1, size_max(0, -index))
    return index + is_negative * size


def slice_start(start: Size | None, size: Size) -> Size:
    return 0 if start is None else size_min(size_max(from_start(start, size), 0), size)


@lowers(aten.slice.Tensor)
def slice_(
    out: Result,
    x: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Tensor:
    axis = x.axis(dim)
    size, traced = x.shape[axis], out.traced[0].shape[axis]
    first = slice_start(start, size)
    if out.emitter.guarded and out.emitter.sizes.knows(traced):
        length = out.shape[axis]
    else:
        to_the_end = end is None or (isinstance(end, int) and end >= sys.maxsize)
        span = size_max((size if to_the_end else slice_start(end, size)) - first, 0)
        length = -(-span // step)
        if out.emitter.sizes.knows(traced):
            out.emitter.assume(equal(length, out.shape[axis]))
            length = out.shape[axis]
    if isinstance(step, int):
        return x.slice(axis, first, length, step)
    return x.take(axis, out.emitter.iota(length) * step + first)


@lowers(aten.select.int)
def select(out: Result, x: Tensor, dim: int, index: Size) -> Tensor:
    axis = x.axis(dim)
    if None in map(out.emitter.sizes.traced_value, (index, x.shape[axis])):
        # No guard covers an index or a size that depends on data.
        return x.take(axis, out.emitter.tensor(index, torch.int64), wraps=True, index_error=True)
    return x.narrow(axis, from_start(index, x.shape[axis]), 1)


@lowers(
    aten.split.Tensor,
    aten.split_with_sizes.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
)
def split(out: Result, x: Tensor, sizes: object, dim: int = 0) -> list[Tensor]:
    axis = x.axis(dim)
    start: Size = 0
    pieces = []
    for shape in out.shapes:
        pieces.append(x.narrow(axis, start, shape[axis]))
        start += shape[axis]
    return pieces


@lowers(aten.unbind.int)
def unbind(out: Result, x: Tensor, dim: int = 0) -> list[Tensor]:
    return [x.narrow(x.axis(dim), i, 1) for i in range(len(out.shapes))]


@lowers(aten.flip.default)
def flip(out: Result, x: Tensor, dims: Sequence[int]) -> Tensor:
    for axis in map(x.axis, dims if x.rank else ()):
        x = x.narrow(axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


@lowers(aten.roll.default)
def roll(out: Result, x: Tensor, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Tensor:
    if not dims:
        x, dims = x.flatten(), [0]
    for shift, axis in zip(shifts, map(x.axis, dims), strict=True):
        size = x.shape[axis]
        moved = shift % size_max(size, 1)
        x = concat([x.narrow(axis, size - moved, moved), x.narrow(axis, 0, size - moved)], axis)
    return x


@lowers(aten.repeat.default)
def repeat(out: Result, x: Tensor, repeats: Sequence[Size]) -> Tensor:
    sizes = (1,) * (len(repeats) - x.rank) + x.shape
    once = [n for size in sizes for n in (1, size)]
    return x.reshape(once).broadcast_to(
        [n for pair in zip(repeats, sizes, strict=True) for n in pair]
    )
