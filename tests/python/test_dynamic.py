"""Sizes and numbers that are known only at run time."""

import math

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from harness import EXACT, assert_matches_eager


def test_batch_and_length_need_one_compile():
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, dropout=0)
    compiled = torch.compile(layer, backend="fusewright", dynamic=True, options={"fallback": False})
    before = fw.stats().compiles
    with torch.no_grad():
        for batch, length in [(3, 7), (2, 2), (5, 100), (16, 33)]:
            x = torch.randn(batch, length, 32)
            torch.testing.assert_close(compiled(x), layer(x))
    assert fw.stats().compiles == before + 1


def test_formulas_of_sizes():
    def fn(x, k):
        n = x.shape[0]
        integers = n**2 - k, max(n, 6), math.ceil(n / 4), math.floor(k / 3), int(n * 0.7), n % k
        return [x + i for i in integers], x[: int(n * 0.7)] * 2, integers, n > k

    calls = [(torch.randn(n), k) for n, k in [(9, 4), (5, 7), (12, 5)]]
    assert_matches_eager(fn, *calls, tol=EXACT, dynamic=True)


def test_floats_made_from_sizes():
    def fn(x, scale):
        n = x.shape[-1]
        attended = F.scaled_dot_product_attention(x, x, x, scale=1 / math.sqrt(n))
        return attended, x * scale, x.clamp(max=n / 10), x > n**-0.5, x.new_full((2,), n / 3), n / 2

    calls = [(torch.randn(1, 2, 3, n), scale) for n, scale in [(8, 0.5), (5, -1.25)]]
    assert_matches_eager(fn, *calls, dynamic=True)


def test_item_is_no_fallback():
    def fn(x, count):
        n = count.item()
        torch._check(n >= 0)
        return (
            torch.arange(n) * 2,
            x * x[0].item(),
            x.clamp(min=x[1].item()),
            n + 1,
            x[0].item() > 0,
        )

    calls = [(torch.randn(5), torch.tensor(n)) for n in (3, 0, 7)]
    assert_matches_eager(fn, *calls, tol=EXACT)


def test_a_failed_runtime_assert_raises():
    def fn(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        return x[:n] + 1

    calls = [(torch.randn(4), torch.tensor(n)) for n in (2, 5, -1, 4)]
    assert_matches_eager(fn, *calls, raises=RuntimeError)


@pytest.mark.parametrize("dynamic", [False, True])
def test_kernels_use_sizes_that_depend_on_data(dynamic):
    def fn(x):
        kept = x[x[:, 0] > 0]
        return kept * kept.shape[0], kept.sum(0), kept.t(), torch.cat([kept, x]), kept.shape[0]

    calls = [(torch.randn(6, 3) + shift,) for shift in (0, -9, 9)]
    assert_matches_eager(fn, *calls, dynamic=dynamic, fallback=True)


def test_indexing_what_turns_out_empty_raises():
    calls = [(torch.tensor(values),) for values in ([0, 3], [0, 0], [1, 1])]
    either = IndexError, RuntimeError  # tracing turns the check into a runtime assert
    assert_matches_eager(lambda x: x.nonzero()[0] + 1, *calls, raises=either, fallback=True)
