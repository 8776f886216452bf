"""Random ops that the backward pass computes again."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

recomputed = partial(checkpoint, use_reentrant=False)


def compiled(fn, **options):
    return torch.compile(fn, backend="fusewright", fullgraph=True, options=options)


def noisy(x):
    """Linear in `x`, so that at ones the gradient is the result."""
    y = F.dropout(x, 0.5) * torch.empty_like(x).uniform_(1, 2) * torch.rand(())
    return y * (torch.poisson(x.detach()) + 1) * torch.bernoulli(x.detach() * 0.9)


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize(
    ("settings", "fn", "eager_random"),
    [
        ({"activation_memory_budget": 0.9}, noisy, False),
        ({"activation_memory_budget": 0.0}, noisy, False),
        ({"activation_memory_budget": 0.0}, noisy, True),
        ({"activation_memory_budget": 0.0}, partial(recomputed, noisy), False),
        ({"aggressive_recomputation": True}, noisy, False),
    ],
)
def test_the_gradient_has_the_numbers_of_the_forward_pass(settings, fn, eager_random):
    x = torch.ones(30, 20, requires_grad=True)
    torch._dynamo.mark_dynamic(x, 0)
    with torch._functorch.config.patch(settings):
        y = compiled(fn, eager_random=eager_random)(x)
        y.sum().backward()
    assert y.any()
    assert_close(x.grad, y)


def test_a_budget_of_0_saves_a_seed_and_no_mask():
    x, sizes = torch.ones(64, requires_grad=True), []
    with (
        torch._functorch.config.patch(activation_memory_budget=0.0),
        torch.autograd.graph.saved_tensors_hooks(
            lambda t: sizes.append(t.numel()) or t, lambda t: t
        ),
    ):
        compiled(lambda x: F.dropout(x).sin())(x)
    assert sorted(sizes) == [1, 64]


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_checkpoint_under_autocast(is_inside):
    def block(x):
        return F.dropout(x, 0.25).float()

    x = torch.ones(200, requires_grad=True)
    with torch.autocast("cpu"):
        y = compiled(partial(recomputed, block))(x) if is_inside else recomputed(compiled(block), x)
    y.sum().backward()
    assert_close(x.grad, y)


@pytest.mark.parametrize("draw", [torch.randn_like, lambda x: torch.empty_like(x).exponential_()])
def test_two_draws_that_look_alike_stay_apart(draw):
    x = torch.ones(50, requires_grad=True)
    assert compiled(lambda x: x * (draw(x) - draw(x)))(x).all()
