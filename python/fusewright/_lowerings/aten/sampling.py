"""Random numbers.

Element i of an op is a function of Philox(key, i), so it depends on neither the layout nor the
threads. Each op has its own key, made from a seed that every call draws from torch's generator.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusewright._lowerings.aten.ordering import topk
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import AnyLowering, Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Operand, Tensor, apply, exp, log, maximum, sqrt, where
from fusewright._native import less_equal
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import compute_type, require_in_range

RANDOM_OPS: set[object] = set()

_WORD = 0xFFFFFFFF


def _draws(*ops: object) -> Callable[[AnyLowering], AnyLowering]:
    RANDOM_OPS.update(ops)
    return lowers(*ops)


def _bits(out: Result, shape: Sequence[Size] | None = None) -> Tensor:
    """64 random bits for each element."""
    if out.emitter.keys is None:
        raise Declined("no seed reaches this part of the graph")
    shape = out.shape if shape is None else shape
    return apply("philox", next(out.emitter.keys), out.emitter.iota(product(shape)).reshape(shape))


def _fraction(bits: Tensor, dtype: torch.dtype) -> Tensor:
    """Uniform on [0, 1). It takes as many bits as the dtype holds, so it never rounds to 1."""
    count = 1 - round(math.log2(torch.finfo(dtype).eps))
    whole = bits & ((1 << count) - 1)
    narrow = whole if count > 31 else whole.cast(torch.int32)
    return narrow.cast(compute_type(dtype)) * math.ldexp(1, -count)


def _require_float(out: Result) -> None:
    is_usual = out.dtype.is_floating_point and out.dtype.itemsize > 1
    expect(out, is_usual, f"there is no kernel for it in {out.dtype}")


def _uniform(out: Result, shape: Sequence[Size] | None = None) -> Tensor:
    """Uniform samples: in float64 for a float64 result, and otherwise in float32."""
    dtype = torch.float64 if out.dtype == torch.float64 else torch.float32
    return _fraction(_bits(out, shape), dtype)


def _exponential(out: Result, shape: Sequence[Size] | None = None) -> Tensor:
    """Exponential samples. They are never 0, since they are often divisors."""
    fraction = _fraction(_bits(out, shape), torch.float64)
    return maximum(-log(1 - fraction), 2.0**-54)


def _normal(out: Result) -> Tensor:
    """Normal samples, by the Box-Muller transform."""
    _require_float(out)
    if out.dtype == torch.float64:
        length, turn = _exponential(out), _uniform(out)
    else:
        bits = _bits(out)
        length = -log(((bits & _WORD) + 1).cast(torch.float32) * 2.0**-32)
        turn = _fraction(apply("shr", bits, 32), torch.float32)
    return sqrt(2 * length) * apply("cos", turn * math.tau)


def _holds(out: Result, claim: Any, reason: str) -> None:
    """Require `claim`, the result of comparing numbers, tensors or sizes."""
    expect(out, claim if isinstance(claim, Tensor) else bool(claim), reason)


def _parameter(out: Result, x: Operand) -> Any:
    """A distribution's parameter. A constant stays a number, and is checked at compile time."""
    return x if isinstance(x, int | float) else out.emitter.tensor(x, torch.float64)


def _scaled(out: Result, x: Tensor, scale: Operand, shift: Operand) -> Tensor:
    return x * out.emitter.tensor(scale, x.dtype) + out.emitter.tensor(shift, x.dtype)


@_draws(aten.rand.default, aten.rand_like.default)
def rand(out: Result, model: object, **placement: object) -> Tensor:
    _require_float(out)
    return _fraction(_bits(out), out.dtype)


@_draws(aten.uniform.default)
def uniform(out: Result, x: Tensor, low: Operand = 0, high: Operand = 1) -> Tensor:
    start, end = _parameter(out, low), _parameter(out, high)
    _holds(out, start <= end, "its range is reversed")
    y = _scaled(out, rand(out, x), end - start, start).cast(out.dtype)
    return where(y >= out.emitter.tensor(end, out.dtype), out.emitter.tensor(start, out.dtype), y)


@_draws(aten.randn.default, aten.randn_like.default)
def randn(out: Result, model: object, **placement: object) -> Tensor:
    return _normal(out)


@_draws(
    aten.normal.float_float,
    aten.normal.float_Tensor,
    aten.normal.Tensor_float,
    aten.normal.Tensor_Tensor,
)
def normal(
    out: Result, mean: Operand, spread: Operand = 1, *shape: object, **placement: object
) -> Tensor:
    _holds(out, _parameter(out, spread) >= 0, "its standard deviation is negative")
    return _scaled(out, _normal(out), spread, mean)


@_draws(aten.normal_functional.default)
def normal_like(out: Result, x: Tensor, mean: Operand = 0, spread: Operand = 1) -> Tensor:
    return normal(out, mean, spread)


@_draws(aten.log_normal.default)
def log_normal(out: Result, x: Tensor, mean: Operand = 1, spread: Operand = 2) -> Tensor:
    _holds(out, _parameter(out, spread) > 0, "its standard deviation is not positive")
    return exp(_scaled(out, _normal(out), spread, mean))


