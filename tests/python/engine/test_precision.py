"""The option `precision`: what "high" and "medium" keep, on every target."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import fusewright as fw
from support.harness import INF, NAN, runnable

DROPPED_BITS = {"high": 13, "medium": 16}
TARGETS = ["avx2", "avx512-bf16", "avx512-amx", "x86-64", "neon"]


@pytest.fixture
def torch_precision():
    yield torch.set_float32_matmul_precision
    torch.set_float32_matmul_precision("highest")


def rounded(x, precision):
    """To TF32 or to bfloat16, to the nearest."""
    unit = 1 << DROPPED_BITS[precision]
    return ((x.contiguous().view(torch.int32) + unit // 2) & -unit).view(torch.float32)


def assert_as_exact(actual, x, w, precision):
    """Each row errs no more than with rounded operands, but for the luck of so few columns."""
    exact = x.double() @ w.double()
    theirs = (rounded(x, precision).double() @ rounded(w, precision).double() - exact).norm(dim=-1)
    ours = (actual - exact).norm(dim=-1)
    assert (ours <= 1.5 * theirs).all(), (ours / theirs).max()
    assert ours.norm() <= 1.02 * theirs.norm()


def linear(weight):
    """`x @ weight`, with the weight stored as [N, K]."""
    layer = nn.Linear(*weight.shape, bias=False)
    layer.weight.data = weight.T.contiguous()
    return layer.requires_grad_(False)


def frozen(weight, precision="high", **options):
    exported = export(
        linear(weight), (torch.randn(5, len(weight)),), dynamic_shapes=[{0: Dim("rows")}]
    )
    return fw.compile(exported, freeze=True, precision=precision, **options)


def arithmetic_of(fn, *args, **options):
    return {name for k in fw.explain(fn, *args, **options).kernels for name in k.arithmetic}


@pytest.mark.parametrize("precision", ["high", "medium"])
@pytest.mark.parametrize("target", TARGETS)
def test_frozen_products_are_as_exact_as_promised(target, precision):
    depth, columns = (600, 179) if precision == "high" else (531, 400)
    w = torch.randn(depth, columns)
    program = frozen(w, precision, target=runnable(target))
    assert program(torch.empty(0, depth)).shape == (0, columns)
    for rows in 1, 7, 70:
        x = torch.randn(rows, depth) * torch.logspace(-20, 20, rows)[:, None]
        assert_as_exact(program(x), x, w, precision)


@pytest.mark.parametrize("target", ["avx2", "avx512-bf16"])
@pytest.mark.parametrize("flips_x", [False, True])
@pytest.mark.parametrize("flips_w", [False, True])
def test_operands_of_any_layout_are_converted_in_each_call(flips_x, flips_w, target):
    x = torch.randn(2, 320, 171).mT if flips_x else torch.randn(2, 171, 320)
    w = torch.randn(2, 203, 320).mT if flips_w else torch.randn(2, 320, 203)
    options = {"precision": "high", "target": runnable(target)}
    assert arithmetic_of(lambda x, w: x @ w, x, w, **options) == {"i16 pairs"}
    actual = torch.compile(lambda x, w: x @ w, backend="fusewright", options=options)(x, w)
    assert_as_exact(actual, x, w, "high")


def test_a_weight_too_small_to_repay_the_conversion_stays_float32():
    for depth, columns in (256, 64), (64, 256):
        model, x = linear(torch.randn(depth, columns)), torch.randn(500, depth)
        assert arithmetic_of(model, x, precision="high", freeze=True, target="avx2") == {"f32"}


def test_sizes_choose_the_arithmetic_when_the_program_runs():
    rows, depth = fw.Dim("rows"), fw.Dim("depth")

    @fw.compile(precision="high", target=runnable("avx2"))
    def product(
        x: fw.Tensor([rows, depth], torch.float32), w: fw.Tensor([depth, 1000], torch.float32)
    ):
        return x @ w

    for m, k, is_narrow in (3, 257, False), (1000, 257, True), (1000, 20, False), (9, 0, False):
        x, w = torch.randn(m, k), torch.randn(k, 1000)
        actual = product(x, w)
        assert torch.allclose(actual, x @ w, atol=1e-4) != is_narrow
        if is_narrow:
            assert_as_exact(actual, x, w, "high")


@pytest.mark.parametrize("freeze", [False, True])
def test_nan_and_infinity_propagate_as_in_eager(freeze):
    x, w = torch.randn(200, 300), torch.randn(300, 200)
    x[1, 5], x[2, 299], x[3, 7], x[3, 9], x[4] = NAN, INF, INF, -INF, 0
    w[8, 3], w[200, 50], w[299, 70], w[:, 90] = NAN, -INF, 0, 0
    options = {"precision": "high", "freeze": freeze, "target": runnable("avx2")}
    assert arithmetic_of(linear(w), x, **options) == {"i16 pairs"}
    actual = torch.compile(linear(w), backend="fusewright", options=options)(x)
    assert_close(actual, x @ w, rtol=0, atol=0.03, equal_nan=True)


def test_a_row_does_not_depend_on_its_neighbours():
    program, x = frozen(torch.randn(256, 192)), torch.randn(40, 256)
    others = x * torch.logspace(-30, 30, 256)
    others[::3], others[1::3, 0], others[17] = 1e30, NAN, x[17]
    assert torch.equal(program(others)[17], program(x)[17])


def features_of_mixed_scales():
    scales = torch.where(torch.arange(256) % 3 == 0, 1e6, 1.0)
    return torch.randn(30, 256) * scales, torch.randn(256, 192) / scales[:, None]


def one_huge_feature():
    x, w = torch.randn(30, 256), torch.randn(256, 192)
    x[:, 3], w[3] = 1e7, 1e-7
    return x, w


def an_outlier_that_a_column_ignores():
    x, w = torch.randn(30, 256), torch.randn(256, 192)
    x[:, 0], w[0, 5] = torch.logspace(1, 8, 30), 0
    return x, w


def large_features_that_some_columns_ignore():
    x, w = torch.randn(30, 256), torch.randn(256, 192)
    x[:, :200] *= 1e6
    w[:200, ::3] = 0
    return x, w


def large_features_that_one_column_ignores():
    x, w = torch.randn(30, 256), torch.randn(256, 192)
    x[:, :20] *= 1e6
    w[:20, 77] = 0
    return x, w


def huge_weights_for_absent_features():
    x, w = torch.randn(30, 256), torch.randn(256, 192)
    x[:, :8], w[:8, ::2] = 0, 1e6
    return x, w


def selected_features():
    x = torch.randn(30, 256)
    x[:, ::5] *= 1e-9
    return x, torch.eye(256)[:, :192]


def extreme_scales():
    return torch.randn(30, 256) * 1e-36, torch.randn(256, 192) * 1e35


@pytest.mark.parametrize(
    "operands",
    [
        features_of_mixed_scales,
        one_huge_feature,
        an_outlier_that_a_column_ignores,
        large_features_that_some_columns_ignore,
        large_features_that_one_column_ignores,
        huge_weights_for_absent_features,
        selected_features,
        extreme_scales,
    ],
)
def test_a_range_too_wide_for_fixed_point_keeps_tf32_s_bound(operands):
    x, w = operands()
    error = (frozen(w)(x) - x.double() @ w.double()).abs()
    assert (error <= 2**-10 * (x.double().abs() @ w.double().abs())).all()


def test_rows_after_a_gelu_stay_in_fixed_point():
    x, w = F.gelu(2 * torch.randn(30, 256) - 2), torch.randn(256, 192)
    actual = frozen(w, target=runnable("avx2"))(x)
    assert_as_exact(actual, x, w, "high")
    assert ((actual - x @ w).abs().amax(1) > 1e-4).all()


@pytest.mark.parametrize(("target", "freeze"), [("avx2", True), ("avx512-bf16", False)])
def test_spikes_are_exact_and_the_rest_of_their_rows_stays_in_fixed_point(target, freeze):
    """No code could hold the spikes' weights. The depth and the columns end in part of a vector."""
    x, w, places = torch.randn(300, 498), torch.randn(498, 301), [0, 5, 6, 7, 300, 497]
    x[::2, places] = torch.tensor([1e7, -1e3, 3e5, -2e6, 1e3, 1e7])
    w[places, :] *= 1e-7
    options = {"precision": "high", "freeze": freeze, "target": runnable(target)}
    actual = torch.compile(linear(w), backend="fusewright", options=options)(x)
    assert_as_exact(actual, x, w, "high")
    assert ((actual - x @ w).abs().amax(1) > 1e-3).all()


