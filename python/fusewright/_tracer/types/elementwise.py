"""Ops whose results have their operands' shape, or a longer one along some axis."""

import functools
from typing import Any

import torch

from fusewright._lowerings.registry import aten
from fusewright._tracer.layouts import (
    TensorType,
    dense,
    like,
    memory_order,
    order_of,
    simplified,
    suggested_format,
)
from fusewright._tracer.types.registry import POINTWISE, Call, types


@types(
    POINTWISE,
    aten._prelu_kernel.default,
    aten.complex.default,
    aten.floor_divide.default,
    aten.floor_divide.Scalar,
    aten.hardswish.default,
    aten.polar.default,
    aten.rsub.Tensor,
)
def pointwise(call: Call, *args: Any, **kwargs: Any) -> Any:
    shape = call.broadcast([x.shape for x in call.tensors()])
    operands = [
        simplified(x, call.symbols.simplify) for x in call.tensors()
    ]  # some sizes are now 1
    order = memory_order(call.symbols, shape, operands)
    if 0 not in shape:
        return call.new(shape, order)
    # Eager lets an empty tensor of integers be divided by 0.
    found = [dense(dtype, shape, call.device, order) for dtype in call.dtypes(0)]
    return found if len(found) > 1 else found[0]


@types(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(call: Call, x: TensorType, mask: TensorType, value: object) -> Any:
    return call.new(call.broadcast([x.shape, mask.shape]))


@types(
    aten._log_softmax.default,
    aten._safe_softmax.default,
    aten._softmax.default,
    aten.cumprod.default,
    aten.cumsum.default,
    aten.tril.default,
    aten.triu.default,
)
def same_shape(call: Call, x: TensorType, *args: Any, **kwargs: Any) -> Any:
    return call.new(x.shape)


@types(aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)
def index_fill(call: Call, x: TensorType, dim: int, index: TensorType, value: object) -> Any:
    call.require(index.rank <= 1 and index.dtype == torch.int64, f"cannot index with {index}")
    call.require(getattr(value, "rank", 0) == 0, "the value must have rank 0")
    x.axis(dim)
    return like(call.symbols, x)


@types(aten.flip.default, aten.sort.default, aten.sort.stable)
def same_layout(call: Call, x: TensorType, *args: Any, **kwargs: Any) -> Any:
    return call.new(x.shape, memory_order(call.symbols, x.shape, [x]))


@types(
    aten._to_copy.default,
    aten.clone.default,
    aten.empty_like.default,
    aten.full_like.default,
    aten.lift_fresh_copy.default,
    aten.ones_like.default,
    aten.rand_like.default,
    aten.randn_like.default,
    aten.zeros_like.default,
)
def copy_or_fill(
    call: Call,
    x: TensorType,
    *fill: object,
    dtype: torch.dtype | None = None,
    layout: torch.layout | None = None,
    memory_format: torch.memory_format | None = None,
    **placement: object,
) -> TensorType | None:
    if layout not in (None, torch.strided):
        return None
    return like(call.symbols, x, memory_format, dtype)._replace(device=call.device)


@types(
    aten.bernoulli.p,
    aten.exponential.default,
    aten.fill.Scalar,
    aten.fill.Tensor,
    aten.normal_functional.default,
    aten.uniform.default,
    aten.zero.default,
)
def new_contents(call: Call, x: TensorType, *args: Any, **kwargs: Any) -> TensorType:
    return like(call.symbols, x)


@types(aten.copy.default)
def copy(call: Call, x: TensorType, source: Any, non_blocking: bool = False) -> TensorType:
    call.require_broadcasts_to(getattr(source, "shape", ()), x.shape)
    return like(call.symbols, x)


@types(
    aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default,
    aten.fake_quantize_per_channel_affine_cachemask.default,
    aten.fake_quantize_per_tensor_affine_cachemask.default,
    aten.native_dropout.default,
)
def with_a_mask(call: Call, x: TensorType, *how: object) -> list[TensorType]:
    return [like(call.symbols, x), like(call.symbols, x, dtype=torch.bool)]


@types(aten.constant_pad_nd.default)
def pad(call: Call, x: TensorType, widths: Any, value: object = 0) -> TensorType:
    call.require(len(widths) % 2 == 0 and len(widths) <= 2 * x.rank, "wrong number of widths")
    shape = list(x.shape)
    for axis, before, after in zip(range(x.rank)[::-1], widths[::2], widths[1::2], strict=False):
        shape[axis] += before + after
    if all(isinstance(width, int) and width <= 0 for width in widths):  # eager clones a slice
        return like(call.symbols, x.viewed(call.require_sizes(shape), x.strides))
    order = order_of(suggested_format(call.symbols, x), x.rank)
    return dense(x.dtype, call.require_sizes(shape), x.device, order)


@types(aten.cat.default)
def cat(call: Call, tensors: Any, dim: int = 0) -> TensorType:
    # PyTorch skips an empty tensor of rank 1 among those of any rank.
    has_others = any(x.rank > 1 for x in tensors)
    skipped = [x for x in tensors if has_others and x.rank == 1]
    for x in skipped:
        call.require_equal(x.shape[0], 0, "the tensors have different ranks")
    pieces = [x for x in tensors if x not in skipped]
    axis = pieces[0].axis(dim)
    shape = _common_shape(call, pieces, axis)
    shape[axis] = sum(x.shape[axis] for x in pieces)
    formats = {suggested_format(call.symbols, x) for x in tensors}
    order = order_of(formats.pop(), len(shape)) if len(formats) == 1 else ()
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in tensors))
    return dense(dtype, shape, call.device, order)


def _common_shape(call: Call, pieces: list[TensorType], free_axis: int) -> list[Any]:
    shape = list(pieces[0].shape)
    for x in pieces:
        message = f"cannot join {pieces[0]} and {x}"
        call.require(x.rank == len(shape) > 0, message)
        for axis in (axis for axis in range(x.rank) if axis != free_axis):
            shape[axis] = call.require_equal(shape[axis], x.shape[axis], message)
    return shape
