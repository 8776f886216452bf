"""Polynomials for the special functions. Coefficients come from the functions' definitions."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np
from numpy.polynomial import chebyshev

from fusewright._lowerings.tensor import Tensor

_HIGHEST_DEGREE = 24


def horner(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """The constant term comes first."""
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
