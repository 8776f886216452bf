"""Forward and backward graphs."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from harness import assert_matches_eager

REORDERED_SUM = (1e-4, 1e-4)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_network_trains_without_fallback(dynamic):
    model = nn.Sequential(
        nn.Linear(6, 20), nn.GELU(), nn.LayerNorm(20), nn.Linear(20, 5), nn.LogSoftmax(-1)
    )
    calls = [(torch.randn(batch, 3, 6, requires_grad=True),) for batch in (4, 7)]
    assert_matches_eager(model, *calls, grad=True, dynamic=dynamic, tol=REORDERED_SUM)


def test_activations_views_and_losses():
    def fn(x, y):
        activations = F.relu, F.silu, F.elu, F.softplus, F.leaky_relu, F.hardtanh, F.hardswish
        smooth = x.tanh(), x.sigmoid(), x.softmax(0), x.pow(3), x.var(1), x.amax(1), F.mish(x)
        moved = (
            x[1],
            x[:, ::2] * 2,
            torch.cat([x, y]).t() * 2,
            x.detach() * y,
            x.expand(2, -1, -1) * 2,
        )
        return [f(x) for f in activations], smooth, moved, F.mse_loss(x, y), F.smooth_l1_loss(x, y)

    args = torch.randn(4, 9, requires_grad=True), torch.randn(4, 9, requires_grad=True)
    assert_matches_eager(fn, args, grad=True, tol=REORDERED_SUM)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_transformer_trains_with_fallback(dynamic):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(11, 16), layer)
    calls = [(torch.randint(11, shape),) for shape in ((2, 5), (3, 7))]
    assert_matches_eager(
        model, *calls, grad=True, dynamic=dynamic, tol=REORDERED_SUM, fallback=True
    )


def test_a_gradient_that_is_a_negative_view():
    x = torch.randn(7, requires_grad=True)
    y = torch.compile(lambda x: x * x, backend="fusewright")(x)
    y.backward(torch._neg_view(torch.ones(7)))
    assert torch.equal(x.grad, -2 * x.detach())
