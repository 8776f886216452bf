"""Pointwise ops against eager, over dtypes, layouts and special values."""

import operator

import pytest
import torch
import torch.nn.functional as F

from support.harness import (
    EXACT,
    FLOATS,
    INTEGERS,
    assert_matches_eager,
    each,
    edge_pairs,
    edge_values,
    sample,
)

EVERY_DTYPE = [*FLOATS, *INTEGERS, torch.bool]


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_exact_unary(dtype):
    names = "abs neg floor ceil trunc round sign signbit relu square nan_to_num logical_not"
    tests = "isnan isinf isfinite isposinf isneginf"
    assert_matches_eager(each(named(torch, f"{names} {tests}")), (edge_values(dtype),), tol=EXACT)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
def test_math_functions(dtype):
    ops = named(
        torch,
        "sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p erf erfc sin cos tan asin acos "
        "atan sinh cosh tanh asinh acosh atanh sigmoid deg2rad rad2deg",
    )
    edges = [edge_values(dtype)] if dtype.is_floating_point else []
    assert_matches_eager(each(ops), (torch.cat([sample(dtype, 100), *edges]),))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_activations(dtype):
    ops = named(
        F,
        "relu6 leaky_relu hardtanh hardsigmoid hardswish hardshrink softshrink silu gelu softplus "
        "mish elu selu celu logsigmoid glu",
    )
    ops |= {
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
        "softplus_beta": lambda x: F.softplus(x, 2, 5),
        "celu_alpha": lambda x: F.celu(x, 0.5),
        "threshold": lambda x: F.threshold(x, 0.25, -3),
        "prelu": lambda x: F.prelu(x, x[:1]),
        "frac": torch.frac,
    }
    edges = edge_values(dtype)
    assert_matches_eager(each(ops), (torch.cat([3 * sample(dtype, 99), edges[~edges.isinf()]]),))


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_exact_binary(dtype):
    ops = named(torch, "add mul div eq ne lt le gt ge logical_and logical_or logical_xor")
    if dtype != torch.bool:
        ops |= named(torch, "sub rsub copysign")
    if not dtype.is_floating_point:
        ops |= named(torch, "bitwise_and bitwise_or bitwise_xor")
    assert_matches_eager(each(ops), edge_pairs(dtype), tol=EXACT)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_minima_and_maxima(dtype):
    ops = named(torch, "maximum minimum fmax fmin clamp_min clamp_max")
    ops |= {
        "between": lambda a, b: a.clamp(1, 5),
        "crossed": lambda a, b: a.clamp(5, 1),
        "promoting": lambda a, b: a.clamp(max=2.5),
        "by_tensors": lambda a, b: a.clamp(b, b.flip(0)),
    }
    assert_matches_eager(each(ops), edge_pairs(dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, *INTEGERS], ids=str)
