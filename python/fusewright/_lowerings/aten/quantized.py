"""The `quantized_decomposed` ops.

A value near a tie changes its code with the last bit of the arithmetic, so each lowering takes
eager's steps in eager's order and precision, and rounds its 16-bit intermediates.
"""

from collections.abc import Callable, Sequence

import torch

from fusewright._lowerings.expectations import expect, expect_shape, only_element
from fusewright._lowerings.registry import AnyLowering, Result, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Operand, Tensor, apply, maximum, minimum, where
from fusewright._native import less_equal
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import compute_type, require_in_range
from fusewright._torch.private import define_quantized_decomposed_ops

_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_CODES = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, *FP8)
_ARITHMETIC = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *_FLOATS)


def _clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


define_quantized_decomposed_ops()


def _lowers_decomposed(name: str, *overloads: str) -> Callable[[AnyLowering], AnyLowering]:
    packet = getattr(torch.ops.quantized_decomposed, name, None)
    return lowers(*(getattr(packet, x) for x in overloads or ["default"] if hasattr(packet, x)))


def promoted(op: str, a: Tensor, b: Tensor) -> Tensor:
    """One step of eager's arithmetic on two tensors of any dtypes."""
    stand_ins = [torch.empty((1,) * x.rank, dtype=x.dtype, device="meta") for x in (a, b)]
    try:
        dtype = torch.result_type(*stand_ins)
    except RuntimeError as error:
        raise Declined(str(error)) from error
    if dtype not in _ARITHMETIC:
        raise Declined(f"PyTorch has no arithmetic on {dtype}")
    is_factor = op == "mul" and not b.rank  # a scalar factor keeps float32 precision
    b = b.cast(compute_type(dtype) if is_factor else dtype)
    return apply(op, a.cast(dtype).widen(), b.widen()).cast(dtype)


def _inverse(scale: Tensor) -> Tensor:
    dtype = scale.dtype if scale.dtype in _FLOATS else torch.float32
    return (1 / scale.cast(dtype).widen()).cast(dtype)


def _expect_code_range(out: Result, low: Operand, high: Operand, dtype: torch.dtype) -> None:
    expect(out, dtype in _CODES, f"{dtype} is not a quantized dtype")
    limits = torch.finfo(dtype) if dtype in FP8 else torch.iinfo(dtype)
    if isinstance(low, int) and isinstance(high, int):
        fits: Tensor | bool = limits.min <= low and high <= limits.max
    else:
        low, high = (out.emitter.tensor(x, torch.float64) for x in (low, high))
        fits = (low >= limits.min) & (high <= limits.max)
    expect(out, fits, f"quant_min or quant_max is out of bounds for {dtype}")


def _item(out: Result, x: Operand) -> Operand:
    return only_element(out, x) if isinstance(x, Tensor) else x


@_lowers_decomposed("quantize_per_tensor", "default", "tensor", "tensor2")
def quantize_per_tensor(
    out: Result,
    x: Tensor,
    scale: Operand,
    zero: Operand,
    low: Operand,
    high: Operand,
    dtype: torch.dtype,
) -> Tensor:
    scale, zero, low, high = (_item(out, t) for t in (scale, zero, low, high))
    _expect_code_range(out, low, high, dtype)
    expect(out, scale.ne(0) if isinstance(scale, Tensor) else scale != 0, "the scale is zero")
    inverse = 1 / out.emitter.tensor(scale, torch.float64)
    inverse, zero, low, high = (
        out.emitter.tensor(t, torch.float32) for t in (inverse, zero, low, high)
    )
    return _clip(apply("round", x.widen() * inverse) + zero, low, high)


@_lowers_decomposed("dequantize_per_tensor", "default", "tensor", "tensor2")
def dequantize_per_tensor(
    out: Result,
    x: Tensor,
    scale: Operand,
    zero: Operand,
    low: Operand,
    high: Operand,
    dtype: torch.dtype,
    *,
    out_dtype: object = None,
) -> Tensor:
    expect(out, x.dtype == dtype and dtype in _CODES, "the input is not of the quantized dtype")
    expect(out, out.dtype in _FLOATS, f"the result cannot be {out.dtype}")
    steps = promoted("sub", x.cast(out.dtype), out.emitter.tensor(_item(out, zero), out.dtype))
    return promoted("mul", steps, out.emitter.tensor(_item(out, scale), compute_type(out.dtype)))


