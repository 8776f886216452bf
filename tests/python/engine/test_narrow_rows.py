"""Slices and gathers are pushed back through the graph."""

import re

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from support.harness import assert_matches_eager


def layer(x, w):
    h = F.layer_norm(x + F.gelu(x @ w), [x.shape[-1]])
    return torch.cat([h, h.cumsum(-1)], -1).softmax(-1)


def attention(x, w, causal=False):
    q = (x @ w).unflatten(-1, (2, -1)).transpose(1, 2)
    k = x.unflatten(-1, (2, -1)).transpose(1, 2)
    return F.scaled_dot_product_attention(q, k, k, is_causal=causal).transpose(1, 2).flatten(2)


def inputs(batch=3, length=20):
    return torch.randn(batch, length, 8), torch.randn(8, 8) / 3, torch.randint(length, (batch,))


# Each with the elements that its matmul must still compute, of 3 x 20 x 8.
READERS = {
    "first": (lambda x, w, i: layer(x, w)[:, 0], 24),
    "last": (lambda x, w, i: layer(x, w)[:, -1:], 24),
    "strided": (lambda x, w, i: layer(x, w)[:, 1:7:2], 72),
    "one sequence": (lambda x, w, i: layer(x, w)[1], 160),
    "two axes": (lambda x, w, i: layer(x, w)[1, 2], 8),
    "columns": (lambda x, w, i: (x @ w).tanh()[..., 2:4], 120),
    "one for each": (lambda x, w, i: layer(x, w)[torch.arange(len(i)), i], 24),
    "from the end": (lambda x, w, i: layer(x, w)[:, -1 - i[:2]], 48),
    "gather": (lambda x, w, i: layer(x, w).gather(1, i[:, None, None].expand(-1, 1, 16)), 24),
    "strided operand": (lambda x, w, i: layer(x.transpose(0, 1), w)[0], 24),
    "first query": (lambda x, w, i: attention(x, w)[:, 0], 24),
    "first causal queries": (lambda x, w, i: attention(x, w, True)[:, :2], 48),
    "last causal query": (lambda x, w, i: attention(x, w, True)[:, -1], 24),
    "middle causal query": (lambda x, w, i: attention(x, w, True)[:, 2], 480),
    "mixed rows": (lambda x, w, i: (x @ w).softmax(1)[:, 0], 480),
    "most rows": (lambda x, w, i: layer(x, w)[:, 1:], 480),
    "other readers": (lambda x, w, i: ((h := layer(x, w))[:, 0] + 1, h.sum()), 480),
}


def products(report):
    shapes = re.findall(r"= matmul .* : f32(\[.*\])", report.graphs[0])
    return sum(torch.Size(eval(shape)).numel() for shape in shapes)


@pytest.mark.parametrize("name", READERS)
def test_only_the_rows_that_are_read_are_computed(name):
    reader, elements = READERS[name]

    def fn(x, w, i):
        return torch.utils._pytree.tree_map(lambda y: y * 2, reader(x, w, i))

    assert products(fw.explain(fn, *inputs())) == elements
    assert_matches_eager(fn, inputs())
    assert_matches_eager(fn, inputs(4, 11), inputs(2, 9), dynamic=True)


def test_it_can_be_disabled():
    report = fw.explain(lambda x, w, i: layer(x, w)[:, 0] * 2, *inputs(), disable=["narrow_rows"])
    assert products(report) == 480


@pytest.mark.parametrize("spread", [False, True])
def test_a_bad_index_still_raises(spread):
    def fn(x, w, i):
        return layer(x[:, :1].expand_as(x) if spread else x, w)[torch.arange(3), i]

    x, w, _ = inputs()
    with pytest.raises(IndexError, match="20"):
        torch.compile(fn, backend="fusewright")(x, w, torch.tensor([0, 20, 1]))
