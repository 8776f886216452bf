"""Ops that piece a tensor together: concatenation, padding and writing into a slice."""

from collections.abc import Sequence

from fusewright._lowerings.aten.views import from_start, slice_start
from fusewright._lowerings.expectations import expect_in_range
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Operand, Tensor, apply, concat, where
from fusewright._native import size_min


@lowers(aten.cat.default)
def cat(out: Result, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # PyTorch allows an empty 1-D tensor among tensors of any rank.
    pieces = [x.cast(out.dtype) for x in tensors if x.rank == len(out.shape)]
    return concat(pieces, pieces[0].axis(dim))


@lowers(aten.stack.default)
def stack(out: Result, tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    axis = dim % len(out.shape)
    return cat(out, [x.unsqueeze(axis) for x in tensors], axis)


@lowers(aten.constant_pad_nd.default)
def constant_pad(out: Result, x: Tensor, widths: Sequence[Size], value: Operand = 0) -> Tensor:
    expect_in_range(out, value, out.dtype)
    for axis, before, after in zip(
        reversed(range(x.rank)), widths[::2], widths[1::2], strict=False
    ):
        x = x.pad(axis, before, after, value)
    return x


def _overwrite(base: Tensor, patch: Tensor, axis: int, start: Size) -> Tensor:
    end = start + patch.shape[axis]
    before, after = base.narrow(axis, 0, start), base.narrow(axis, end, base.shape[axis] - end)
    return concat([before, patch.cast(base.dtype), after], axis)


@lowers(aten.select_scatter.default)
def select_scatter(out: Result, base: Tensor, patch: Tensor, dim: int, index: Size) -> Tensor:
    axis = base.axis(dim)
    return _overwrite(base, patch.unsqueeze(axis), axis, from_start(index, base.shape[axis]))


@lowers(aten.slice_scatter.default)
def slice_scatter(
    out: Result,
    base: Tensor,
    patch: Tensor,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> Tensor:
    axis = base.axis(dim)
    first = slice_start(start, base.shape[axis])
    if step != 1:
        # Repeat each element `step` times, and select the base at all but the first repeat.
        spread = patch.cast(base.dtype).unsqueeze(axis + 1)
        spread = spread.broadcast_to(spread.resized(axis + 1, step))
        spread = spread.reshape(patch.resized(axis, patch.shape[axis] * step))
        length = size_min(spread.shape[axis], base.shape[axis] - first)
        spread = spread.narrow(axis, 0, length)
        on_step = apply("rem", out.emitter.positions(spread.shape, axis), step).eq(0)
        patch = where(on_step, spread, base.narrow(axis, first, length))
    return _overwrite(base, patch, axis, first)