def _spread(out: Result, parameter: Tensor, x: Tensor) -> Tensor:
    """Check that a parameter broadcasts to `x`, and give it the same sizes where it has any."""
    reason = "the scales or the zero points do not match the input's shape"
    expect(out, parameter.rank <= x.rank, reason)
    sizes = zip(parameter.shape, x.shape[x.rank - parameter.rank :], strict=True)
    shape = [1 if have == 1 else want for have, want in sizes]
    expect_shape(out, parameter.shape, shape, reason)
    return parameter.reshape(shape)


def _per_channel(out: Result, parameter: Tensor, scale: Tensor, x: Tensor, axis: int) -> Tensor:
    expect(out, -x.rank <= axis < x.rank, "the axis is out of range")
    channels = scale.shape[:1]
    expect_shape(out, [product(parameter.shape)], channels, "each channel needs one parameter")
    return _spread(out, parameter.reshape(channels).along(x.axis(axis), x.rank), x)


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return promoted("mul", x if zero is None else promoted("sub", x, zero), scale)


@_lowers_decomposed("quantize_per_channel")
def quantize_per_channel(
    out: Result,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    axis: int,
    low: int,
    high: int,
    dtype: torch.dtype,
) -> Tensor:
    scale, zero = (_per_channel(out, t, scale, x, axis) for t in (scale, zero))
    steps = apply("round", promoted("mul", x.widen(), _inverse(scale)))
    return _clip(promoted("add", steps, zero), low, high)


@_lowers_decomposed("dequantize_per_channel")
def dequantize_per_channel(
    out: Result,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    axis: int,
    *_: object,
    out_dtype: object = None,
) -> Tensor:
    zero = None if zero is None else _per_channel(out, zero, scale, x, axis)
    return _dequantize(x, _per_channel(out, scale, scale, x, axis), zero)


def _shift_then_round(x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int) -> Tensor:
    shifted = promoted("add", promoted("mul", x, _inverse(scale)), zero)
    for bound in (low, high):
        require_in_range(bound, shifted.dtype)
    return _clip(apply("round", shifted), low, high)


@_lowers_decomposed("quantize_per_token")
def quantize_per_token(
    out: Result, x: Tensor, scale: Tensor, zero: Tensor, low: int, high: int, dtype: torch.dtype
) -> Tensor:
    tokens = product(x.shape[:-1])
    counts = [product(scale.shape), product(zero.shape)]
    expect_shape(out, counts, [tokens, tokens], "each token needs a scale and a zero point")
    return _shift_then_round(x, _spread(out, scale, x), _spread(out, zero, x), low, high)


@_lowers_decomposed("dequantize_per_token")
def dequantize_per_token(out: Result, x: Tensor, scale: Tensor, zero: Tensor, *_: object) -> Tensor:
    return _dequantize(x, _spread(out, scale, x), _spread(out, zero, x))


