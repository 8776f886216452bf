"""Print src/lower/math/polynomials.h: the polynomials behind the kernels' math functions.

Most interpolate their function at Chebyshev nodes, which is within a bit or so of minimax.
"""

from collections.abc import Callable, Sequence

import mpmath as mp
import numpy as np

mp.mp.dps = 60

Function = Callable[[mp.mpf], mp.mpf]

QUARTER_TURN = (0, (1.02 * mp.pi / 4) ** 2)  # with room for the rounding of the quadrant
LOG_RANGE = (0, (3 - 2 * mp.sqrt(2)) ** 2)
ERFC_CENTER = 3


def odd_series(f: Function) -> Function:
    """The p in f(x) == x + x^3 p(x^2)."""
    return lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def cosine(z: mp.mpf) -> mp.mpf:
    return (mp.cos(mp.sqrt(z)) - 1) / z


def scaled_erfc(q: mp.mpf) -> mp.mpf:
    x = ERFC_CENTER * (1 + q) / (1 - q)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x) - 1


def erfc_range(end: float) -> tuple[float, float]:
    return -1, (end - ERFC_CENTER) / (end + ERFC_CENTER)


def interpolate(f: Function, interval: Sequence[float], terms: int) -> list[float]:
    return [float(c) for c in reversed(mp.chebyfit(f, interval, terms))]


def erf_exponent() -> list[float]:
    """Its error matters ever less as x grows, so Lawson's iteration reweights least squares."""
    x = np.linspace(1e-4, 4, 4000)
    erfc = np.array([float(mp.erfc(t)) for t in x])
    wanted = -np.log(erfc) / x
    sensitivity = x * erfc / (1 - erfc)  # of erf's relative error to the polynomial's absolute one
    powers = np.vander(x, 9, increasing=True)

    emphasis = np.ones_like(x)
    for _ in range(500):
        weight = sensitivity * np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(powers * weight[:, None], wanted * weight)[0]
        error = np.abs(powers @ coefficients - wanted) * sensitivity
        emphasis *= error / error.max() + 1e-3
        emphasis /= emphasis.max()
    return list(coefficients)


def show(comment: str, **tables: Sequence[float]) -> None:
    print(f"\n// {comment}")
    for name, coefficients in tables.items():
        numbers = ", ".join(repr(float(c)) for c in coefficients)
        print(f"inline constexpr std::array {name} = {{{numbers}}};")


def main() -> None:
    print("// Written by tools/fit_polynomials.py. Coefficients start with the constant term.")
    print("#pragma once\n\n#include <array>\n\nnamespace fw::lower::math {")
    print("\n// NOLINTBEGIN(modernize-use-std-numbers)")
    for name, f, interval, short, long, comment in [
        ("Sin", odd_series(mp.sin), QUARTER_TURN, 3, 7, "sin(x) == x + x^3 p(x^2), up to pi/4"),
        ("Cos", cosine, QUARTER_TURN, 4, 7, "cos(x) == 1 + x^2 p(x^2), up to pi/4"),
        ("Asin", odd_series(mp.asin), (0, 0.25), 5, 12, "asin(x) == x + x^3 p(x^2), up to 1/2"),
        ("Atan", odd_series(mp.atan), (0, 1), 9, 21, "atan(x) == x + x^3 p(x^2), up to 1"),
    ]:
        tables = {f"k{name}32": short, f"k{name}64": long}
        show(comment, **{key: interpolate(f, interval, n) for key, n in tables.items()})
    show(
        "erf(x) == -expm1(-x p(x)) in float32, up to 4",
        kErfExponent=erf_exponent(),
    )
    show(
        "erf(x) == x + x p(x^2) in float64, up to 1",
        kErf64=interpolate(lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, (0, 1), 12),
    )
    show(
        "erfc(x) == exp(-x^2) (1 + p(q)) / (1 + 2x), where q is (x - center) / (x + center)",
        kErfc32=interpolate(scaled_erfc, erfc_range(10.5), 11),
        kErfc64=interpolate(scaled_erfc, erfc_range(27.5), 24),
    )
    print(f"inline constexpr double kErfcCenter = {ERFC_CENTER};")
    show(
        "2^x == 1 + x p(x) to 2^-28, up to 1/2",
        kShortExp2=interpolate(lambda x: (2**x - 1) / x, (-0.5, 0.5), 6),
    )
    show(
        "log2((1 + s) / (1 - s)) == s p(s^2) to 2^-37, for a ratio up to the square root of 2",
        kShortLog2=interpolate(
            lambda z: 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) / mp.ln2, LOG_RANGE, 5
        ),
    )
    print("// NOLINTEND(modernize-use-std-numbers)\n\n}  // namespace fw::lower::math")


if __name__ == "__main__":
    main()
