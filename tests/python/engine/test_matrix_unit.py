"""Matmuls on AMX and AVX512-BF16 keep their dtype's precision and range."""

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from support.harness import EXACT, INF, assert_matches_eager, runnable

AMX = runnable("avx512-amx")


def product(a, b):
    return a @ b


def compiled_product(a, b, target=AMX):
    options = {"target": target}
    return torch.compile(product, backend="fusewright", dynamic=False, options=options)(a, b)


def code_for(dtype, rows=40, **options):
    args = torch.ones(rows, 96, dtype=dtype), torch.ones(96, 80, dtype=dtype)
    report = fw.explain(product, *args, target="avx512-amx", **options)
    return "".join(kernel.code for kernel in report.kernels)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_the_unit_is_used_unless_it_is_disabled(dtype):
    assert "matrix_floats" in code_for(dtype)
    assert "matrix_" not in code_for(dtype, disable=["matrix_unit"])


def test_float64_and_few_rows_stay_with_vectors():
    assert "matrix_" not in code_for(torch.float64)
    assert "matrix_" not in code_for(torch.float32, rows=16)


@pytest.mark.parametrize(
    ("left", "right"), [(1, 1), (1e-38, 1e30), (1e-20, 1e-17), (1e35, 1e-30), (1e18, 1e18)]
)
def test_precision_does_not_depend_on_magnitude(left, right):
    a, b = torch.rand(40, 96) * left, torch.rand(96, 80) * right
    exact = a.double() @ b.double()
    assert ((compiled_product(a, b) - exact) / exact).abs().max() < 1e-6


def test_long_sums_of_one_sign_do_not_drift():
    a, b = torch.rand(20, 40_000), torch.rand(40_000, 64)
    exact = a.double() @ b.double()
    assert ((compiled_product(a, b) - exact) / exact).abs().max() < 2e-6


def test_a_cast_that_wraps_keeps_its_bits():
    a, b = torch.eye(96), torch.randint(-128, 128, (96, 80), dtype=torch.int8)
    assert_matches_eager(lambda a, b: a @ b.to(torch.uint16).float(), (a, b), tol=EXACT, target=AMX)


def test_whole_numbers_multiply_exactly():
    a = torch.diag(torch.randint(-4095, 4096, (96,)).float())
    b = torch.randint(-4095, 4096, (96, 80)).float()
    assert torch.equal(compiled_product(a, b), a @ b)


@pytest.mark.parametrize("target", [AMX, runnable("avx512-bf16")])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_an_infinity_or_a_nan_reaches_only_its_own_sums(dtype, target):
    a, b = torch.randint(1, 4, (40, 96)).to(dtype), torch.randint(1, 4, (96, 80)).to(dtype)
    a[3, 5], a[20, 95], b[7, 70], b[9, 2] = INF, torch.nan, -INF, 2.0**127
    expected = (a.float() @ b.float()).to(dtype)
    assert_close(compiled_product(a, b, target), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("target", [AMX, runnable("avx512-bf16")])
def test_subnormal_bfloat16_counts_in_operands_and_in_sums(target):
    a, b = torch.randint(-4, 5, (40, 96)).double(), torch.randint(-4, 5, (96, 80)).double()
    for left, right in (-132, 100), (100, -132), (-66, -67):
        x, y = a * 2.0**left, b * 2.0**right
        assert torch.equal(compiled_product(x.bfloat16(), y.bfloat16(), target), (x @ y).bfloat16())
