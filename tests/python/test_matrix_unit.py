"""Matmuls that are large enough for AMX keep float32's precision and range, on any CPU."""

import pytest
import torch

import fusewright as fw
from harness import EXACT, INF, assert_matches_eager


def product(a, b):
    return a @ b


def compiled_product(a, b):
    return torch.compile(product, backend="fusewright", dynamic=False)(a, b)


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
    assert_matches_eager(lambda a, b: a @ b.to(torch.uint16).float(), (a, b), tol=EXACT)


def test_whole_numbers_multiply_exactly():
    a = torch.diag(torch.randint(-4095, 4096, (96,)).float())
    b = torch.randint(-4095, 4096, (96, 80)).float()
    assert torch.equal(compiled_product(a, b), a @ b)


def test_an_infinity_or_a_nan_reaches_only_its_own_sums():
    a, b = torch.randint(1, 4, (40, 96)).float(), torch.randint(1, 4, (96, 80)).float()
    a[3, 5], a[20, 95], b[7, 70], b[9, 2] = INF, torch.nan, -INF, 2.0**127
    assert_matches_eager(product, (a, b), tol=EXACT)
