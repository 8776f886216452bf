"""Reductions and normalizations against eager."""

import pytest
import torch
import torch.nn.functional as F

from fusewright._base.torch_release import torch_release
from support.harness import FLOATS, INF, INTEGERS, NAN, assert_matches_eager, each, sample

DIMS = [0, -1, (0, 2), None]


def over(dims, op):
    return lambda x: [op(x, dim) for dim in dims]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_computed_16_bit_value_meets_its_own_extremes(dtype):
    ops = {
        "row": lambda x: (y := x * x) == y.amax(1, keepdim=True),
        "column": lambda x: (y := x + x.flip(0)) >= y.amax(0),
        "above_least": lambda x: ((y := x - x.flip(1)) - y.min()).sqrt().isnan(),
        "widened": lambda x: (y := (x * x.flip(0)).float()) == y.max().to(x.dtype).float(),
        "computed_twice": lambda x: x * x.flip(1) == (x * x.flip(1)).amax(0),
        "sorted": lambda x: (y := x + x.flip(1)) >= y.topk(3).values[:, -1:],
    }
    assert_matches_eager(each(ops), (torch.randn(8, 33).to(dtype),))


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool], ids=str)
def test_reductions_of_any_dtype(dtype):
    ops = {
        "sum": over(DIMS, torch.sum),
        "sum_kept": lambda x: x.sum((1, 2), keepdim=True, dtype=torch.float64),
        "prod": lambda x: x.prod(0),
        "amax": over([1, (0, 2), ()], torch.amax),
        "amin": over([0, 2], torch.amin),
        "any": over([0, 2, (0, 1), ()], torch.any),
        "whole": lambda x: (x.max(), x.min(), x.all(), x.count_nonzero(), *x.aminmax(dim=1)),
    }
    assert_matches_eager(each(ops), (sample(dtype, 3, 5, 37),))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.uint8], ids=str)
def test_the_first_extreme_wins_and_nan_beats_all(dtype):
    x = sample(torch.uint8, 4, 5, 37).to(dtype)
    if dtype.is_floating_point:
        x[1, 2, 20:23], x[2, 0], x[3, 3, 36] = NAN, -INF, INF
    ops = {
        "argmax": over([0, 2, None], torch.argmax),
        "argmin": lambda x: x.argmin(1, keepdim=True),
        "max": lambda x: tuple(x.max(-1)),
        "min": lambda x: tuple(x.min(0, keepdim=True)),
    }
    assert_matches_eager(each(ops), (x,))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_statistics(dtype, dynamic):
    ops = {
        "mean": over(DIMS, torch.mean),
        "var": over(DIMS, torch.var),
        "std": lambda x: x.std(1, correction=0, keepdim=True),
        "var_mean": lambda x: (torch.var_mean(x, 2), torch.std_mean(x, 0, correction=2)),
        "nansum": lambda x: x.where(x > 0, NAN).nansum(1),
        "logsumexp": lambda x: (x + 3).logsumexp((0, 2)),
        "norm": lambda x: [torch.linalg.vector_norm(x, p, 2) for p in (2, 1, 0, 3, INF, -INF)],
    }
    calls = [(sample(dtype, 3, 5, 37),), (sample(dtype, 9, 4, 6).transpose(0, 1),)]
    assert_matches_eager(each(ops), *calls, dynamic=dynamic)


def test_reductions_of_rank_0():
    def fn(x):
        return x.sum(0), x.mean(), x.argmax(), *x.max(0), x.softmax(0), x.logsumexp(-1), x.any()

    assert_matches_eager(fn, (torch.tensor(2.5),))


def test_a_long_sum_stays_accurate():
    assert_matches_eager(lambda x: (x.sum(), x.sum(0), x.mean(1)), (torch.rand(300_000, 3),))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_softmax_and_norms(dtype, dynamic):
    ops = {
        "softmax": lambda x, w: [x.softmax(dim) for dim in (0, 1, -1)],
        "log_softmax": lambda x, w: x.log_softmax(-1),
        "layer_norm": lambda x, w: F.layer_norm(x, w.shape, w, w.flip(0)),
        "layer_norm_2d": lambda x, w: F.layer_norm(x, x.shape[1:]),
        "rms_norm": lambda x, w: F.rms_norm(x, w.shape, w),
        "normalize": lambda x, w: F.normalize(x, dim=1),
    }
    args = sample(dtype, 3, 6, 37), sample(dtype, 37)
    assert_matches_eager(each(ops), args, dynamic=dynamic)


MISREPORTED = pytest.mark.xfail(
    torch_release() == (2, 14), reason="tracing takes a group norm's result for contiguous"
)


@pytest.mark.parametrize(
    "layout",
    [torch.contiguous_format, pytest.param(torch.channels_last, marks=MISREPORTED)],
    ids=str,
)
def test_norms_over_channels(layout):
    def fn(x, weight, bias):
        batch = F.batch_norm(x, bias.flip(0), weight.abs() + 1, weight, bias)
        return batch, F.group_norm(x, 2, weight, bias), F.instance_norm(x, None, None, weight, bias)

    x = torch.randn(2, 6, 5, 7).contiguous(memory_format=layout)
    assert_matches_eager(fn, (x, torch.randn(6), torch.randn(6)))


def test_the_norm_of_one_element_does_not_overflow():
    assert_matches_eager(lambda x: x.norm(dim=1), (torch.tensor([[1e30], [-1e-30]]),), tol=(0, 0))


def test_a_long_dot_product_does_not_drift():
    x = torch.randn(2**23)
    actual = torch.compile(lambda x: x.dot(x), backend="fusewright")(x)
    assert actual.item() == pytest.approx(x.double().dot(x.double()).item(), rel=1e-6)
