"""Quantizing and dequantizing in one op, in eager's steps and precision, so that ties agree."""

import torch

from fusewright._lowerings.expectations import expect, expect_shape, only_element
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.tensor import Operand, Tensor, apply, minimum, where
from fusewright._torch.dtypes import compute_type

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)

# Up to here, float32 holds every whole number.
_LARGEST_EXACT = 2**24

_ONLY_FLOATS = "only floats can be fake-quantized"
_ZERO_POINT_RANGE = "`zero_point` must be between `quant_min` and `quant_max`"


def _clip_codes(out: Result, codes: Tensor, low: int, high: int) -> tuple[Tensor, Tensor]:
    """The clipped codes, with NaN as the lowest code, and the mask of those that were in range."""
    expect(out, low <= high, "`quant_min` should be less than or equal to `quant_max`")
    mask = (codes >= low) & (codes <= high)
    if max(-low, high) > _LARGEST_EXACT:
        codes = codes.cast(torch.float64)
    return where(codes > low, minimum(codes, high), low), mask


def _round_scaled(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    x = x.widen()
    return apply("round", x * (1 / scale).cast(x.dtype)) + zero.cast(x.dtype)


def _fake_quantize(
    out: Result, x: Tensor, scale: Operand, zero: Tensor, low: int, high: int
) -> tuple[Tensor, Tensor]:
    """The result has the precision of float32, even in float64."""
    expect(out, x.dtype in _FLOATS, _ONLY_FLOATS)
    scale = out.emitter.tensor(scale, torch.float32)
    codes, mask = _clip_codes(out, _round_scaled(x, scale, zero), low, high)
    return (codes - zero.cast(codes.dtype)).cast(torch.float32) * scale, mask


@lowers(aten.fake_quantize_per_tensor_affine_cachemask.default)
def fake_quantize_per_tensor(
    out: Result, x: Tensor, scale: Operand, zero: int, low: int, high: int
) -> tuple[Tensor, Tensor]:
    expect(out, low <= zero <= high, _ZERO_POINT_RANGE)
    return _fake_quantize(out, x, scale, out.emitter.tensor(zero, torch.int64), low, high)


@lowers(aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default)
def fake_quantize_per_tensor_if_enabled(
    out: Result, x: Tensor, scale: Tensor, zero: Tensor, enabled: Tensor, low: int, high: int
) -> tuple[Tensor, Tensor]:
    scale, zero, enabled = (only_element(out, t) for t in (scale, zero, enabled))
    y, mask = _fake_quantize(out, x, scale, zero.cast(torch.int32), low, high)
    disabled = enabled.cast(torch.int32).eq(0)
    return where(disabled, x, y.cast(x.dtype)), mask | disabled


@lowers(aten.fake_quantize_per_channel_affine_cachemask.default)
def fake_quantize_per_channel(
    out: Result, x: Tensor, scale: Tensor, zero: Tensor, axis: int, low: int, high: int
) -> tuple[Tensor, Tensor]:
    expect(out, x.dtype in _FLOATS, _ONLY_FLOATS)
    expect(out, 0 <= axis < x.rank, "`axis` must be between 0 and the input's last dimension")
    expect(out, scale.dtype == torch.float32, "the scales must be float32")
    known = zero.dtype in (torch.int32, torch.float32, torch.float16)
    expect(out, known, "the zero points must be int32, float32 or float16")
    channels = x.shape[axis]
    for parameter in (scale, zero):
        expect_shape(
            out, parameter.shape, [channels], "each channel needs a scale and a zero point"
        )
    scale, zero = (t.reshape([channels]).along(axis, x.rank) for t in (scale, zero))

    if zero.dtype == torch.int32:
        expect(out, (zero >= low) & (zero <= high), _ZERO_POINT_RANGE)
        codes, mask = _clip_codes(out, _round_scaled(x, scale, zero), low, high)
    else:
        # A float zero point is added before rounding. Eager's kernel for a float32 one has a fused
        # multiply-add, for which float64 stands in. Adding 0 clears the sign of a zero code.
        wide = torch.float64 if zero.dtype == torch.float32 else compute_type(x.dtype)
        shifted = x.cast(wide) * (1 / scale).cast(wide) + zero.cast(wide)
        codes, mask = _clip_codes(out, apply("round", shifted.cast(torch.float32)) + 0, low, high)
        codes = codes.cast(torch.float64)
    return (codes - zero.cast(codes.dtype)) * scale.cast(codes.dtype), mask