def _in_groups(out: Result, x: Tensor, scale: Tensor, group_size: Size) -> Tensor:
    """Reshape to [rows, groups, elements]. A row that is shorter than a group is one group."""
    rows, columns = x.shape
    traced = out.emitter.sizes.traced_value
    if scale.shape[-1:] == (1,) and (traced(columns) or 0) < (traced(group_size) or 0):
        group_size = columns
    return x.reshape([rows, columns // group_size, group_size])


def _per_group(out: Result, parameter: Tensor, groups: Tensor) -> Tensor:
    count = product(parameter.shape)
    shape = (1, 1, 1) if count == 1 else groups.resized(2, 1)
    expect_shape(out, [count], [product(shape)], "each group needs one parameter")
    return parameter.reshape(shape)


@_lowers_decomposed("quantize_per_channel_group")
def quantize_per_channel_group(
    out: Result,
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    low: int,
    high: int,
    dtype: torch.dtype,
    group_size: Size,
) -> Tensor:
    expect(out, ~x.isnan(), "the input must not contain NaN")
    groups = _in_groups(out, x, scale, group_size)
    scale, zero = (_per_group(out, t, groups) for t in (scale, zero))
    return _shift_then_round(groups, scale, zero, low, high)


@_lowers_decomposed("dequantize_per_channel_group")
def dequantize_per_channel_group(
    out: Result,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None,
    low: int,
    high: int,
    dtype: torch.dtype,
    group_size: Size,
    output_dtype: torch.dtype,
) -> Tensor:
    groups = _in_groups(out, x, scale, group_size)
    zero = out.emitter.tensor(0, torch.int32) if zero is None else _per_group(out, zero, groups)
    return _dequantize(groups, _per_group(out, scale, groups), zero)


def _range_with_zero(out: Result, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    expect(out, x.dtype in _FLOATS, "the input must be a float tensor")
    for axis in axes:
        out.emitter.require(less_equal(1, x.shape[axis]), "there are no elements to choose from")
    x = x.widen()
    return minimum(x.reduce("reduce_min", axes), 0), maximum(x.reduce("reduce_max", axes), 0)


def _rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.cast(dtype).widen()


def _observe(
    out: Result, x: Tensor, low: int, high: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    expect(out, x.dtype != torch.float64, "the input cannot be float64")
    expect(out, dtype in _CODES, f"{dtype} is not a quantized dtype")
    expect(out, low <= 0 <= high and low < high, "the range of the codes must include 0")
    return _range_with_zero(out, x, range(x.rank))


@_lowers_decomposed("choose_qparams", "tensor")
def choose_parameters(
    out: Result, x: Tensor, low: int, high: int, eps: Operand, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    least, most = _observe(out, x, low, high, dtype)
    scale = maximum(_rounded(_rounded(most - least, x.dtype) / (high - low), x.dtype), eps)
    return scale, _clip(low - apply("round", least / scale).cast(torch.int32), low, high)


@_lowers_decomposed("choose_qparams_symmetric", "tensor")
def choose_symmetric_parameters(
    out: Result, x: Tensor, low: int, high: int, eps: Operand, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    least, most = _observe(out, x, low, high, dtype)
    scale = maximum(_rounded(maximum(-least, most) / ((high - low) / 2), x.dtype), eps)
    return scale, out.emitter.tensor(128 if dtype == torch.uint8 else 0, torch.int64)


def _token_range(out: Result, x: Tensor) -> tuple[Tensor, Tensor]:
    return _range_with_zero(out, x, range(x.rank)[-1:])


@_lowers_decomposed("choose_qparams_per_token")
def choose_token_parameters(out: Result, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Tracing makes its results float64 and int64, though eager's are both of the scales' dtype."""
    expect(out, dtype == torch.int8, "the codes must be int8")
    least, most = _token_range(out, x)
    precision = torch.float32 if x.dtype == torch.float16 else x.dtype
    scale = _rounded(maximum(maximum(-least, most), 1e-5), precision) / 127
    return scale.cast(precision), out.emitter.full(scale.shape, 0, torch.int64)


@_lowers_decomposed("choose_qparams_per_token_asymmetric")
def choose_asymmetric_token_parameters(
    out: Result, x: Tensor, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The codes are those of int8, whatever the dtype."""
    low, high = -128, 127

    def rounded(value: Tensor) -> Tensor:
        return _rounded(value, x.dtype)

    least, most = _token_range(out, x)
    step = rounded(most - least) / (high - low)
    scale = rounded(maximum(step, torch.finfo(torch.float32).eps))
    below, above = rounded(least / scale), rounded(most / scale)
    leans_up = rounded(low + below) + rounded(high + above) > 0
    zero = rounded(where(leans_up, low - below, high - above))
    return scale, apply("round", _clip(zero, low, high))
