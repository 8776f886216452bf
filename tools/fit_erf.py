"""Print the polynomial behind the kernels' float32 erf (src/lower/math.cpp).

erf(x) is computed as -expm1(-x * p(x)), which keeps its relative accuracy near 0 and needs no
second branch. p is fitted by Lawson's iteration, which reweights least squares toward minimax.
"""

import math

import numpy as np

DEGREE = 8
LIMIT = 4.0


def main() -> None:
    x = np.linspace(1e-4, LIMIT, 4000)
    erfc = np.array([math.erfc(t) for t in x])
    wanted = -np.log(erfc) / x
    sensitivity = x * erfc / (1 - erfc)  # of erf's relative error to p's absolute one
    powers = np.vander(x, DEGREE + 1, increasing=True)

    emphasis = np.ones_like(x)
    for _ in range(500):
        weight = sensitivity * np.sqrt(emphasis)
        coefficients = np.linalg.lstsq(powers * weight[:, None], wanted * weight)[0]
        error = np.abs(powers @ coefficients - wanted) * sensitivity
        emphasis *= error / error.max() + 1e-3
        emphasis /= emphasis.max()

    print(f"// worst relative error before rounding: {error.max():.1e}")
    print("\n".join(f"{c:.9e}," for c in coefficients))


if __name__ == "__main__":
    main()