def test_division_with_rounding(dtype):
    ops = named(torch, "floor_divide remainder fmod")
    ops |= {
        "trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
        "floor_of_scalar": lambda a, b: torch.div(a, 3, rounding_mode="floor"),
        "scalar_first": lambda a, b: 7 % b,
    }
    a, b = edge_pairs(dtype)
    if not dtype.is_floating_point:
        b = b.masked_fill(b == 0, 5)
    assert_matches_eager(each(ops), (a, b), tol=EXACT)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_shifts(dtype):
    ops = named(operator, "lshift rshift") | named(torch, "bitwise_left_shift bitwise_right_shift")
    ops |= {"by_scalar": lambda a, b: (a << 3, a >> 2, ~a, a & 6, a | 1, a ^ 5)}
    assert_matches_eager(each(ops), edge_pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_powers(dtype):
    def fn(a, b):
        exponents = 0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 1.7
        return {str(e): a**e for e in exponents}, a**b, 2**a, 1**a, torch.atan2(a, b)

    assert_matches_eager(fn, edge_pairs(dtype))


def test_integer_powers_wrap():
    assert_matches_eager(lambda x: (x**0, x**2, x**5, x**31), (edge_values(torch.int32),))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_scalars_have_eagers_precision_beside_16_bit_floats(dtype):
    def fn(x):
        s = 0.1234567
        return x + s, x - s, s - x, x * s, x / s, x % s, x * 1e5, F.leaky_relu(x, s), x > s

    assert_matches_eager(fn, (sample(dtype, 1000),), tol=EXACT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_three_operands(dtype):
    def fn(a, b, c):
        scaled = torch.add(a, b, alpha=2), torch.sub(a, b, alpha=0.5), torch.rsub(a, b, alpha=4)
        products = torch.addcmul(a, b, c, value=2), torch.addcdiv(a, b, c)
        chosen = torch.where(a > 0, b, 2), a.masked_fill(b > c, -3), a.masked_fill(b > c, c[0])
        return scaled, products, chosen, a.lerp(b, c), a.lerp(b, 0.75), a.tril(), a.triu(2)

    assert_matches_eager(fn, (sample(dtype, 5, 19), sample(dtype, 5, 1), sample(dtype, 19)))


@pytest.mark.parametrize("dtype", EVERY_DTYPE, ids=str)
def test_promotion(dtype):
    def fn(x, tensors):
        others = [*tensors, *(t[0] for t in tensors), True, 3, 300, 2.5]
        return [(x * other, x < other, x[0] == other) for other in others]

    dtypes = torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float64
    tensors = [(sample(torch.int64, 21).abs() / 2).to(other) for other in dtypes]
    assert_matches_eager(fn, (sample(dtype, 21), tensors))


@pytest.mark.parametrize("dtype", [*EVERY_DTYPE, torch.uint16, torch.uint32], ids=str)
def test_casts(dtype):
    targets = [*EVERY_DTYPE, torch.uint16, torch.uint32, torch.uint64]
    x = (torch.rand(67, dtype=torch.float64) * 127).to(dtype)
    assert_matches_eager(lambda x: {str(t): x.to(t, copy=True) for t in targets}, (x,), tol=EXACT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_cast_to_16_bits_rounds_inside_a_kernel(dtype):
    x = torch.cat([torch.randn(50), edge_values(torch.float32), torch.tensor([1e-7, 7e4, 3.4e38])])
    assert_matches_eager(lambda x: x.to(dtype).float() * 3, (x,), tol=EXACT)


LAYOUTS = {
    "transposed": lambda: torch.randn(7, 19, 3).permute(2, 0, 1),
    "sliced": lambda: torch.randn(6, 9, 40)[::2, 1:8, 1:39:2],
    "expanded": lambda: torch.randn(3, 1, 19).expand(3, 7, 19),
    "overlapping": lambda: torch.randn(3, 25).unfold(1, 19, 1),
    "column": lambda: torch.randn(7, 1),
    "scalar": lambda: torch.randn(()),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, dynamic):
    def fn(a, b):
        return a * 2, a - b, b - a, a.to(torch.float64), a.clone()

    assert_matches_eager(fn, (LAYOUTS[layout](), torch.randn(3, 7, 19)), tol=EXACT, dynamic=dynamic)


def test_a_negative_view_after_a_plain_tensor():
    x = torch.randn(9)
    compiled = torch.compile(lambda x: x + 1, backend="fusewright", options={"fallback": False})
    assert torch.equal(compiled(x), x + 1)
    assert torch.equal(compiled(torch._neg_view(x)), 1 - x)


def test_empty_tensors():
    assert_matches_eager(lambda a, b: (a + b).exp(), (torch.empty(0, 3), torch.randn(3)))


def test_long_tail_through_decompositions():
    def fn(a, b):
        losses = F.mse_loss(a, b), F.smooth_l1_loss(a, b), F.huber_loss(a, b)
        return losses, torch.logaddexp(a, b), a.sigmoid().logit(), a.xlogy(b.abs()), a.sinc()

    assert_matches_eager(fn, (torch.randn(5, 9), torch.randn(5, 9)))
