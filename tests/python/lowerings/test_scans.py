import pytest
import torch

from support.harness import EXACT, FLOATS, assert_matches_eager, each, edge_values, sample

SCANS = ["cumsum", "cumprod", "cummax", "cummin"]


def along_each_axis(x):
    return {
        (op, dim): getattr(x, op)(dim) for op in SCANS for dim in range(-1, max(x.dim() - 1, 0))
    }


@pytest.mark.parametrize("dtype", [*FLOATS[:2], torch.int32, torch.int64, torch.bool])
def test_each_axis(dtype):
    x = sample(dtype, 3, 20, 37)
    assert_matches_eager(along_each_axis, (x,), (x.transpose(0, 2),), (x[0, 0, 0],), (x[:, :0],))


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_values(dtype):
    x = edge_values(dtype)[torch.randint(23, (200, 5))]
    extremes = each({op: lambda x, op=op: getattr(x, op)(1) for op in SCANS[2:]})
    assert_matches_eager(extremes, (x,), tol=EXACT)


def test_a_long_sum_is_as_exact_as_eagers():
    calls = [(torch.rand(n),) for n in (100_000, 7)]
    assert_matches_eager(lambda x: x.cumsum(0), *calls, dynamic=True, tol=EXACT)


def test_gradient():
    x = torch.randn(4, 9, requires_grad=True)
    assert_matches_eager(lambda x: x.cumsum(1) * x, (x,), grad=True)


def test_unfold():
    def windows(x):
        return x.unfold(1, 3, 2) * 2, x.unfold(0, 2, 1).amax(-1)

    assert_matches_eager(windows, (torch.randn(4, 41),), (torch.randn(5, 8),), dynamic=True)
