"""Matmuls, attention, convolution, pooling and the norms."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Shape, Size
from fusewright._native import indicator, less_equal
from fusewright._torch.dtypes import compute_type
from fusewright._tracer.layouts import TensorType, dense, memory_order, order_of, suggested_format
from fusewright._tracer.types.registry import Call, types


@types(aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)
def matmul(call: Call, *operands: TensorType, **factors: object) -> TensorType:
    *addend, a, b = operands
    (dtype,) = call.dtypes()
    message = f"cannot multiply {list(a.shape)} X {list(b.shape)}"
    batch = [call.require_equal(m, n, message) for m, n in zip(a.shape[:-2], b.shape, strict=False)]
    call.require_equal(a.shape[-1], b.shape[-2], message)
    shape = (*batch, a.shape[-2], b.shape[-1])
    for x in addend:
        call.require_broadcasts_to(x.shape, shape)
    return dense(dtype, shape, call.device)


@types(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    call: Call, q: TensorType, k: TensorType, *others: Any, **how: Any
) -> list[TensorType]:
    if mask := how.get("attn_mask"):
        call.require_broadcasts_to(mask.shape, (*q.shape[:3], k.shape[2]))
    return [
        dense(q.dtype, q.shape, q.device, memory_order(call.symbols, q.shape, [q])),
        dense(compute_type(q.dtype), q.shape[:3], q.device, (0, 2, 1)),
    ]


def _image_order(call: Call, *operands: TensorType) -> Sequence[int]:
    formats = {suggested_format(call.symbols, x) for x in operands} - {torch.contiguous_format}
    return order_of(formats.pop(), operands[0].rank) if formats else ()


def _each(values: Sequence[Size], count: int) -> Sequence[Size]:
    return [*values] * count if len(values) == 1 else values


@types(aten.convolution.default)
def convolution(
    call: Call, x: TensorType, weight: TensorType, bias: TensorType | None, *how: Any
) -> TensorType | None:
    *lists, transposed, extra, groups = how
    if x.rank != weight.rank or any(x.dtype != each.dtype for each in call.tensors()):
        return None
    if call.symbols.agree(x.shape[1], 0):  # then eager's result has no channels either
        return None
    message = f"cannot convolve {x} with {weight}"
    call.require(less_equal(1, x.shape[1]), message)
    own, other = weight.shape[0], weight.shape[1] * groups
    call.require_equal(x.shape[1], own if transposed else other, message)
    shape = [x.shape[0], other if transposed else own]
    if bias is not None:
        call.require_equal(bias.shape[0], shape[1], message)
    settings = (_each(values, x.rank - 2) for values in (*lists, extra))
    for size, taps, step, pad, gap, more in zip(
        x.shape[2:], weight.shape[2:], *settings, strict=True
    ):
        span = gap * (taps - 1) + 1
        if transposed:
            shape.append((size - 1) * step - 2 * pad + span + more)
        else:
            shape.append((size + 2 * pad - span) // step + 1)
        call.require(less_equal(1, shape[-1]) & less_equal(1, size), message)
    if x.rank != 3:
        return dense(x.dtype, shape, x.device, _image_order(call, x, weight))
    # Eager makes the input contiguous, and convolves images of one row.
    (*outer, taps), (*steps, step) = weight.shape, weight.strides
    is_channels_last = _image_order(
        call, weight.viewed((*outer, 1, taps), (*steps, taps * step, step))
    )
    return dense(x.dtype, shape, x.device, (0, 2, 1) if is_channels_last else ())


def _pooled(call: Call, x: TensorType, given: dict[str, Any]) -> Shape:
    taps = given["kernel_size"]
    lists = (
        taps,
        given.get("stride") or taps,
        given.get("padding", (0,)),
        given.get("dilation", (1,)),
    )
    call.require(x.rank in (3, 4), f"cannot pool {x}")
    shape = list(x.shape[:-2])
    for size, taps, step, pad, gap in zip(x.shape[-2:], *(_each(n, 2) for n in lists), strict=True):
        call.require(step > 0 and 0 <= 2 * pad <= gap * (taps - 1) + 1, "wrong stride or padding")
        rounding = step - 1 if given.get("ceil_mode") else 0
        count = (size + 2 * pad - gap * (taps - 1) - 1 + rounding) // step + 1
        if rounding:  # the last window must start inside the input
            count -= indicator(less_equal(size + pad, (count - 1) * step))
        call.require(less_equal(1, count) & less_equal(1, size), f"{x} is too small to pool")
        shape.append(count)
    return tuple(shape)


@types(aten.max_pool2d_with_indices.default, aten.avg_pool2d.default)
def pool(call: Call, x: TensorType, *args: Any) -> Any:
    given = call.named()
    tiny = {name: (1,) for name in ("kernel_size", "stride", "dilation") if name in given}
    return call.new(_pooled(call, x, given), _image_order(call, x), padding=(0,), **tiny)


def _require_parameters(call: Call, x: TensorType, shape: Shape, *parameters: Any) -> torch.dtype:
    """Returns the statistics' dtype: that of the parameters, which may be wider than the input."""
    given = [each for each in parameters if each is not None]
    dtypes = {each.dtype for each in given} or {x.dtype}
    is_right = len(dtypes) == 1 and dtypes <= {x.dtype, compute_type(x.dtype)}
    call.require(is_right and x.dtype.is_floating_point, f"wrong dtypes for a norm of {x}")
    for each in given:
        call.require(each.rank == len(shape), f"{each} does not fit {x}")
        for sizes in zip(each.shape, shape, strict=True):
            call.require_equal(*sizes, f"{each} does not fit {x}")
    found: torch.dtype = dtypes.pop()
    return found


@types(aten.native_layer_norm.default)
def layer_norm(call: Call, x: TensorType, shape: Shape, *others: Any) -> list[TensorType]:
    call.require(0 < len(shape) <= x.rank, f"cannot normalize {x} over {list(shape)}")
    for sizes in zip(x.shape[::-1], shape[::-1], strict=False):
        call.require_equal(*sizes, f"cannot normalize {x} over {list(shape)}")
    dtype = _require_parameters(call, x, shape, *others[:2])
    statistic = dense(dtype, x.shape[: -len(shape)] + (1,) * len(shape), x.device)
    return [dense(x.dtype, x.shape, x.device), statistic, statistic]


@types(aten.native_group_norm.default)
def group_norm(call: Call, x: TensorType, *others: Any) -> list[TensorType]:
    weight, bias, batch, channels, _, groups, _ = others
    call.require_equal(channels % groups, 0, f"{x} does not divide into {groups} groups")
    statistic = dense(
        _require_parameters(call, x, (channels,), weight, bias), (batch, groups), x.device
    )
    return [dense(x.dtype, x.shape, x.device, _image_order(call, x)), statistic, statistic]


@types(
    aten._native_batch_norm_legit.no_stats,
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit_no_training.default,
)
def batch_norm(call: Call, x: TensorType, *others: Any) -> list[TensorType]:
    parameters = call.tensors()[1:]
    dtype = _require_parameters(call, x, x.shape[1:2], *parameters)
    saved = dense(dtype, x.shape[1:2] if call.named().get("training") else (0,), x.device)
    updates = call.op is aten._native_batch_norm_legit_functional.default
    running = [dense(each.dtype, each.shape, x.device) for each in parameters[-2:] if updates]
    return [dense(x.dtype, x.shape, x.device, _image_order(call, x)), saved, saved, *running]
