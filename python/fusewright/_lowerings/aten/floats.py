"""Elementwise ops that use a float's exponent and sign, or must avoid intermediate overflow."""

import math

import torch

from fusewright._lowerings.aten.arithmetic import copysign, has_sign_bit
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers, pointwise
from fusewright._lowerings.tensor import Tensor, apply, maximum, minimum, sqrt, where

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def bits_of(x: Tensor) -> Tensor:
    return x.bitcast(_BITS[x.dtype.itemsize])


@pointwise(aten.hypot.default, wide=True)
def hypot(a: Tensor, b: Tensor) -> Tensor:
    larger, smaller = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    ratio = smaller / larger  # the squares themselves could overflow
    length = where(larger.eq(0), 0, larger * sqrt(1 + ratio * ratio))
    return where(abs(a).eq(math.inf) | abs(b).eq(math.inf), math.inf, length)


@pointwise(aten.nextafter.default)
def next_after(x: Tensor, target: Tensor) -> Tensor:
    bits = bits_of(x)
    moved = where((x < target) ^ (x < 0), bits + 1, bits - 1).bitcast(x.dtype)
    tiniest = x.emitter.tensor(1, bits.dtype).bitcast(x.dtype)
    result = where(x.eq(target), target, where(x.eq(0), copysign(tiniest, target), moved))
    return where(x.isnan() | target.isnan(), math.nan, result)


@lowers(aten.frexp.Tensor)
def frexp(out: Result, x: Tensor) -> tuple[Tensor, Tensor]:
    x = x.widen()
    limits = torch.finfo(x.dtype)
    fraction_bits, bias = -round(math.log2(limits.eps)), -round(math.log2(limits.tiny))
    is_subnormal = abs(x) < limits.tiny
    bits = bits_of(where(is_subnormal, x / limits.eps, x))
    field = apply("shr", bits, fraction_bits) & (2 * bias + 3)
    mantissa = (bits - apply("shl", field - bias, fraction_bits)).bitcast(x.dtype)
    exponent = where(is_subnormal, field - fraction_bits, field) - bias
    is_ordinary = x.ne(0) & (abs(x) < math.inf)
    return where(is_ordinary, mantissa, x), where(is_ordinary, exponent, 0)


@lowers(aten.ldexp.Tensor)
def ldexp(out: Result, x: Tensor, exponent: Tensor) -> Tensor:
    if exponent.dtype.is_floating_point or not x.dtype.is_floating_point:
        return out.promote(x) * apply("exp2", out.promote(exponent))
    # 2^exponent alone could overflow. In float64, 2^(exponent / 3) cannot for any finite result.
    power = minimum(maximum(exponent.cast(torch.float64), -2200), 2200)
    third = apply("trunc", power / 3)
    step = apply("exp2", third)
    return x.cast(torch.float64) * step * step * apply("exp2", power - 2 * third)


@lowers(aten.round.decimals)
def round_to_decimals(out: Result, x: Tensor, *, decimals: int) -> Tensor:
    expect(out, x.dtype.is_floating_point, "only floats have decimals")
    expect(out, abs(decimals) <= 308, "the power of ten overflows")
    x, scale = x.widen(), 10.0 ** abs(decimals)
    return apply("round", x / scale) * scale if decimals < 0 else apply("round", x * scale) / scale


@lowers(aten.angle.default)
def angle(out: Result, x: Tensor) -> Tensor:
    x = out.promote(x)
    minus_zero_counts = bool(torch.tensor(-0.0, device="cpu").angle())  # it depends on the release
    is_negative = has_sign_bit(x) if minus_zero_counts else x < 0
    return where(x.isnan(), x, where(is_negative, math.pi, out.promote(0)))


@pointwise(aten.heaviside.default)
def heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return where(x.eq(0), at_zero, (x > 0).cast(x.dtype))