@_draws(aten.exponential.default)
def exponential(out: Result, x: Tensor, rate: Operand = 1) -> Tensor:
    _require_float(out)
    _holds(out, _parameter(out, rate) > 0, "its rate is not positive")
    return _exponential(out) / out.emitter.tensor(rate, torch.float64)


@_draws(aten.cauchy.default)
def cauchy(out: Result, x: Tensor, median: Operand = 0, spread: Operand = 1) -> Tensor:
    _require_float(out)
    _holds(out, _parameter(out, spread) > 0, "its scale is not positive")
    turn = _fraction(_bits(out), torch.float64) - 0.5
    return _scaled(out, apply("tan", turn * math.pi), spread, median)


@_draws(aten.geometric.default)
def geometric(out: Result, x: Tensor, p: Operand) -> Tensor:
    chance = _parameter(out, p)
    _holds(out, (chance > 0) & (chance < 1), "its probability is not between 0 and 1")
    return apply("ceil", _exponential(out) / -apply("log1p", -out.emitter.tensor(p, torch.float64)))


@_draws(aten.randint.low)
def randint_from(out: Result, low: Size, high: Size, shape: object, **placement: object) -> Tensor:
    for end in (low, high - 1):
        require_in_range(end, out.dtype)
    if isinstance(span := high - low, int):
        expect(out, 0 < span < 2**63, "its range is empty, or too wide")
    out.emitter.require(less_equal(1, span), "its range is empty")
    return apply("rem", _bits(out) & (2**63 - 1), span) + low


@_draws(aten.randint.default)
def randint(out: Result, high: Size, shape: object, **placement: object) -> Tensor:
    return randint_from(out, 0, high, shape)


@_draws(aten.randint_like.default, aten.randint_like.low_dtype)
def randint_like(out: Result, x: Tensor, *bounds: Size, **placement: object) -> Tensor:
    low, high = (0, *bounds)[-2:]
    return randint_from(out, low, high, x.shape)


@_draws(aten.randperm.default)
def randperm(out: Result, length: Size, **placement: object) -> Tensor:
    require_in_range(length - 1 if length != 0 else 0, out.dtype)
    return topk(out, _bits(out), length)[1]


@_draws(aten.bernoulli.p, aten.bernoulli.Tensor)
def bernoulli_like(out: Result, x: Tensor, p: Operand = 0.5) -> Tensor:
    chance = _parameter(out, p)
    _holds(out, (chance >= 0) & (chance <= 1), "a probability is not between 0 and 1")
    draws = _uniform(out)
    return draws < out.emitter.tensor(p, draws.dtype)


@_draws(aten.bernoulli.default)
def bernoulli(out: Result, p: Tensor) -> Tensor:
    _require_float(out)
    return bernoulli_like(out, p, p)


@_draws(aten.native_dropout.default)
def dropout(out: Result, x: Tensor, p: Operand, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False:
        return x, out.emitter.full(x.shape, True, torch.bool)
    _require_float(out)
    kept = bernoulli_like(out, x, 1 - _parameter(out, p))
    chance = 1 - out.emitter.tensor(p, torch.float64)
    x = x.widen()
    return x * kept.cast(x.dtype) * where(chance.eq(0), 0, 1 / chance).cast(x.dtype), kept


@_draws(aten.rrelu_with_noise_functional.default)
def randomized_relu(
    out: Result,
    x: Tensor,
    noise: Tensor,
    low: float = 1 / 8,
    high: float = 1 / 3,
    training: bool = False,
) -> tuple[Tensor, Tensor]:
    _require_float(out)
    expect(out, all(isinstance(n, int | float) for n in (low, high)), "its range is not a constant")
    expect(out, low <= high, "its range is reversed")
    if not training:
        return where(x > 0, x.widen(), x.widen() * ((low + high) / 2)), noise
    slopes = where(x <= 0, uniform(out, x, low, high), 1)
    return x * slopes, slopes


@_draws(aten.multinomial.default)
def multinomial(out: Result, weights: Tensor, count: Size, replacement: bool = False) -> Tensor:
    """An exponential race: the categories with the smallest Exp(1) / weight are chosen."""
    last, rates = weights.rank - 1, weights.cast(torch.float64)
    out.emitter.require(less_equal(1, count), "it takes no samples")
    is_valid = ((rates >= 0) & (rates < math.inf)).reduce("reduce_min", [last])
    expect(out, is_valid & (rates.reduce("sum", [last]) > 0), "its weights are no distribution")
    if not replacement or count == 1:
        return topk(out, rates / _exponential(out, rates.shape), count)[1]
    limits = rates.scan("sum", last).unsqueeze(last)
    total = limits.narrow(last + 1, rates.shape[last] - 1, 1)
    draws = _fraction(_bits(out), torch.float64).unsqueeze(last + 1) * total
    return (limits <= draws).cast(torch.int64).reduce("sum", [last + 1])
