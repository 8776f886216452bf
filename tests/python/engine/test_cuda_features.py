"""What was built for CPUs either compiles for CUDA or falls back, and gives eager's answers."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.gpu import gpu
from support.tiny_models import DECODER, prompt

pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture(autouse=True)
def on_the_gpu():
    with gpu():
        yield


def integers(*shape):
    """Their sums are exact in any order, so they quantize alike."""
    return torch.randint(-9, 10, shape).float()


def quantized(layer, format, *shape, **how):
    return fw.quantize(nn.Sequential(layer), format, **how), integers(*shape)


def on(function, *shapes):
    return lambda: (function, *map(torch.randn, shapes))


# Each makes a function and its arguments. True if all of it has kernels.
FEATURES = {
    "math": (on(lambda x: x.sin().atan2(x.expm1()) + F.mish(x) + x.abs() ** -1.5, (70,)), True),
    "gamma": (on(lambda x: x.abs().lgamma() + x.tanh().erfinv(), (70,)), True),
    "selection": (on(lambda x: (x.topk(3), x.median(1), x.kthvalue(2)), (5, 40)), False),
    "scan": (on(lambda x: x.logcumsumexp(1), (5, 40)), False),
    "layout": (on(lambda x: F.pad(x.roll(2, 1).flip(0), (1, 2)).T.contiguous(), (5, 40)), True),
    "as_strided": (on(lambda x: (x + 1).as_strided((4, 4), (2, 3), 1) * 2, (40,)), True),
    "depthwise": (lambda: (nn.Conv2d(4, 4, 3, 2, 1, groups=4), torch.randn(2, 4, 9, 9)), True),
    "convolution": (lambda: (nn.Conv2d(4, 8, 3), torch.randn(2, 4, 9, 9)), False),
    "fft": (on(lambda x: torch.fft.rfft(x, 24).abs(), (3, 24)), True),
    "cdist": (on(torch.cdist, (5, 7), (6, 7)), True),
    "bag": (lambda: (nn.EmbeddingBag(9, 8), torch.randint(9, (4, 3))), False),
    "lstm": (lambda: (nn.LSTM(4, 8), torch.randn(5, 2, 4)), True),
    "int4": (lambda: quantized(nn.Linear(128, 32), "int4", 3, 128), False),
    "int8": (
        lambda: quantized(nn.Conv2d(128, 128, 1), "int8", 1, 128, 3, 3, activations=True),
        True,
    ),
}


@pytest.mark.parametrize("name", FEATURES)
def test_a_feature(name):
    make, has_kernels = FEATURES[name]
    function, *args = make()
    before = fw.stats().compiles
    with warnings.catch_warnings(record=True, action="always", category=fw.FallbackWarning) as said:
        actual = fw.compile(function, target="cuda")(*args)
    assert_close(actual, function(*args), rtol=1e-4, atol=1e-4)
    assert fw.stats().compiles == before + 1
    assert (not said) == has_kernels, [str(x.message) for x in said]


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_lower_precision_is_still_float32(precision):
    x, w = torch.randn(130, 256), torch.randn(256, 256)
    actual = fw.compile(torch.mm, target="cuda", precision=precision, fallback=False)(x, w)
    assert_close(actual, x @ w, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
def test_generation(kind):
    config = transformers.AutoConfig.for_model(kind, **DECODER)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    fast, before = fw.accelerate(copy.deepcopy(model), target="cuda"), fw.stats().compiles
    how = prompt() | {"min_new_tokens": 4, "max_new_tokens": 4, "do_sample": False}
    assert fast.generate(**how).tolist() == model.generate(**how).tolist()
    assert fw.stats().compiles == before + 2
