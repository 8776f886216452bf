"""Sorting and selection in sequences that are long enough to be sampled, or cut into parts."""

import pytest
import torch

from support.harness import EXACT, NAN, assert_matches_eager


def sequences(length, dtype):
    noise = torch.randn(length, dtype=torch.float64)
    with_nan = noise.clone()
    with_nan[[5, 77]] = NAN if dtype.is_floating_point else 0
    masked = torch.where(noise > 3, noise, -1e4)
    kinds = noise, noise.sort().values, -noise.sort().values, noise.round(), masked, with_nan
    return [(100 * x).to(dtype) for x in (*kinds, noise * 0)]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64], ids=str)
def test_any_order_of_the_data(dtype, dynamic):
    def fn(x):
        tops = [x.topk(k).values for k in (3, 300)]
        return tuple(x.sort(stable=True)), tops, x.median(), x.kthvalue(4000).values

    calls = [(x + 0,) for x in sequences(20_011, dtype)]
    assert_matches_eager(fn, *calls, dynamic=dynamic, tol=(0, 1e-30))


def test_a_sample_that_misleads():
    """Every key that the kernel samples is far below the others, so its bounds miss the median."""
    length, i = 2**14, torch.arange(1024)
    x = torch.rand(length)
    x[16 * i + i * 0x9E37 % 0x10000 * 16 // 0x10000] -= 10
    assert_matches_eager(torch.median, (x,), tol=EXACT)
