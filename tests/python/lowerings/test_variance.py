"""Variances and norms of data that are constant, or very large or small."""

import pytest
import torch
import torch.nn.functional as F

from support.harness import INF, NAN, assert_matches_eager, each

CONSTANTS = [0.1, -1234.567, 3e7 + 2, 1e19, 1e-30, -1e30, torch.finfo(torch.float32).max]


def compiled(function):
    return torch.compile(function, backend="fusewright", fullgraph=True, dynamic=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("length", [768, 300_007])
def test_equal_values_have_no_variance(length, dtype):
    values = (
        torch.tensor(CONSTANTS, dtype=torch.float64).clamp(max=torch.finfo(dtype).max).to(dtype)
    )
    x = values[:, None].repeat(1, length)
    zeros = each(
        {
            "var": lambda x, _: x.var(1),
            "std of columns": lambda _, columns: columns.std(0),
            "deviation": lambda x, _: x - torch.var_mean(x, 1, keepdim=True)[1],
            "layer norm": lambda x, _: F.layer_norm(x, (length,), eps=1e-12),
            "group norm": lambda x, _: F.group_norm(x[None], len(x), eps=1e-12),
            "batch norm": lambda _, columns: F.batch_norm(columns, None, None, training=True),
        }
    )
    results = compiled(zeros)(x, x.T.contiguous())
    assert [name for name, y in results.items() if y.any()] == []


def test_a_guarded_z_score_of_a_constant_column_is_zero():
    def standardize(x):
        deviation = x.std(0)
        return (x - x.mean(0)) / torch.where(deviation == 0, 1.0, deviation)

    x = torch.randn(1000, 3)
    x[:, 1] = 0.1
    assert_matches_eager(standardize, (x,), tol=(1e-4, 1e-4))


def test_squares_may_leave_the_range_of_float32():
    x = torch.randn(6, 768) * torch.tensor([1e-25, 1, 1e18, 1e19, 1e25, 1e36])[:, None]
    assert_matches_eager(lambda x: (x.var(1), x.std(1), x[:4].var()), (x,), tol=(1e-6, 0))


def test_a_small_spread_around_a_large_mean_is_kept():
    x = 1e4 + torch.randn(4, 768) * 0.01
    expected = F.layer_norm(x.double(), (768,), eps=1e-12)
    actual = compiled(lambda x: F.layer_norm(x, (768,), eps=1e-12))(x)
    assert (actual.double().std(1) - expected.std(1)).abs().max() < 1e-5


def test_what_is_not_finite_gives_nan():
    x = torch.tensor([[1, INF, 2], [-INF, INF, 0], [NAN, 1, 1], [INF, INF, INF], [1, 2, 4]])
    assert_matches_eager(lambda x: (x.var(1), x.double().std(1), F.layer_norm(x, (3,))), (x,))
