"""The gamma function's family, modified Bessel functions and the inverse error function.

Each is a series on a part of its range, and an identity for the rest. All parts are computed for
every element, in vectors, and `where` picks one.
"""

import functools
import itertools
import math
from collections.abc import Callable
from statistics import NormalDist

import torch

from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers, pointwise
from fusewright._lowerings.series import bernoulli, fit, horner
from fusewright._lowerings.tensor import Tensor, apply, exp, log, minimum, sqrt, where

_EULER_GAMMA = 0.5772156649015329
_HIGHEST_POLYGAMMA = 12


def _for(x: Tensor, single: int, double: int) -> int:
    """A count or a threshold, for the precision of `x`."""
    return double if x.dtype == torch.float64 else single


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & x.eq(apply("round", x))


def _sin_pi(x: Tensor) -> Tensor:
    """For x from -1/2 to 1/2."""
    count = _for(x, 7, 12)
    odd = (2 * k + 1 for k in range(count))
    return x * horner(x * x, [(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in odd])


def _cot_pi(x: Tensor) -> Tensor:
    rest = x - apply("round", x)
    return _sin_pi(0.5 - abs(rest)) / _sin_pi(rest)


def _euler_maclaurin(order: int, count: int) -> list[float]:
    """The series in 1 / a^2 that corrects the integral for the sum of (a + k)^-order over k."""
    even = (2 * k for k in range(1, count + 1))
    return [float(bernoulli(n) * math.comb(order + n - 2, n - 1) / n) for n in even]


@functools.cache
def _zeta_minus_one(order: int) -> float:
    a = 16
    series = sum(c / a ** (2 * k) for k, c in enumerate(_euler_maclaurin(order, 10)))
    tail = (a / (order - 1) + 0.5 + series / a) / a**order
    return math.fsum([tail, *(k**-order for k in range(2, a))])


def _log_gamma_of_positive(x: Tensor) -> Tensor:
    """Stirling's series, or else the recurrence to Taylor's series around 2."""
    large = _for(x, 6, 9)
    whole = apply("round", x)
    t = x - whole
    taylor = [(-1) ** k * _zeta_minus_one(k) / k for k in range(2, _for(x, 13, 27))]
    near_two = t * horner(t, [1 - _EULER_GAMMA, *taylor])
    factors = where(whole < 1, x * (x + 1), where(whole < 2, x, 1))
    for k in range(2, large):
        factors = where(whole > k, factors * (t + k), factors)

    logarithm = log(where(x < large, factors, x))
    even = (2 * k for k in range(1, _for(x, 4, 9)))
    series = horner((r := 1 / x) * r, [float(bernoulli(n) / (n * (n - 1))) for n in even])
    stirling = (x - 0.5) * (logarithm - 1) + (series * r + (math.log(math.tau) - 1) / 2)
    return where(x < large, where(whole < 2, near_two - logarithm, near_two + logarithm), stirling)


@pointwise(aten.lgamma.default, wide=True)
def log_gamma(x: Tensor) -> Tensor:
    direct = _log_gamma_of_positive(abs(x))
    # Reflection. Close to 0 its product would underflow, and the function is even.
    reflected = -log(abs(x * (_sin_pi(x - apply("round", x)) * (1 / math.pi)))) - direct
    return where(abs(x).eq(math.inf), math.inf, where(x < -(2.0**-56), reflected, direct))


@lowers(aten.mvlgamma.default)
def multivariate_log_gamma(out: Result, x: Tensor, order: int) -> Tensor:
    expect(out, order >= 1 and x.dtype != torch.bool, "its order or its dtype is invalid")
    x = out.widen(x)
    halves = out.emitter.iota(order).cast(x.dtype).along(0, x.rank + 1) * 0.5
    terms = log_gamma((x - halves).cast(out.dtype).widen())
    return terms.reduce("sum", [0]) + order * (order - 1) / 4 * math.log(math.pi)


def _power(x: Tensor, exponent: int) -> Tensor:
    return x if exponent == 1 else _power(x, exponent - 1) * x


def _hurwitz_zeta(order: int, x: Tensor) -> Tensor:
    """The sum of (x + k)^-order over k from 0, for x >= 0. At order 1 it is -digamma(x)."""
    shift = _for(x, 6, 12)
    r = 1 / (x + shift)
    series = 0.5 + r * horner(r * r, _euler_maclaurin(order, _for(x, 5, 10)))
    if order == 1:
        total = r * series - log(x + shift)
    else:
        total = _power(r, order - 1) * (1 / (order - 1) + r * series)
    for k in reversed(range(shift)):
        total = total + _power(1 / (x + k), order)
    return total


def _sum_over_all_integers(order: int, x: Tensor) -> Tensor:
    """The sum of (x + k)^-order: pi cot(pi x) at order 1, and then each order's derivative."""
    powers = {1: math.pi}  # of the cotangent
    for s in range(1, order):
        slopes = {n - 1: n * c * math.pi / s for n, c in powers.items() if n}
        powers = {n: slopes.get(n, 0) + slopes.get(n - 2, 0) for n in range(s + 2)}
    cot = _cot_pi(x)
    series = horner(cot * cot, [powers[n] for n in range(order % 2, order + 1, 2)])
    return series * cot if order % 2 else series


@lowers(aten.polygamma.default)
def polygamma(out: Result, n: int, x: Tensor) -> Tensor:
    expect(out, n in range(_HIGHEST_POLYGAMMA + 1), f"there is no kernel for the order {n}")
    x, order = out.widen(x), n + 1
    direct = _hurwitz_zeta(order, where(x < 0, 1 - x, x))
    both_ways = _sum_over_all_integers(order, x)
    zeta = where(x < 0, both_ways + direct if order % 2 else both_ways - direct, direct)
    if n == 0:
        return where(x.eq(0), -1 / x, where(_is_pole(x), math.nan, -zeta))
    if n > 1:  # eager's values at the poles and at infinity
        zeta = where(_is_pole(x), math.inf, where(x.eq(math.inf), math.nan, zeta))
    return zeta * (math.factorial(n) if n % 2 else -math.factorial(n))


@lowers(aten.digamma.default)
def digamma(out: Result, x: Tensor) -> Tensor:
    return polygamma(out, 0, x)


def modified_bessel(order: int, scaled: bool, x: Tensor) -> Tensor:
    """I0 or I1, by the power series and by the asymptotic one. `scaled` divides by exp(|x|)."""
    large, size = _for(x, 9, 19), abs(x)
    quarter = minimum(size, large) * 0.25
    terms = range(_for(x, 16, 35))
    small = horner(
        quarter * quarter, [4**k / math.factorial(k) / math.factorial(k + order) for k in terms]
    )
    small = small * size * 0.5 if order else small
    series = [1.0]
    for k in range(1, _for(x, 13, 30)):
        series.append(series[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    tail = horner(1 / size, [c / math.sqrt(math.tau) for c in series]) / sqrt(size)
    if scaled:
        result = where(size < large, small * exp(-size), tail)
    else:
        result = where(size < large, small, tail * exp(size))
    return where(x < 0, -result, result) if order else result


for _op, _order, _scaled in (
    (aten.i0.default, 0, False),
    (aten.special_i0e.default, 0, True),
    (aten.special_i1.default, 1, False),
    (aten.special_i1e.default, 1, True),
):
    pointwise(_op, wide=True)(functools.partial(modified_bessel, _order, _scaled))


def _erfinv_over_x(w: float) -> float:
    """erfinv(x) / x, where w = -log(1 - x^2)."""
    x = math.sqrt(-math.expm1(-w))
    y = -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2)
    if x < 0.5:  # 1 - x has lost digits, which a step of Newton's method brings back
        y -= (math.erf(y) - x) * math.sqrt(math.pi) / 2 * math.exp(y * y)
    return y / x


def _erfinv_in_the_tail(root_of_w: float) -> float:
    return _erfinv_over_x(root_of_w * root_of_w)


@pointwise(aten.erfinv.default, wide=True)
def erfinv(x: Tensor) -> Tensor:
    """Giles's variables: erfinv(x) / x is smooth in w, and in the tails in the root of w."""
    w = -log((1 - x) * (1 + x))
    ends, error = ([2.0, 3.0, 4.0, 6.1], 1e-15) if x.dtype == torch.float64 else ([2.0, 4.0], 6e-8)
    pieces: list[tuple[Callable[[float], float], Tensor, float, float]]
    pieces = [(_erfinv_over_x, w, 0.0, ends[0] ** 2)]
    pieces += [(_erfinv_in_the_tail, sqrt(w), *piece) for piece in itertools.pairwise(ends)]
    ratio = w  # infinite at 1, and NaN beyond
    for function, variable, low, high in reversed(pieces):
        t = variable * (2 / (high - low)) - (high + low) / (high - low)
        ratio = where(variable <= high, horner(t, fit(function, low, high, error)), ratio)
    return ratio * x
