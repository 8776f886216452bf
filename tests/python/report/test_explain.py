"""`explain`, and through it what fuses."""

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw

TAILS = {
    "relu_add": lambda y, b: torch.relu(y) + b,
    "gelu_scale": lambda y, b: F.gelu(y + b) * 0.1,
    "gate": lambda y, b: F.silu(y) * b.sigmoid(),
    "mask_and_cast": lambda y, b: torch.where(b > 0, y.clamp(-1, 1), b).float().sin(),
    "two_outputs": lambda y, b: (y + b, (y > b).to(torch.int8)),
}


def kinds(report):
    return [kernel.kind for kernel in report.kernels]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("tail", TAILS)
def test_a_matmul_and_its_tail_are_one_kernel(tail, dynamic):
    x, w, b = (torch.randn(shape).half() for shape in ((32, 16, 16), (16, 16), (32, 16, 16)))
    report = fw.explain(lambda x, w, b: TAILS[tail](x @ w, b), x, w, b, dynamic=dynamic)
    assert kinds(report) == ["matmul"]


NORMS = {
    "softmax": lambda x, w: (x * w).softmax(-1),
    "layer_norm": lambda x, w: F.layer_norm(x, (96,), w, w),
    "rms_norm": lambda x, w: F.rms_norm(x, (96,), w),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_is_one_kernel(norm, dtype, dynamic):
    x, w = torch.randn(4, 9, 96, dtype=dtype), torch.randn(96, dtype=dtype)
    assert kinds(fw.explain(NORMS[norm], x, w, dynamic=dynamic)) == ["rows"]


def scaled(x, *, factor=1):
    same = x.exp() + x.exp()
    return torch.special.bessel_j0(same) * factor


def test_what_the_report_holds():
    report = fw.explain(scaled, torch.randn(8), kwargs={"factor": 3})
    assert (report.ops_before.count("exp"), report.ops_after.count("exp")) == (2, 1)
    assert report.rewrites["merge_duplicates"] > 0
    assert report.fallbacks == ["aten.special_bessel_j0.default"]
    first, second = report.kernels
    assert "exp" in first.ops
    assert "same = x.exp() + x.exp()" in first.source
    assert "mul" in second.ops
    for text in ("map x2", "aten.special_bessel_j0.default", "test_explain.py", "merge_duplicates"):
        assert text in str(report)


def test_disable():
    report = fw.explain(scaled, torch.randn(8), disable=["merge_duplicates"])
    assert "merge_duplicates" not in report.rewrites
    assert report.ops_after.count("exp") == 2


def test_fallback_false():
    with pytest.raises(RuntimeError, match=r"aten\.special_bessel_j0"):
        fw.explain(scaled, torch.randn(8), fallback=False)


@pytest.mark.parametrize("target", ["x86-64", "avx2", "avx512", "neon"])
def test_any_target_and_parameters_that_require_grad(target):
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, dropout=0, activation="gelu")
    report = fw.explain(layer, torch.randn(7, 3, 32), target=target, dynamic=True)
    assert {"matmul", "attention", "rows"} <= set(kinds(report))
    assert not report.fallbacks


def test_every_graph_is_reported_every_time():
    def fn(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.softmax(0)

    for _ in range(2):
        assert kinds(fw.explain(fn, torch.randn(8))) == ["map", "rows"]


def test_compiled_functions_are_left_alone():
    def fn(x):
        return x.sin()

    compiled = torch.compile(fn, backend="fusewright")
    x = torch.randn(3)
    compiled(x)
    before = fw.stats()
    for size in range(2, 4 + torch._dynamo.config.recompile_limit):
        assert kinds(fw.explain(fn, torch.randn(size))) == ["map"]
    compiled(x)
    assert fw.stats() == before
    compiled(x.double())
    assert fw.stats().compiles == before.compiles + 1


def test_a_model_with_no_code_of_the_users_gets_pytorchs_lines():
    (kernel,) = fw.explain(torch.nn.Sequential(torch.nn.Linear(6, 4)), torch.randn(2, 6)).kernels
    assert "linear.py" in str(kernel.source)
