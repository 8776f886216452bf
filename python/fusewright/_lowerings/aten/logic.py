"""Comparisons, logical and bitwise ops, and selection."""

import math
import operator
from collections.abc import Callable
from functools import partial

import torch

from fusewright._lowerings.expectations import expect_in_range
from fusewright._lowerings.registry import Result, aten, lowers, pointwise
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Operand, Tensor, apply, where


def _standing(x: Operand) -> tuple[int, torch.dtype]:
    """An operand's priority in type promotion, and its dtype."""
    if isinstance(x, Tensor) and not x.is_number:
        return (2 if x.rank else 1), x.dtype
    if isinstance(x, float) or (isinstance(x, Tensor) and x.dtype.is_floating_point):
        return 0, torch.get_default_dtype()
    return 0, torch.bool if isinstance(x, bool | Tensor) else torch.int64


def _category(dtype: torch.dtype) -> int:
    return 2 if dtype.is_floating_point else int(dtype != torch.bool)


def common_dtype(a: Operand, b: Operand) -> torch.dtype:
    """What `torch.result_type` gives. A comparison's result does not reveal it."""
    (less_say, minor), (more_say, major) = sorted(map(_standing, (a, b)), key=lambda s: s[0])
    if less_say == more_say or _category(minor) > _category(major):
        return torch.promote_types(minor, major)
    return major


def _compare(
    relation: Callable[[Tensor, Tensor], Tensor], out: Result, a: Operand, b: Operand
) -> Tensor:
    dtype = common_dtype(a, b)
    return relation(out.emitter.full(out.shape, a, dtype), out.emitter.full(out.shape, b, dtype))


for _op, _relation in {
    aten.eq: Tensor.eq,
    aten.ne: Tensor.ne,
    aten.lt: operator.lt,
    aten.le: operator.le,
    aten.gt: operator.gt,
    aten.ge: operator.ge,
}.items():
    lowers(_op.Tensor, _op.Scalar)(partial(_compare, _relation))

for _name in ("and", "or", "xor"):
    _op = getattr(aten, f"bitwise_{_name}")
    _logical = getattr(aten, f"logical_{_name}").default
    pointwise(_op.Tensor, _op.Scalar, _op.Scalar_Tensor, _logical)(partial(apply, _name))

for _name, _op, _operator in (
    ("shl", aten.bitwise_left_shift, aten.__lshift__),
    ("shr", aten.bitwise_right_shift, aten.__rshift__),
):
    _overloads = (
        _op.Tensor,
        _op.Tensor_Scalar,
        _op.Scalar_Tensor,
        _operator.Tensor,
        _operator.Scalar,
    )
    pointwise(*_overloads)(partial(apply, _name))

pointwise(aten.bitwise_not.default, aten.logical_not.default)(operator.invert)


@lowers(aten.isnan.default)
def isnan(out: Result, x: Tensor) -> Tensor:
    return x.isnan()


def _equals_infinity(x: Tensor, infinity: float, out: Result) -> Tensor:
    return x.eq(infinity) if x.dtype.is_floating_point else out.promote(False)


@lowers(aten.isposinf.default)
def isposinf(out: Result, x: Tensor) -> Tensor:
    return _equals_infinity(x, math.inf, out)


@lowers(aten.isneginf.default)
def isneginf(out: Result, x: Tensor) -> Tensor:
    return _equals_infinity(x, -math.inf, out)


@lowers(aten.isinf.default)
def isinf(out: Result, x: Tensor) -> Tensor:
    return isposinf(out, x) | isneginf(out, x)


@lowers(aten.where.self)
def select(out: Result, condition: Tensor, a: Operand, b: Operand) -> Tensor:
    return where(condition.cast(torch.bool).broadcast_to(out.shape), out.promote(a), out.promote(b))


@lowers(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(out: Result, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    expect_in_range(out, value, out.dtype)
    return where(mask.broadcast_to(out.shape), out.promote(value), out.promote(x))


def _diagonal_number(out: Result) -> Tensor:
    rank = len(out.shape)
    return out.emitter.positions(out.shape, rank - 1) - out.emitter.positions(out.shape, rank - 2)


@lowers(aten.tril.default)
def tril(out: Result, x: Tensor, diagonal: Size = 0) -> Tensor:
    return where(_diagonal_number(out) <= diagonal, x, 0)


@lowers(aten.triu.default)
def triu(out: Result, x: Tensor, diagonal: Size = 0) -> Tensor:
    return where(_diagonal_number(out) >= diagonal, x, 0)


@lowers(aten.eye.default, aten.eye.m)
def eye(out: Result, *sizes: Size, **placement: object) -> Tensor:
    return _diagonal_number(out).eq(0)
