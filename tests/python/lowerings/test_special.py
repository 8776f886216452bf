"""Special functions, and other ops that are series or loops."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import special
from torch.testing import assert_close

from support.harness import EXACT, INF, NAN, assert_matches_eager, each, edge_pairs

FUNCTIONS = {
    "lgamma": torch.lgamma,
    "digamma": torch.digamma,
    **{f"polygamma {n}": partial(torch.polygamma, n) for n in (1, 2, 5)},
    "i0": torch.i0,
    "i0e": special.i0e,
    "i1": special.i1,
    "i1e": special.i1e,
    "erfinv": torch.erfinv,
}


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-13)])
def test_accuracy(dtype, tolerance):
    near_one = 1 - torch.logspace(-15, -1, 200, dtype=torch.float64)
    sizes = torch.cat([torch.logspace(-5, 1.9, 3000, dtype=torch.float64), near_one])
    x = torch.cat([sizes, -sizes[:3000]]).to(dtype)
    actual = torch.compile(each(FUNCTIONS), backend="fusewright")(x)
    for name, exact in each(FUNCTIONS)(x.double()).items():
        # Reflection cancels near the zeros, and eager's own has errors near the poles.
        limits = torch.where(x < 0, 300, 1) if "gamma" in name else 1
        slack = 1e-8 if name == "polygamma 1" else 0  # eager's series is that short
        errors = (actual[name] - exact).abs() / (exact.abs() + ("gamma" in name))
        is_close = (errors <= limits * tolerance + slack) | ~exact.isfinite()
        assert is_close.all(), f"{name} at {x[~is_close]}: {errors[~is_close]}"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_poles_and_ends(dtype):
    x = torch.tensor([0.0, -0.0, 1, -1, 2, -2, 1e-30, -1e-30, 200, -1e30, 1e30, INF, -INF, NAN])
    ops = {name: op for name, op in FUNCTIONS.items() if name != "polygamma 1"}
    assert_matches_eager(each(ops), (x.to(dtype),))


def test_gradients():
    ops = {name: FUNCTIONS[name] for name in ("lgamma", "digamma", "i0", "erfinv")}
    ops["mvlgamma"] = lambda x: (x + 2).mvlgamma(3)
    ops["logcumsumexp"] = lambda x: x.logcumsumexp(0)
    x = torch.linspace(0.1, 0.9, 21, requires_grad=True)
    assert_matches_eager(each(ops), (x,), grad=True, tol=(1e-4, 1e-4))


@pytest.mark.parametrize("dynamic", [False, True])
def test_logcumsumexp_over_a_wide_range(dynamic):
    x = torch.randn(5, 37) * 1000
    x[0, :3], x[1, 5], x[1, 9], x[2, 7] = -INF, INF, INF, NAN
    calls = [(x,), (x[:, :16] / 1000,)]
    assert_matches_eager(lambda x: (x.logcumsumexp(1), x.logcumsumexp(0)), *calls, dynamic=dynamic)


def test_windows():
    kinds = "hann", "hamming", "blackman", "bartlett", "kaiser"

    def fn():
        sizes = (0, True), (1, False), (9, False), (40, True)
        return [getattr(torch, f"{kind}_window")(*size) for kind in kinds for size in sizes]

    assert_matches_eager(fn, ())


def test_integer_powers():
    def fn(*pairs):
        return [(a**b, 3**b, a[:0] ** b[:0]) for a, b in pairs]

    assert_matches_eager(
        fn, tuple(map(edge_pairs, [torch.int64, torch.int8, torch.uint8])), tol=EXACT
    )


def test_rrelu_has_the_slopes_that_it_drew_as_its_gradient():
    x = torch.randn(1000, requires_grad=True)
    both = torch.compile(lambda x: (F.rrelu(x, 0.1, 0.3, True), F.rrelu(x)), backend="fusewright")
    drawn, fixed = both(x)
    (slopes,) = torch.autograd.grad(drawn.sum(), x)
    assert_close((drawn, fixed), (x * slopes, F.rrelu(x)))
    assert (slopes[x > 0] == 1).all()
    assert_close(
        slopes[x < 0].aminmax()[:], (torch.tensor(0.1), torch.tensor(0.3)), rtol=0, atol=0.01
    )
