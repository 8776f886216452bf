"""Factory ops, copies and casts.

A result's device and layout are in its traced type, so those arguments are ignored.
"""

from typing import Any

import torch

from fusewright._lowerings.expectations import expect, expect_in_range
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Operand, Tensor, apply, where
from fusewright._native import size_max
from fusewright._torch.dtypes import require_in_range
from fusewright._torch.ops import hifloat8


@lowers(
    aten._efficientzerotensor.default,
    aten.empty.memory_format,
    aten.empty_like.default,
    aten.empty_permuted.default,
    aten.new_empty.default,
    aten.new_zeros.default,
    aten.zero.default,
    aten.zeros.default,
    aten.zeros_like.default,
)
def zeros(out: Result, *model: object, **placement: object) -> Tensor:
    return out.promote(0)


@lowers(aten.empty_strided.default, aten.new_empty_strided.default)
def zeros_with_strides(out: Result, *model: object, **placement: object) -> Tensor:
    axes = zip(out.shape, out.emitter.sizes.shape(out.traced[0].stride()), strict=True)
    is_expanded = 0 not in out.shape and any(step == 0 and size != 1 for size, step in axes)
    expect(out, not is_expanded, "a kernel gives each element a place of its own")
    return zeros(out)


@lowers(aten.new_ones.default, aten.ones.default, aten.ones_like.default)
def ones(out: Result, *model: object, **placement: object) -> Tensor:
    return out.promote(1)


@lowers(aten.fill.Scalar, aten.fill.Tensor, aten.full.default, aten.full_like.default)
def full(out: Result, model: object, value: Operand, **placement: object) -> Tensor:
    if out.dtype.itemsize == 2 and out.dtype.is_floating_point and product(out.shape) == 1:
        require_in_range(value, out.dtype)  # eager lets a single 16-bit float overflow
    else:
        expect_in_range(out, value, out.dtype)
    return out.promote(value)


@lowers(aten.new_full.default)
def new_full(out: Result, x: Tensor, shape: object, value: Operand, **placement: object) -> Tensor:
    return full(out, shape, value)


@lowers(aten.scalar_tensor.default)
def scalar_tensor(out: Result, value: Operand, **placement: object) -> Tensor:
    if not out.dtype.is_floating_point:
        expect_in_range(out, value, out.dtype)
    return out.promote(value)


@lowers(aten.arange.start, aten.arange.start_step)
def arange(
    out: Result, start: Operand, end: Operand, step: Operand = 1, **placement: object
) -> Tensor:
    exact = torch.float64 if out.dtype.is_floating_point else torch.int64
    return out.emitter.iota(out.shape[0]).cast(exact) * step + start


@lowers(aten.arange.default)
def arange_from_zero(out: Result, end: Operand, **placement: object) -> Tensor:
    return out.emitter.iota(out.shape[0])


def _overloads(op: Any) -> list[object]:
    return [op.default, op.Tensor_Tensor, op.Tensor_Scalar, op.Scalar_Tensor]


@lowers(*_overloads(aten.linspace))
def linspace(out: Result, start: Operand, end: Operand, steps: Size, **placement: object) -> Tensor:
    """Step from the nearer end, so that both ends are exact."""
    expect(out, out.dtype.is_floating_point, "the last bit of a step could change an integer")
    for bound in (start, end):
        require_in_range(bound, out.dtype)
    first, last = (out.emitter.tensor(x, out.dtype).cast(torch.float64) for x in (start, end))
    count, i = out.shape[0], out.emitter.iota(out.shape[0])
    step = (last - first) / size_max(count - 1, 1)
    ahead, behind = i.cast(step.dtype), (count - 1 - i).cast(step.dtype)
    return where(i < size_max(count // 2, 1), first + step * ahead, last - step * behind)


@lowers(*_overloads(aten.logspace))
def logspace(
    out: Result, start: Operand, end: Operand, steps: Size, base: Operand = 10, **placement: object
) -> Tensor:
    return apply("pow", base, linspace(out, start, end, steps))


@lowers(aten.clone.default, aten.lift_fresh_copy.default)
def clone(out: Result, x: Tensor, **placement: object) -> Tensor:
    return x.copy("clone")


@lowers(aten._to_copy.default, torch.ops.prims.convert_element_type.default)
def convert(out: Result, x: Tensor, *dtype: object, **placement: object) -> Tensor:
    return x.copy("to_copy") if x.dtype == out.dtype else out.promote(x)


@lowers(aten.copy.default)
def copy(out: Result, destination: Tensor, source: Operand, non_blocking: bool = False) -> Tensor:
    return out.promote(source)


@lowers(hifloat8.ENCODE)
def to_hifloat8(out: Result, x: Tensor) -> Tensor:
    return x.derived(x.builder.bitcast(x.builder.cast(x.value, "hif8"), "u8"), torch.uint8)


@lowers(hifloat8.DECODE)
def from_hifloat8(out: Result, codes: Tensor) -> Tensor:
    values = codes.builder.cast(codes.builder.bitcast(codes.value, "hif8"), "f32")
    return codes.derived(values, torch.float32)