def test_small_integers_are_exact():
    x, w = torch.randint(-40, 40, (33, 512)).float(), torch.randint(-40, 40, (512, 192)).float()
    assert torch.equal(frozen(w)(x), x @ w)


def test_the_largest_codes_do_not_overflow():
    """Constant lines are parallel, and these scales step across a doubling of the norm."""
    scales = torch.linspace(1, 2, 192)
    x, w = scales[:, None].repeat(1, 256), scales.repeat(256, 1)
    x[::2, 2:] = 0
    assert_close(frozen(w)(x), x @ w, rtol=2**-10, atol=0)


def test_gradients_are_narrow_too():
    x, w = torch.randn(256, 192, requires_grad=True), torch.randn(320, 192, requires_grad=True)
    options = {"precision": "high", "target": runnable("avx2")}
    dy = torch.randn(256, 320)
    torch.compile(lambda x, w: F.linear(x, w), backend="fusewright", options=options)(
        x, w
    ).backward(dy)
    assert_as_exact(x.grad, dy, w.detach(), "high")
    assert_as_exact(w.grad, dy.T, x.detach(), "high")
    assert not torch.allclose(w.grad, dy.T @ x, atol=1e-4)


@torch.no_grad()
def test_frozen_convolutions_are_narrow():
    model = nn.Sequential(nn.Conv2d(64, 256, 3, 2, 1), nn.ReLU(), nn.Conv2d(256, 176, 1)).eval()
    x = torch.randn(2, 64, 15, 15)
    options = {"precision": "high", "freeze": True, "target": runnable("avx2")}
    assert arithmetic_of(model, x, **options) == {"i16 pairs"}
    actual = torch.compile(model, backend="fusewright", options=options)(x)
    assert (actual - model(x)).norm() < 4e-4 * model(x).norm()


