"""Polynomials for the special functions. Coefficients come from the functions' definitions."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
from numpy.polynomial import chebyshev

from fusewright._lowerings.tensor import Tensor

_HIGHEST_DEGREE = 24
_LONGEST_CHAIN = 7


def horner(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first. A long one is two chains, so that they overlap in time."""
    if len(coefficients) > _LONGEST_CHAIN:
        square = x * x
        return _chain(square, coefficients[::2]) + x * _chain(square, coefficients[1::2])
    return _chain(x, coefficients)


def _chain(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = x.emitter.tensor(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@functools.cache
def bernoulli(n: int) -> Fraction:
    if n == 0:
        return Fraction(1)
    return -sum((math.comb(n + 1, k) * bernoulli(k) for k in range(n)), Fraction()) / (n + 1)


@functools.cache
def fit(function: Callable[[float], float], low: float, high: float, error: float) -> list[float]:
    """Chebyshev's interpolant, in powers of the variable that runs from -1 at `low` to 1."""
    terms = chebyshev.chebinterpolate(
        np.vectorize(lambda t: function((low + high + t * (high - low)) / 2)), _HIGHEST_DEGREE
    )
    return [float(c) for c in chebyshev.cheb2poly(chebyshev.chebtrim(terms, error))]
