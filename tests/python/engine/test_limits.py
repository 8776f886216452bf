"""Very long graphs, and what lies beyond the limits."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import fusewright as fw
from bench.scaling import FAMILIES
from fusewright import _native
from support.harness import assert_matches_eager


@pytest.mark.usefixtures("uncached_llvm")
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_a_long_graph_needs_little_stack_and_few_distinct_kernels(family):
    usual = threading.stack_size(512 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            program = pool.submit(family.compile, 2000).result().program
    finally:
        threading.stack_size(usual)
    assert 0 < len(program.code_bytes()) < 10


def test_a_chain_of_views_may_be_longer_than_python_s_stack():
    def views(x: fw.Tensor([2, 3], torch.float32)):
        for _ in range(1001):
            x = x.t()
        return x, x + 1

    x = torch.randn(2, 3)
    torch.testing.assert_close(fw.compile(views, fallback=False)(x), views(x))


def test_many_shuffles_in_a_row():
    def shuffles(x):
        for _ in range(20):
            x = x.t().reshape(6, 10) + 1
        return x

    assert_matches_eager(shuffles, (torch.randn(6, 10),))


def test_a_tensor_may_have_64_axes_and_no_more():
    x = torch.randn(2, 3, *[1] * 61, 2)
    assert_matches_eager(lambda x: (x.transpose(0, -1) * 2).sum(1), (x,))
    with pytest.raises(fw.InvalidInputError, match="got 65 axes, expected at most 64"):
        fw.sym.Graph(f"graph(%x: f32{[1] * 65}) {{ return }}")


def test_a_graph_may_have_a_million_nodes_and_no_more():
    builder = _native.Builder(_native.Graph())
    for _ in range(1_000_000):
        builder.iota(1)
    with pytest.raises(fw.UnsupportedError, match="at most 1000000 nodes"):
        builder.iota(1)
