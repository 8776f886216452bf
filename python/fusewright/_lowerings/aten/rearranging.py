"""Copies that rearrange elements: shuffles, diagonals, and the `_copy` variants of views."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fusewright._lowerings.aten.views import from_start
from fusewright._lowerings.registry import LOWERINGS, Item, Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Operand, Tensor, maximum, minimum, where
from fusewright._native import INDEXED, proves_le, size_max, size_min


def _reorder(x: Tensor, kept: int, split: Sequence[Size], order: Sequence[int]) -> Tensor:
    """Split all but the first `kept` axes, and permute the pieces."""
    return x.reshape([*x.shape[:kept], *split]).permute([*range(kept), *(kept + i for i in order)])


@lowers(aten.pixel_shuffle.default)
def pixel_shuffle(out: Result, x: Tensor, factor: int) -> Tensor:
    split = [out.shape[-3], factor, factor, *x.shape[-2:]]
    return _reorder(x, x.rank - 3, split, [0, 3, 1, 4, 2])


@lowers(aten.pixel_unshuffle.default)
def pixel_unshuffle(out: Result, x: Tensor, factor: int) -> Tensor:
    split = [x.shape[-3], out.shape[-2], factor, out.shape[-1], factor]
    return _reorder(x, x.rank - 3, split, [0, 2, 4, 1, 3])


@lowers(aten.channel_shuffle.default)
def channel_shuffle(out: Result, x: Tensor, groups: Size) -> Tensor:
    split = [groups, x.shape[1] // groups, *x.shape[2:]]
    return _reorder(x, 1, split, [1, 0, *range(2, x.rank)]).reshape(out.shape)


@lowers(aten.diagonal_scatter.default)
def diagonal_scatter(
    out: Result, base: Operand, values: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    base, length = out.promote(base), values.shape[-1]
    if length == 0:
        return base
    axes = base.axis(dim1), base.axis(dim2)
    row, column = (out.emitter.positions(base.shape, axis) for axis in axes)
    # By the outer axis, so that a vector along the inner one needs a single element.
    step = row - max(-offset, 0) if axes[0] < axes[1] else column - max(offset, 0)
    step = maximum(minimum(step, length - 1), 0)
    if not proves_le(1, length):  # even an empty diagonal must have an element to read
        values = values.pad(values.rank - 1, 0, size_max(1 - length, 0))
    others = [axis for axis in range(base.rank) if axis not in axes]
    spread = values.cast(out.dtype).gather([step], [*others, INDEXED])
    return where((column - row).eq(offset), spread, base)


@lowers(aten.diag_embed.default)
def diag_embed(out: Result, x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    return diagonal_scatter(out, 0, x, offset, dim1, dim2)


@lowers(aten.diagonal_backward.default)
def diagonal_backward(out: Result, gradient: Tensor, shape: object, *which: int) -> Tensor:
    return diagonal_scatter(out, 0, gradient, *which)


@lowers(aten.trace.default)
def trace(out: Result, x: Tensor) -> Tensor:
    step = out.emitter.iota(size_min(*x.shape))
    return x.cast(out.dtype).widen().gather([step, step], [INDEXED, INDEXED]).reduce("sum", [0])


@lowers(aten.narrow_copy.default)
def narrow_copy(out: Result, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    axis = x.axis(dim)
    return x.narrow(axis, from_start(start, x.shape[axis]), length)


def _like_view(view: object, *args: Any, **kwargs: Any) -> Tensor | Sequence[Item]:
    return LOWERINGS[view](*args, **kwargs)


for _view in (
    *(aten.alias.default, aten.detach.default, aten.diagonal.default, aten.expand.default),
    *(aten.permute.default, aten.select.int, aten.slice.Tensor, aten.split.Tensor),
    *(aten.split_with_sizes.default, aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims),
    *(aten.t.default, aten.transpose.int, aten.unbind.int, aten.unfold.default),
    aten.unsqueeze.default,
):
    _name, _overload = _view.__name__.split(".")
    lowers(getattr(getattr(aten, f"{_name}_copy"), _overload))(partial(_like_view, _view))
