"""A compiled `optimizer.step()`, and the `_foreach_` ops that it is made of."""

from functools import partial

import pytest
import torch
from torch.optim import SGD, AdamW

import fusewright as fw
from support.harness import assert_matches_eager

OPTIMIZERS = {
    "sgd": partial(SGD, momentum=0.9, weight_decay=0.01, nesterov=True),
    "adamw": partial(AdamW, weight_decay=0.1),
    "amsgrad": partial(AdamW, amsgrad=True, maximize=True),
}


def train(make_optimizer, wrap, scheduled=False):
    """The parameters and the optimizer's state at the end, and the compiles of each step."""
    torch.manual_seed(0)
    parameters = [torch.randn(shape, requires_grad=True) for shape in ((7, 19), (19,), ())]
    optimizer = make_optimizer(parameters)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7) if scheduled else None
    step, compiles = wrap(optimizer.step), []
    for _ in range(6):
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        before = fw.stats().compiles
        step()
        compiles.append(fw.stats().compiles - before)
        if schedule:
            schedule.step()
    return (parameters, optimizer.state_dict()["state"]), compiles


def assert_trains_like_eager(make_optimizer, scheduled=False):
    compiled = partial(torch.compile, backend="fusewright", options={"fallback": False})
    expected, _ = train(make_optimizer, lambda step: step, scheduled)
    actual, compiles = train(make_optimizer, compiled, scheduled)
    torch.testing.assert_close(actual, expected)
    return compiles


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_match_eager_and_stop_compiling(name, foreach):
    compiles = assert_trains_like_eager(partial(OPTIMIZERS[name], lr=0.1, foreach=foreach))
    assert compiles[0] == 1
    assert not any(compiles[2:])  # SGD's first step makes its momentum, and so is another graph


@pytest.mark.parametrize(("name", "foreach"), [("sgd", False), ("sgd", True), ("adamw", False)])
def test_a_learning_rate_in_a_tensor_follows_its_schedule(name, foreach):
    def make_optimizer(parameters):
        return OPTIMIZERS[name](parameters, lr=torch.tensor(0.1), foreach=foreach)

    compiles = assert_trains_like_eager(make_optimizer, scheduled=True)
    assert compiles[0] == 1
    assert not any(compiles[2:])


def test_gradients_are_clipped():
    def fn(parameters, grads):
        for parameter, grad in zip(parameters, grads, strict=True):
            parameter.grad = grad
        return torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)

    lists = [[torch.randn(5, 3), torch.randn(7)] for _ in range(2)]
    assert_matches_eager(fn, tuple(lists))


def test_each_form_of_a_foreach_op():
    def fn(xs, ys, factor):
        return [
            torch._foreach_add(xs, ys, alpha=2),
            torch._foreach_sub(xs, [1.5, 2]),
            torch._foreach_mul(xs, factor),
            torch._foreach_div(xs, 3),
            torch._foreach_pow(2, xs[1:]),
            torch._foreach_pow(xs, [2, 3]),
            torch._foreach_lerp(xs, ys, 0.25),
            torch._foreach_maximum(xs, ys),
            torch._foreach_clamp_max(xs, 0.5),
            torch._foreach_addcmul(xs, ys, ys, 0.5),
            torch._foreach_addcdiv(xs, xs, ys, [0.5, 2]),
            torch._foreach_sigmoid(xs),
            torch._foreach_norm(xs, 1),
            torch.ops.aten._foreach_max(xs),
        ]

    xs, ys = ([torch.randn(5, 3).t(), torch.randn(7).double()] for _ in range(2))
    assert_matches_eager(fn, (xs, ys, torch.tensor(3.0)))
