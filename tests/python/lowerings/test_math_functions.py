"""The math functions' errors on samples of the whole range. `make ulps` tries every float32."""

import math

import numpy as np
import pytest
import torch

import fusewright as fw
from support.harness import EXACT, assert_matches_eager

UNARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh"
NUMPY_NAMES = {"pow": "power", "atan2": "arctan2"}


def exactly(name, *operands):
    """In long double, which has 11 more bits than float64 on x86. NumPy has no error function."""
    with np.errstate(all="ignore"):
        if name.startswith("erf"):
            return np.vectorize(getattr(math, name))(operands[0].double().numpy())
        name = NUMPY_NAMES.get(name, name.replace("a", "arc", 1) if name[0] == "a" else name)
        return getattr(np, name)(*(x.numpy().astype(np.longdouble) for x in operands))


def worst_ulps(actual, exact):
    actual = actual.numpy()
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
    is_same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    return np.where(is_same, 0, np.nan_to_num(errors, nan=np.inf)).max()


def samples(dtype, count=20_000):
    """Of any magnitude, of usual ones, near 1, and near multiples of a right angle."""
    bits = torch.randint(-(2**63), 2**63 - 1, (count,)).view(dtype)
    usual = torch.randn(3, count, dtype=dtype) * torch.tensor([[0.5], [5], [300]])
    angles = torch.randint(2**20, (count,)).double().div(2 ** torch.randint(18, (count,))).round()
    return torch.cat([bits, *usual, 1 + usual[0] ** 9, (angles * math.pi / 2).to(dtype)])


@pytest.mark.parametrize("target", ["host", "emulated:x86-64"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_each_is_within_four_ulps(dtype, target):
    x = samples(dtype)
    exponent = torch.randn_like(x) * math.log(torch.finfo(dtype).max) / x.abs().log()
    calls = dict.fromkeys([*UNARY.split(), "atanh", "erf", "erfc"], (x,))
    calls["pow"] = x, torch.where(x < 0, exponent.round(), exponent)
    calls["atan2"] = calls["fmod"] = x, x * torch.randn_like(x) ** 3

    @torch.compile(backend="fusewright", options={"target": target, "fallback": False})
    def compute(calls):
        return {name: getattr(torch, name)(*operands) for name, operands in calls.items()}

    errors = {
        name: worst_ulps(y, exactly(name, *calls[name])) for name, y in compute(calls).items()
    }
    assert errors.pop("fmod") == 0
    assert max(errors.values()) <= 4, errors


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_results_that_people_count_on_are_exact(dtype):
    def fn(n, powers_of_ten):
        ones = n * 0 + 1
        return (
            [2**n, 10**n, (n + 1) ** (3 * ones), (n * n) ** (0.5 * ones), n**5, (-n).exp2()],
            [powers_of_ten.log10(), n.exp2().log2(), ones.log(), ones.acos(), ones.acosh()],
            [f(ones - 1) for f in (torch.cos, torch.cosh, torch.exp, torch.erfc)],
        )

    n = torch.arange(11, dtype=dtype)
    assert_matches_eager(fn, (n, torch.tensor([10**k for k in range(11)], dtype=dtype)), tol=EXACT)


@pytest.mark.parametrize("exponent", [4, 7, -3, -8, 1.5, -1.5])
def test_a_constant_exponent_needs_no_logarithm(exponent):
    x = samples(torch.float32, 1000)
    report = fw.explain(lambda x: x**exponent, x)
    assert " pow " not in report.graphs[0]
    actual = torch.compile(lambda x: x**exponent, backend="fusewright")(x)
    assert worst_ulps(actual, exactly("pow", x, torch.tensor(exponent))) <= 3
