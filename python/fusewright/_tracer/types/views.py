"""Views. `composites.py` turns the others into these."""

import sys
from typing import Any

import torch

from fusewright._lowerings.aten.views import from_start, slice_start
from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Shape, Size, product
from fusewright._native import equal, less_equal, size_max, size_min
from fusewright._tracer.layouts import TensorType, like, view_strides
from fusewright._tracer.types.registry import Call, types


def _without(sizes: Shape, *axes: int) -> Shape:
    return tuple(size for axis, size in enumerate(sizes) if axis not in axes)


def _with(sizes: Shape, axis: int, size: Size) -> Shape:
    return (*sizes[:axis], size, *sizes[axis + 1 :])


@types(aten.alias.default)
def alias(call: Call, x: TensorType) -> TensorType:
    return x


@types(aten._conj.default)
def conjugate(call: Call, x: TensorType) -> TensorType:
    return x._replace(is_conj=not x.is_conj)


@types(aten._neg_view.default)
def negative(call: Call, x: TensorType) -> TensorType:
    return x._replace(is_neg=not x.is_neg)


@types(aten.view.default)
def view(call: Call, x: TensorType, shape: Shape) -> TensorType:
    """The shape has no -1. If only some sizes allow the view, those are asked about."""
    symbols = call.symbols
    call.require_equal(product(x.shape), product(shape), f"cannot view {x} as {list(shape)}")
    strides = view_strides(x, shape, symbols.are_equal)
    if strides is None:
        strides = view_strides(x, shape, lambda a, b: symbols.choose(equal(a, b)))
    if strides is None:
        raise RuntimeError(f"the strides of {x} allow no view as {list(shape)}: use reshape")
    return x.viewed(shape, strides)


@types(aten.unsqueeze.default)
def unsqueeze(call: Call, x: TensorType, dim: int) -> TensorType:
    axis = x.axis(dim, 1)
    step = x.shape[axis] * x.strides[axis] if axis < x.rank else 1
    return x.viewed(
        (*x.shape[:axis], 1, *x.shape[axis:]), (*x.strides[:axis], step, *x.strides[axis:])
    )


@types(aten.squeeze.dims)
def squeeze(call: Call, x: TensorType, dims: Any) -> TensorType:
    axes = [axis for axis in map(x.axis, dims) if x.rank and call.symbols.is_one(x.shape[axis])]
    return x.viewed(_without(x.shape, *axes), _without(x.strides, *axes))


@types(aten.permute.default)
def permute(call: Call, x: TensorType, dims: Any) -> TensorType:
    axes = [*map(x.axis, dims)]
    call.require(sorted(axes) == [*range(x.rank)], f"{list(dims)} does not permute {x}")
    return x.viewed([x.shape[axis] for axis in axes], [x.strides[axis] for axis in axes])


@types(aten.expand.default)
def expand(call: Call, x: TensorType, shape: Shape, *, implicit: bool = False) -> TensorType:
    added = len(shape) - x.rank
    call.require(added >= 0, f"cannot expand {x} to {list(shape)}")
    shape = (
        *shape[:added],
        *(a if b == -1 else b for a, b in zip(x.shape, shape[added:], strict=True)),
    )
    call.require_broadcasts_to(x.shape, call.require_sizes(shape))
    axes = zip(x.shape, shape[added:], x.strides, strict=True)
    strides = [step if call.symbols.are_equal(have, want) else 0 for have, want, step in axes]
    return x.viewed(shape, [0] * added + strides)


@types(aten.select.int)
def select(call: Call, x: TensorType, dim: int, index: Size) -> TensorType:
    call.require(x.rank > 0, "a tensor of rank 0 has no axis to select from")
    axis = x.axis(dim)
    size = x.shape[axis]
    if not call.symbols.require(less_equal(-size, index) & less_equal(index + 1, size)):
        raise IndexError(f"index {index} is out of range for axis {axis} of {x}")
    shift = from_start(index, size) * x.strides[axis]
    return x.viewed(_without(x.shape, axis), _without(x.strides, axis), shift)


