"""Pooling, and the other ops on windows: what PyTorch's operator samples do not show."""

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from support.harness import EXACT, INF, NAN, assert_matches_eager, each

MAX_POOLS = {
    "1d": lambda x: F.max_pool1d(x.flatten(2), 3, 2, 1, return_indices=True),
    "2d": lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True),
    "ceil": lambda x: F.max_pool2d(x, (2, 3), 2, (1, 0), ceil_mode=True, return_indices=True),
    "dilated": lambda x: F.max_pool2d(x, 2, 1, 1, dilation=(2, 3), return_indices=True),
    "3d": lambda x: F.max_pool3d(x, 2, (1, 2, 3), 1, return_indices=True),
    "adaptive": lambda x: F.adaptive_max_pool2d(x, (4, 5), return_indices=True),
    "adaptive 3d": lambda x: F.adaptive_max_pool3d(x, (2, 1, 13), return_indices=True),
}

AVERAGE_POOLS = {
    "tiles": lambda x: F.avg_pool2d(x, 2),
    "padded": lambda x: F.avg_pool2d(x, 3, 1, 1),
    "ceil": lambda x: F.avg_pool2d(x, 3, 2, (0, 1), ceil_mode=True),
    "inside": lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
    "divisor": lambda x: F.avg_pool3d(x, 2, 3, 1, divisor_override=5),
    "adaptive": lambda x: F.adaptive_avg_pool2d(x, (4, 5)),
    "adaptive 3d": lambda x: F.adaptive_avg_pool3d(x, (2, None, 13)),
}


def images(dynamic, **how):
    shapes = [(2, 3, 8, 10), (4, 5, 11, 7)] if dynamic else [(2, 3, 8, 10)]
    return [(torch.randn(shape, **how),) for shape in shapes]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("pools", [MAX_POOLS, AVERAGE_POOLS], ids=["max", "average"])
def test_pools_and_their_gradients(pools, dynamic):
    calls = images(dynamic, requires_grad=True)
    assert_matches_eager(each(pools), *calls, grad=True, dynamic=dynamic)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_channels_last(dtype):
    x = torch.randn(2, 20, 8, 10).to(dtype, memory_format=torch.channels_last)
    pools = {name: AVERAGE_POOLS[name] for name in ("tiles", "inside")}
    pools |= {name: MAX_POOLS[name] for name in ("2d", "ceil", "adaptive")}
    pools["even"] = lambda x: F.adaptive_avg_pool2d(x, (4, 5))
    pools["unpool"] = lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2)
    assert_matches_eager(each(pools), (x,))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_global_pool_keeps_channels_last_for_later_ops(dynamic):
    def fn(x):
        pooled = F.adaptive_avg_pool2d(x * 2, 1)
        return pooled.flatten(1) + 1, F.interpolate(pooled, 3), pooled * x

    calls = [
        (x.to(memory_format=torch.channels_last).requires_grad_(),) for (x,) in images(dynamic)
    ]
    assert_matches_eager(fn, *calls, dynamic=dynamic, grad=True)
    assert_matches_eager(fn, *calls, dynamic=dynamic)


def test_ties_and_nan_choose_eagers_index():
    values = torch.tensor([-INF, -INF, -INF, -INF, 1.0, 1.0, INF, NAN])
    x = values[torch.randint(len(values), (2, 3, 8, 10))]
    x[0, 0] = -INF
    assert_matches_eager(each(MAX_POOLS), (x,), tol=EXACT)


def test_an_infinity_stays_in_its_own_adaptive_windows():
    x = torch.randn(1, 2, 7, 9)
    x[0, 0, 3, 4] = INF
    assert_matches_eager(AVERAGE_POOLS["adaptive"], (x,))


def test_a_pool_and_its_activation_are_one_kernel():
    report = fw.explain(lambda x: F.max_pool2d(x.relu(), 2) * 2, torch.randn(2, 3, 8, 8))
    assert len(report.kernels) == 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_fractional_pools_and_unpooling(dynamic):
    def fn(x, samples):
        flat = F.fractional_max_pool2d(x, (2, 3), (4, 3), _random_samples=samples[..., :2])
        deep = F.fractional_max_pool3d(
            x[:, :, None].expand(-1, -1, 5, -1, -1), 2, 3, None, True, samples
        )
        peaks = F.max_pool2d(x, 2, return_indices=True)
        return flat, deep, F.max_unpool2d(*peaks, 2, output_size=x.shape[2:])

    calls = [(x, torch.rand(*x.shape[:2], 3)) for (x,) in images(dynamic, requires_grad=True)]
    assert_matches_eager(fn, *calls, grad=True, dynamic=dynamic)


def test_unpooling_checks_its_indices():
    calls = [(torch.randn(1, 1, 2), torch.tensor([[[0, last]]])) for last in (3, 4)]
    assert_matches_eager(lambda x, i: F.max_unpool1d(x, i, 2), *calls, raises=RuntimeError)


@pytest.mark.parametrize("dynamic", [False, True])
def test_patches_and_their_gradients(dynamic):
    def fn(x):
        overlapping = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": 1, "stride": (1, 2)}
        columns, tiles = F.unfold(x, **overlapping), F.unfold(x, 2, stride=2)
        return (
            columns,
            F.fold(columns * 2, x.shape[2:], **overlapping),
            F.fold(tiles * 2, x.shape[2:], 2, stride=2),
            x.unfold(3, 3, 2) * 2,
        )

    assert_matches_eager(fn, *images(dynamic, requires_grad=True), grad=True, dynamic=dynamic)