def gradients(fn, inputs, dy):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = fn(*inputs)
    return y, *torch.autograd.grad(y, inputs, dy)


@pytest.mark.parametrize(
    ("fn", "shapes", "narrow"),
    [
        (lambda x, w: F.conv2d(x, w, padding=2), [(1, 7, 9, 11), (35, 7, 5, 5)], 1),
        (
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
            [(1, 2, 101, 22)] * 3,
            4,
        ),
    ],
    ids=["convolution", "attention"],
)
def test_medium_multiplies_pairs_of_bfloat16(fn, shapes, narrow):
    """`narrow` counts the result and the gradients that have such a kernel."""
    inputs = [torch.randn(shape) for shape in shapes]
    options = {"precision": "medium", "target": runnable("avx512-bf16")}
    dy = torch.randn_like(fn(*inputs))
    actual = gradients(torch.compile(fn, backend="fusewright", options=options), inputs, dy)
    expected = gradients(fn, inputs, dy)
    errors = [(a - b).norm() / b.norm() for a, b in zip(actual, expected, strict=True)]
    assert max(errors) < 2**-7
    assert min(errors[:narrow]) > 2**-12


def test_siblings_share_the_conversion_of_their_input():
    q, k, v = (linear(torch.randn(128, 192)) for _ in range(3))
    report = fw.explain(
        lambda x: (q(x), k(x), v(x)),
        torch.randn(9, 128),
        precision="high",
        freeze=True,
        target="avx2",
    )
    assert [kernel.kind for kernel in report.kernels] == ["rows", "matmul"]
    assert "matmul in i16 pairs" in str(report)