@types(aten.slice.Tensor)
def slice_(
    call: Call,
    x: TensorType,
    dim: int = 0,
    start: Size | None = None,
    end: Size | None = None,
    step: Size = 1,
) -> TensorType:
    call.require(x.rank > 0, "a tensor of rank 0 has no axis to slice")
    call.require(less_equal(1, step), "a slice's step must be positive")
    axis, simplify = x.axis(dim), call.symbols.simplify
    size = x.shape[axis]
    first = simplify(slice_start(start, size))
    last = size if end in (None, sys.maxsize) else simplify(slice_start(end, size))
    # Unclamped, the start gives the same length, but `x[1:]` then gets the formula of `x[:-1]`.
    is_forward = start is not None and call.symbols.proves(less_equal(0, start))
    span = size_max(last - (start if is_forward and start is not None else first), 0)
    if start is not None and last == size and call.symbols.proves(less_equal(start, -1)):
        span = size_min(size, -start)
    shape, strides = _with(x.shape, axis, -(-span // step)), x.strides
    return x.viewed(shape, _with(strides, axis, strides[axis] * step), first * strides[axis])


@types(aten.diagonal.default)
def diagonal(
    call: Call, x: TensorType, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> TensorType:
    a, b = x.axis(dim1), x.axis(dim2)
    call.require(a != b, "a diagonal needs two different axes")
    rows, columns = max(-offset, 0), max(offset, 0)
    length = size_max(size_min(x.shape[a] - rows, x.shape[b] - columns), 0)
    return x.viewed(
        (*_without(x.shape, a, b), length),
        (*_without(x.strides, a, b), x.strides[a] + x.strides[b]),
        rows * x.strides[a] + columns * x.strides[b],
    )


@types(aten.unfold.default)
def unfold(call: Call, x: TensorType, dim: int, size: int, step: int) -> TensorType:
    axis, shape, strides = x.axis(dim), x.shape or (1,), x.strides or (1,)
    call.require(size >= 0 and step > 0, "expected a size from 0 up, and a step from 1 up")
    call.require(less_equal(size, shape[axis]), f"a window of {size} does not fit in {x}")
    outer = _with(shape, axis, (shape[axis] - size) // step + 1)[: x.rank]
    steps = _with(strides, axis, strides[axis] * step)[: x.rank]
    return x.viewed((*outer, size), (*steps, strides[axis]))


@types(aten.as_strided.default)
def as_strided(
    call: Call, x: TensorType, shape: Shape, strides: Shape, offset: Size | None = None
) -> TensorType:
    call.require(len(shape) == len(strides), "expected a stride for each axis")
    call.require_sizes((*shape, *strides, 0 if offset is None else offset))
    return x.viewed(shape, strides, 0 if offset is None else offset - x.offset)


@types(aten.view.dtype)
def reinterpret(call: Call, x: TensorType, dtype: torch.dtype) -> TensorType:
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return x._replace(dtype=dtype)
    call.require(x.rank > 0 and x.strides[-1] == 1, "the last axis must have a stride of 1")
    scaled = [size * old for size in (x.shape[-1], x.offset, *x.strides[:-1])]
    for size in scaled:
        call.require(equal(size % new, 0), f"{x} does not divide into elements of {dtype}")
    last, offset, *strides = (size // new for size in scaled)
    return x._replace(
        dtype=dtype, shape=(*x.shape[:-1], last), strides=(*strides, 1), offset=offset
    )


@types(aten.view_as_real.default)
def as_real(call: Call, x: TensorType) -> TensorType:
    call.require(x.dtype.is_complex and not x.is_conj, "expected a complex tensor, not conjugated")
    strides = (*(2 * step for step in x.strides), 1)
    return x.viewed((*x.shape, 2), strides, x.offset)._replace(dtype=x.dtype.to_real())


@types(aten.view_as_complex.default)
def as_complex(call: Call, x: TensorType) -> TensorType:
    message = f"{x} is no tensor of adjacent pairs"
    call.require(x.rank > 0 and x.dtype in (torch.float32, torch.float64), message)
    call.require_equal(x.shape[-1], 2, message)
    call.require_equal(x.strides[-1], 1, message)
    for size, step in zip((*x.shape[:-1], 0), (*x.strides[:-1], x.offset), strict=True):
        call.require(size == 1 or equal(step % 2, 0), message)
    strides = tuple(step // 2 for step in x.strides[:-1])
    return x._replace(
        dtype=x.dtype.to_complex(), shape=x.shape[:-1], strides=strides, offset=x.offset // 2
    )


def _scatter_into(shown: Any) -> Any:
    def rule(call: Call, x: TensorType, source: TensorType, *where: Any) -> TensorType:
        part = shown(call, x, *where)
        call.require(part.rank == source.rank, f"{source} does not fill {part}")
        for sizes in zip(part.shape, source.shape, strict=True):
            call.require_equal(*sizes, f"{source} does not fill {part}")
        return like(call.symbols, x)

    return rule


types(aten.diagonal_scatter.default)(_scatter_into(diagonal))
types(aten.select_scatter.default)(_scatter_into(select))
types(aten.slice_scatter.default)(_scatter_into(slice_))
