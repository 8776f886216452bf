"""Elementwise arithmetic and math functions.

In eager, a scalar that multiplies or divides a 16-bit float keeps float32 precision, and one that
is added or taken as a modulus or an exponent does not. `wide` follows that.
"""

import math
from collections.abc import Callable
from functools import partial

import torch

from fusewright._lowerings.aten.integers import integer_power
from fusewright._lowerings.expectations import expect_in_range
from fusewright._lowerings.registry import Result, aten, lowers, pointwise
from fusewright._lowerings.tensor import Operand, Tensor, apply, maximum, minimum, sqrt, where
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import require_in_range

_SAME_NAME = [
    *("abs", "neg", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
]


def _round(direction: str, x: Tensor) -> Tensor:
    return apply(direction, x) if x.dtype.is_floating_point else x


for _name in _SAME_NAME:
    pointwise(getattr(aten, _name).default)(partial(apply, _name))
for _name in ("floor", "ceil", "trunc", "round"):
    pointwise(getattr(aten, _name).default)(partial(_round, _name))


def _scaled(x: Tensor, factor: Operand) -> Tensor:
    return x if factor == 1 else x * factor


@pointwise(aten.add.Tensor, aten.add.Scalar)
def add(a: Tensor, b: Tensor, alpha: Operand = 1) -> Tensor:
    if a.dtype == torch.bool:
        return a | (b & alpha)
    return a + _scaled(b, alpha)


@pointwise(aten.sub.Tensor, aten.sub.Scalar)
def sub(a: Tensor, b: Tensor, alpha: Operand = 1) -> Tensor:
    return a - _scaled(b, alpha)


@pointwise(aten.rsub.Tensor, aten.rsub.Scalar)
def rsub(a: Tensor, b: Tensor, alpha: Operand = 1) -> Tensor:
    return sub(b, a, alpha)


def _operands(out: Result, a: Operand, b: Operand) -> tuple[Tensor, Tensor]:
    """Widen the operands of a product or a quotient only if there is a scalar among them."""
    has_scalar = not all(isinstance(x, Tensor) and x.rank for x in (a, b))
    prepare = out.widen if has_scalar else out.promote
    return prepare(a), prepare(b)


@lowers(aten.mul.Tensor, aten.mul.Scalar)
def mul(out: Result, a: Operand, b: Operand) -> Tensor:
    a, b = _operands(out, a, b)
    return a & b if out.dtype == torch.bool else a * b


@lowers(aten.true_divide.Tensor, aten.true_divide.Scalar)
@lowers(aten.div.Tensor, aten.div.Scalar, aten.div.Tensor_mode, aten.div.Scalar_mode)
def div(out: Result, a: Operand, b: Operand, *, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode == "floor":
        return floor_divide(out.widen(a), out.widen(b))
    a, b = _operands(out, a, b)
    return _round("trunc", a / b) if rounding_mode == "trunc" else a / b


def _needs_one_more_divisor(rest: Tensor, divisor: Tensor) -> Tensor:
    """Where adding the divisor turns C's remainder into Python's, which has the divisor's sign."""
    return rest.ne(0) & ((rest < 0) ^ (divisor < 0))


@pointwise(aten.floor_divide.default, aten.floor_divide.Scalar, wide=True)
def floor_divide(a: Tensor, b: Tensor) -> Tensor:
    rest = fmod(a, b)
    correction = _needs_one_more_divisor(rest, b).cast(a.dtype)
    if not a.dtype.is_floating_point:
        return a / b - correction
    # floor(a / b) is wrong where the quotient rounds up to a whole number, as 1 / 0.1 does.
    near = (a - rest) / b - correction
    below = apply("floor", near)
    whole = where(near - below > 0.5, below + 1, below)
    return where(b.eq(0), a / b, where(near.eq(0), copysign(abs(near), a / b), whole))


@pointwise(aten.fmod.Tensor, aten.fmod.Scalar)
def fmod(a: Tensor, b: Tensor) -> Tensor:
    return apply("rem", a, b)


@pointwise(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor)
def remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = fmod(a, b)
    return where(_needs_one_more_divisor(rest, b), rest + b, rest)


@pointwise(aten.reciprocal.default)
def reciprocal(x: Tensor) -> Tensor:
    return 1 / x


@pointwise(aten.rsqrt.default)
def rsqrt(x: Tensor) -> Tensor:
    return 1 / sqrt(x)


# Eager's shortcuts, which differ from pow at -0.0 and at -inf.
_POWERS: dict[float, Callable[[Tensor], Tensor]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    -1: reciprocal,
    -2: lambda x: 1 / (x * x),
    0.5: sqrt,
    -0.5: rsqrt,
}

# Products are taken in float64. Up to here, no power of a float32 overflows that.
_HIGHEST_PRODUCT = 8


def _whole_power(x: Tensor, exponent: int) -> Tensor:
    if exponent == 1:
        return x
    root = _whole_power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def constant_power(x: Tensor, exponent: float) -> Tensor:
    """By roots and products, where those are about as exact as `pow`."""
    if exponent in _POWERS:
        return _POWERS[exponent](x)
    if exponent in (1.5, -1.5):
        y = x.widen()
        y = where(y.eq(-math.inf), math.inf, y)
        return y * sqrt(y) if exponent > 0 else 1 / y / sqrt(y)
    if x.dtype != torch.float64 and abs(exponent) in range(3, _HIGHEST_PRODUCT + 1):
        y = _whole_power(x.cast(torch.float64), int(abs(exponent)))
        return (y if exponent > 0 else 1 / y).cast(x.dtype)
    return apply("pow", x, exponent)


@lowers(aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
def power(out: Result, base: Operand, exponent: Operand) -> Tensor:
    x = out.promote(base)
    if exponent == 0:
        return out.promote(1)
    if not out.dtype.is_floating_point:
        if isinstance(exponent, Tensor) and out.dtype != torch.bool:
            return integer_power(x, out.promote(exponent))
        if not isinstance(exponent, int) or exponent < 0:
            raise Declined("an integer power needs a tensor, or a constant of 0 or more")
        require_in_range(exponent, out.dtype)
        return _whole_power(x, exponent)
    has_no_shortcut = out.dtype == torch.float16 and exponent in (0.5, -0.5)
    if isinstance(exponent, int | float) and not has_no_shortcut:
        return constant_power(x, exponent)
    return apply("pow", x, out.promote(exponent))


@pointwise(aten.frac.default)
def frac(x: Tensor) -> Tensor:
    return x - apply("trunc", x)


@pointwise(aten.sign.default, aten.sgn.default)
def sign(x: Tensor) -> Tensor:
    if x.dtype == torch.bool:
        return x
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


@lowers(aten.signbit.default)
def signbit(out: Result, x: Tensor) -> Tensor:
    return has_sign_bit(x)


def has_sign_bit(x: Tensor) -> Tensor:
    if not x.dtype.is_floating_point:
        return x < 0
    return x.widen().bitcast(torch.int64 if x.dtype == torch.float64 else torch.int32) < 0


@pointwise(aten.copysign.Tensor, aten.copysign.Scalar)
def copysign(magnitude: Tensor, sign: Tensor) -> Tensor:
    return where(has_sign_bit(sign), -abs(magnitude), abs(magnitude))


pointwise(aten.maximum.default)(maximum)
pointwise(aten.minimum.default)(minimum)


@pointwise(aten.fmax.default)
def fmax(a: Tensor, b: Tensor) -> Tensor:
    return where(a.isnan() | (a < b), b, a)


@pointwise(aten.fmin.default)
def fmin(a: Tensor, b: Tensor) -> Tensor:
    return where(a.isnan() | (b < a), b, a)


@lowers(aten.clamp.default, aten.clamp.Tensor, aten.clamp_min.default, aten.clamp_min.Tensor)
def clamp(
    out: Result, x: Tensor, low: Operand | None = None, high: Operand | None = None
) -> Tensor:
    x = out.promote(x)
    for bound, limit in ((low, maximum), (high, minimum)):
        if bound is not None:
            expect_in_range(out, bound, out.dtype)
            x = limit(x, out.promote(bound))
    return x


@lowers(aten.clamp_max.default, aten.clamp_max.Tensor)
def clamp_max(out: Result, x: Tensor, high: Operand) -> Tensor:
    return clamp(out, x, None, high)


@lowers(aten.nan_to_num.default)
def nan_to_num(
    out: Result,
    x: Tensor,
    nan: Operand | None = None,
    posinf: Operand | None = None,
    neginf: Operand | None = None,
) -> Tensor:
    if not x.dtype.is_floating_point:
        return x
    limits = torch.finfo(x.dtype)
    finite = where(x.eq(-math.inf), limits.min if neginf is None else neginf, x)
    finite = where(x.eq(math.inf), limits.max if posinf is None else posinf, finite)
    return where(x.isnan(), 0 if nan is None else nan, finite)


@pointwise(aten.lerp.Scalar, aten.lerp.Tensor, wide=True)
def lerp(start: Tensor, end: Tensor, weight: Tensor) -> Tensor:
    # Interpolate from the nearer end, so that both ends are exact.
    span = end - start
    return where(abs(weight) < 0.5, start + weight * span, end + (weight - 1) * span)


@pointwise(aten.addcmul.default, wide=True)
def addcmul(x: Tensor, a: Tensor, b: Tensor, *, value: Operand = 1) -> Tensor:
    return x + _scaled(a, value) * b


@pointwise(aten.addcdiv.default, wide=True)
def addcdiv(x: Tensor, a: Tensor, b: Tensor, *, value: Operand = 1) -> Tensor:
    return x + _scaled(a, value) / b


@pointwise(aten.deg2rad.default, wide=True)
def deg2rad(x: Tensor) -> Tensor:
    return x * (math.pi / 180)


@pointwise(aten.rad2deg.default, wide=True)
def rad2deg(x: Tensor) -> Tensor:
    return x * (180 / math.pi)
