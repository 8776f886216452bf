"""Tiny random models of many architectures: nothing falls back, and the results are eager's."""

import copy

import pytest
import torch

import fusewright as fw
from support.hub import relative_error
from support.tiny_models import ARCHITECTURES, FINE_TUNING, build, fine_tune, text


def compiled(fn, **how):
    return torch.compile(fn, backend="fusewright", options={"fallback": False}, **how)


def results(model, inputs):
    return [x for x in model(**inputs).values() if isinstance(x, torch.Tensor)]


def gradients(model, run, inputs):
    """The first result, and the gradient of all the parameters as one vector."""
    y = run(**inputs)[0]
    cotangent = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y.dtype)
    grads = torch.autograd.grad(y, list(model.parameters()), cotangent, materialize_grads=True)
    return y, torch.cat([grad.flatten() for grad in grads])


def assert_as_accurate_as_eager(ours, eagers, truth):
    """In 16 bits the two round in different places, so each is held against float32."""
    assert ours.dtype == eagers.dtype
    assert (ours - truth).norm() < 1.5 * (eagers - truth).norm()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_inference(name):
    model, inputs = build(name)
    before = fw.stats().compiles
    with torch.no_grad():
        actual, expected = results(compiled(model, fullgraph=True), inputs), results(model, inputs)
    assert fw.stats().compiles == before + 1
    assert expected
    for ours, eagers in zip(actual, expected, strict=True):
        assert ours.stride() == eagers.stride()
        assert relative_error(ours, eagers) < 1e-5


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("llama", torch.bfloat16), ("convnext", torch.bfloat16), ("t5", torch.float16)],
    ids=str,
)
def test_a_model_in_16_bits(name, dtype):
    model, inputs = build(name)
    inputs = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
    widened = {key: x.float() if x.is_floating_point() else x for key, x in inputs.items()}
    with torch.no_grad():
        ours, eagers = (run(**inputs)[0] for run in (compiled(model.to(dtype)), model))
        assert_as_accurate_as_eager(ours, eagers, model.float()(**widened)[0])


def test_training_under_autocast():
    model, inputs = build("llama")
    truths = gradients(model, model, inputs)
    ours, eagers = (
        gradients(model, torch.autocast("cpu", torch.bfloat16)(run), inputs)
        for run in (compiled(model), model)
    )
    for three in zip(ours, eagers, truths, strict=True):
        assert_as_accurate_as_eager(*three)


def test_a_resnet_trains():
    model, inputs = build("resnet")
    reference = copy.deepcopy(model.train())
    actual = gradients(model, compiled(model), inputs)
    for ours, eagers in zip(actual, gradients(reference, reference, inputs), strict=True):
        assert relative_error(ours, eagers) < 1e-4
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


def test_checkpointed_layers_train():
    model, inputs = build("gpt2", resid_pdrop=0, embd_pdrop=0, attn_pdrop=0, use_cache=False)
    model.train().activation_checkpointing_enable()
    actual = gradients(model, compiled(model, fullgraph=True), inputs)
    for ours, eagers in zip(actual, gradients(model, model, inputs), strict=True):
        assert relative_error(ours, eagers) < 1e-5


def test_fine_tuning_follows_eagers_loss():
    model, _ = build("distilbert", **FINE_TUNING)
    batches = [text(4) | {"labels": torch.tensor([0, 1, 1, 0])} for _ in range(2)] * 10
    expected = fine_tune(copy.deepcopy(model), batches, lambda fn: fn, rate=2e-3)
    before = fw.stats().compiles
    actual = fine_tune(model, batches, compiled, rate=2e-3)
    assert fw.stats().compiles == before + 3  # forward, backward and update
    assert expected[-1] < expected[0] / 2
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
