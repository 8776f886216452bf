"""Matrix products and attention against eager."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from support.harness import EXACT, FLOATS, INF, assert_matches_eager, runnable, sample

# Sums of products of small whole numbers are exact in any order, so misplacement cannot hide.
SIZES = [(1, 1, 1), (1, 70, 33), (5, 3, 1), (7, 1, 9), (16, 64, 48), (37, 129, 53), (130, 700, 150)]


def whole(*shape, dtype=torch.float32):
    return torch.randint(1, 4, shape).to(dtype)


def products(a, b, a_t, b_t, bias):
    return a @ b, a_t.t() @ b, F.linear(a, b_t, bias).relu(), a_t.t() @ b_t.t() - a @ b * 2


def operands(m, k, n, dtype=torch.float32):
    return tuple(whole(*shape, dtype=dtype) for shape in ((m, k), (k, n), (k, m), (n, k), (n,)))


@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_every_transposition(sizes):
    assert_matches_eager(products, operands(*sizes), tol=EXACT)


def test_siblings_that_take_different_schedules_each_find_the_weight_packed():
    def two_towers(q, d, w):
        return F.linear(q, w), F.linear(d, w)

    calls = [(whole(m, 96), whole(n, 96), whole(64, 96)) for m, n in [(2, 200), (150, 3), (7, 9)]]
    assert_matches_eager(two_towers, *calls, tol=EXACT, dynamic=True)


def test_dynamic_sizes():
    calls = [operands(*sizes) for sizes in [(9, 11, 13), (2, 3, 4), *SIZES[-3:]]]
    assert_matches_eager(products, *calls, tol=EXACT, dynamic=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_siblings_share_packed_rows_whichever_tile_those_choose(dtype):
    def fn(x, wide, narrow, across):
        return F.linear(x, wide), F.linear(x, narrow), x @ across

    weights = [whole(*shape, dtype=dtype) for shape in ((200, 1100), (140, 1100), (1100, 150))]
    calls = [(whole(rows, 1100, dtype=dtype), *weights) for rows in (48, 49, 64, 65, 128, 250)]
    assert_matches_eager(fn, *calls, tol=EXACT, dynamic=True)


@pytest.mark.parametrize("dtype", [*FLOATS[1:], torch.int32, torch.int64, torch.int8], ids=str)
def test_dtypes(dtype):
    assert_matches_eager(products, operands(19, 13, 35, dtype), tol=EXACT)


@pytest.mark.parametrize("target", ["x86-64", "avx2", "avx512", "neon"])
def test_targets(target):
    def fn(x, w):
        hidden = F.layer_norm(F.gelu(x @ w), (35,)).floor().bfloat16()[None, None]
        return (x @ w).softmax(-1), F.scaled_dot_product_attention(*[x[None, None]] * 3), hidden

    assert_matches_eager(fn, (torch.randn(19, 13), torch.randn(13, 35)), target=runnable(target))


@pytest.mark.parametrize("dynamic", [False, True])
def test_batches_vectors_and_scaling(dynamic):
    def fn(a, b, v, c):
        batched = a @ b, a @ b[0], a[0] @ b, torch.einsum("bmk,bkn->nbm", a, b), a[:, ::2] @ b
        vectors = a[0] @ v, v @ b[0], v @ v, torch.addmv(a[0, :, 0], a[0], v, beta=2)
        scaled = torch.baddbmm(c, a, b, beta=0.5, alpha=-2), torch.addmm(c, a[0], b[0], alpha=3)
        return batched, vectors, scaled

    args = whole(3, 9, 21), whole(3, 21, 18), whole(21), whole(18)
    assert_matches_eager(fn, args, tol=EXACT, dynamic=dynamic)


def attention_inputs(dtype, queries, keys, width=24):
    q, k, v = (sample(dtype, 2, length, 4, width) for length in (queries, keys, keys))
    mask = torch.rand(2, 1, queries, keys) < 0.7
    mask[0, 0, 0] = False  # a query that sees nothing
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), mask


def attentions(q, k, v, mask):
    attend = F.scaled_dot_product_attention
    bias = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -INF)[1, 0] + k[0, 0, :, 0]
    return {
        "plain": attend(q, k, v),
        "causal": attend(q, k, v, is_causal=True, scale=0.3),
        "masked": attend(q, k, v, mask),
        "padded": attend(q, k, v, mask[:, :, -1:]),
        "biased": attend(q, k, v, bias),
        "grouped": attend(q, k[:, :2], v[:, :2], enable_gqa=True),
    }


@pytest.mark.parametrize("lengths", [(1, 9), (17, 17), (70, 33), (40, 600)], ids=str)
def test_attention(lengths):
    assert_matches_eager(attentions, attention_inputs(torch.float32, *lengths))


def test_attention_with_dynamic_sizes():
    calls = [attention_inputs(torch.float32, *sizes) for sizes in [(5, 7), (33, 130, 16), (3, 6)]]
    assert_matches_eager(attentions, *calls, dynamic=True)


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_attention_in_other_dtypes(dtype):
    # Eager rounds the softmax weights to the dtype before it applies them to values of about 1.
    tolerance = max(2 * torch.finfo(dtype).eps, 1e-12)
    assert_matches_eager(attentions, attention_inputs(dtype, 19, 45), tol=(tolerance, tolerance))


def test_attention_that_pytorch_expands():
    q, k, v, mask = (x[0] for x in attention_inputs(torch.float32, 9, 11))
    assert_matches_eager(F.scaled_dot_product_attention, (q, k, v[..., :5], mask))


MEMORY_PROBE = """
import resource, torch, torch.nn.functional as F

def attend(x, keep):
    mask = keep[None, None, None, :].expand(1, 1, len(keep), len(keep))
    return F.scaled_dot_product_attention(x, x, x, mask)

compiled = torch.compile(attend, backend="fusewright", dynamic=True, options={"fallback": False})
peaks = []
for length in (64, 16384):
    compiled(torch.randn(1, 1, length, 8), torch.rand(length) < 0.9)
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
print(peaks[1] - peaks[0])
"""


def test_attention_memory_is_not_quadratic():
    growth = int(subprocess.check_output([sys.executable, "-c", MEMORY_PROBE]))
    assert growth < 16384**2 // 4  # a quarter of a byte for each score


def test_very_many_tiny_products_are_elementwise_work():
    def fn(points, rotation, frames):
        return points @ rotation, rotation @ points.T, frames @ frames.mT

    inputs = torch.randn(2001, 3), torch.randn(3, 3), torch.randn(501, 4, 2)
    assert {kernel.kind for kernel in fw.explain(fn, *inputs).kernels} == {"map"}
    assert_matches_eager(fn, inputs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_long_depth_is_split(dynamic):
    def fn(x, w):
        return F.linear(x, w)

    calls = [(torch.randn(rows, 9), torch.nn.Parameter(torch.randn(7, 9))) for rows in (5003, 6)]
    assert_matches_eager(fn, *calls, grad=True, dynamic=dynamic, tol=(1e-4, 1e-3))