@pytest.mark.parametrize(
    ("precision", "expected"),
    [("highest", "AMX bf16 x 3"), ("high", "AMX bf16 x 2"), ("medium", "AMX bf16 x 1")],
)
def test_amx_takes_fewer_limbs(precision, expected):
    model, x = linear(torch.randn(128, 128)), torch.randn(64, 128)
    assert arithmetic_of(model, x, precision=precision, target="avx512-amx") == {expected}


def test_the_default_follows_pytorch_s_setting(torch_precision):
    x, w = torch.randn(64, 128), torch.randn(128, 192)
    options = {"target": runnable("avx512-amx")}
    compiled = torch.compile(lambda x, w: x @ w, backend="fusewright", options=options)
    errors = []
    for precision in "medium", "high", "highest", "medium":
        torch_precision(precision)
        errors.append((compiled(x, w) - x.double() @ w.double()).norm())
    assert errors[3] == errors[0] > 10 * errors[1] > 100 * errors[2]

    torch_precision("medium")
    assert arithmetic_of(linear(w), x, freeze=True, target="avx2") == {"i16 pairs"}
    assert arithmetic_of(linear(w), x, freeze=True, target="avx2", precision="highest") == {"f32"}


def test_cuda_s_own_flag_leaves_the_cpu_exact(torch_precision):
    torch.backends.cuda.matmul.allow_tf32 = True
    model, x = linear(torch.randn(128, 192)), torch.randn(64, 128)
    assert arithmetic_of(model, x, freeze=True, target="avx2") == {"f32"}


def test_an_unknown_precision_is_refused():
    with pytest.raises(fw.InvalidInputError, match=r"unknown precision 'low'.*'medium'"):
        fw.compile(precision="low")


def test_one_file_serves_targets_that_choose_differently(tmp_path):
    w, x = torch.randn(256, 192), torch.randn(50, 256)
    frozen(w).save(tmp_path / "model.fw", targets=["avx512-amx", "neon", "avx2", "x86-64"])
    assert_as_exact(fw.load(tmp_path / "model.fw")(x), x, w, "high")
    assert (tmp_path / "model.fw").stat().st_size < 1.5 * w.nbytes + 200_000


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_verify_allows_for_the_precision(precision):
    model = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 192)).requires_grad_(False)
    x = torch.randn(200, 256) * 10
    options = {"precision": precision, "freeze": True, "verify": True}
    actual = torch.compile(model, backend="fusewright", options=options)(x)
    assert (actual - model(x)).norm() < 1e-2 * model(x).norm()


@pytest.mark.parametrize("target", [*TARGETS, "neon-dot", "avx2-vnni"])
@torch.no_grad()
def test_a_packed_int8_weight_gives_exact_sums(target):
    class Product(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("w", torch.randint(-128, 128, (83, 1100), dtype=torch.int8))
            self.w[:2] = -128

        def forward(self, x):
            return torch._int_mm(x, self.w.T)

    model, example = Product(), torch.zeros(5, 1100, dtype=torch.int8)
    options = {"freeze": True, "target": runnable(target)}
    assert "pack_weights" in fw.explain(model, example, **options).rewrites
    program = fw.compile(export(model, (example,), dynamic_shapes=[{0: Dim("rows")}]), **options)
    for rows in 1, 3, 41:
        x = torch.randint(-128, 128, (rows, 1100), dtype=torch.int8)
        x[0] = -128
        assert torch.equal(program(x), x.int() @ model.w.T.int())
