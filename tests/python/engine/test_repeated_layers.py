"""Layers that are lowered once still use their own buffers, sizes, constants and source lines."""

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw

pytestmark = pytest.mark.usefixtures("without_gradients")


def test_layers_that_differ_in_one_thing():
    weights = torch.randn(6, 40, 40)

    def layer(x, q, k, gain):
        return (x @ q * gain).softmax(0) + (x @ k).cumsum(0)

    def fn(x, y):
        a, b, c, d, e, f = weights
        return [layer(*each) for each in [(x, a, b, 2), (y, c, d, 2), (x, e, f, 3), (y, a, a, 2)]]

    compiled = fw.compile(fn, fallback=False)
    for rows in [(3, 70), (70, 1), (0, 9)]:
        inputs = [torch.randn(n, 40) / 8 for n in rows]
        assert_close(compiled(*inputs), fn(*inputs), rtol=1e-5, atol=1e-5)


def test_a_failed_check_names_its_own_layer():
    def fn(first, i, second, j):
        x = first[i].cumsum(0)
        y = second[j].cumsum(0)
        return x, y

    compiled, good, bad = fw.compile(fn), torch.tensor([0, 1]), torch.tensor([0, 9])
    compiled(torch.ones(3), good, torch.ones(5), good.clone())
    with pytest.raises(IndexError, match=r"(?s)size 3.*x = first"):
        compiled(torch.ones(3), bad, torch.ones(5), good)
    with pytest.raises(IndexError, match=r"(?s)size 5.*y = second"):
        compiled(torch.ones(3), good, torch.ones(5), bad)
