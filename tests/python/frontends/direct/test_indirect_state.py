"""State that a function reads by other means than a plain attribute, global or closure.

Each case yields a function that reads a 1, and then changes that to a 3.
"""

import contextvars
import itertools
import operator
import os
import queue
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType, ModuleType

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusewright as fw

pytestmark = pytest.mark.usefixtures("without_gradients")


class Settings:
    def __init__(self):
        self.q_gain = 1.0


def environment(patch):
    yield lambda x: x * float(os.environ.get("SOME_GAIN", "1"))
    patch.setenv("SOME_GAIN", "3")


def context_variable(patch):
    gain = contextvars.ContextVar("gain", default=1.0)
    yield lambda x: x * gain.get()
    gain.set(3.0)


def event(patch):
    flag = threading.Event()
    yield lambda x: x * (3 if flag.is_set() else 1)
    flag.set()


def function_attribute(patch):
    def scaled(x):
        return x * getattr(scaled, "gain", 1)

    yield lambda x: scaled(x)
    scaled.gain = 3


def reloaded_code(patch):
    def scaled(x):
        return x * 1

    yield lambda x: scaled(x)
    scaled.__code__ = (lambda x: x * 3).__code__


def weak_reference(patch):
    reference = weakref.ref(settings := Settings())
    yield lambda x: x * reference().q_gain
    settings.q_gain = 3.0


def all_attributes(patch):
    settings = Settings()
    yield lambda x: x * sum(vars(settings).values())
    settings.q_gain = 3.0


def name_with_a_suffix(patch):
    settings = Settings()
    yield lambda x: x * sum(getattr(settings, f"{letter}_gain") for letter in "qq") / 2
    settings.q_gain = 3.0


def attribute_getter(patch):
    settings, get = Settings(), operator.attrgetter("q_gain.real")
    yield lambda x: x * get(settings)
    settings.q_gain = 3.0


def member_of_a_set(patch):
    members = {settings := Settings()}
    yield lambda x: x * sum(member.q_gain for member in members)
    settings.q_gain = 3.0


def method_of_a_view(patch):
    get = MappingProxyType(gains := {0: 1}).get
    yield lambda x: x * get(0)
    gains[0] = 3


def import_in_a_function(patch):
    patch.setitem(sys.modules, "some_settings", module := ModuleType("some_settings"))
    module.GAIN = 1

    def scaled(x):
        from some_settings import GAIN

        return x * GAIN

    yield scaled
    module.GAIN = 3


def another_class(patch):
    class Tripling(nn.Identity):
        def forward(self, x):
            return x * 3

    layer = nn.Identity()
    yield lambda x: layer(x)
    layer.__class__ = Tripling


def patched_layer(patch):
    layer = nn.ReLU()
    yield lambda x: layer(x)
    patch.setattr(nn.ReLU, "forward", lambda self, x: x * 3)


def patched_function(patch):
    layer = nn.ReLU()
    yield lambda x: layer(x)
    patch.setattr(F, "relu", lambda x, inplace: x * 3)


def patched_attention(patch):
    yield lambda x: F.scaled_dot_product_attention(x, x, x)
    patch.setattr(F, "scaled_dot_product_attention", lambda q, k, v: v * 3)


def frozen_weight(patch):
    weight = nn.Parameter(torch.ones(1))
    yield lambda x: x * (1 if weight.requires_grad else 3)
    weight.requires_grad_(False)


def shape_of_a_weight(patch):
    weight = torch.ones(1)
    yield lambda x: x * weight.shape[0]
    weight.data = torch.ones(3)


CASES = [
    *(environment, context_variable, event, function_attribute, reloaded_code, weak_reference),
    *(all_attributes, name_with_a_suffix, attribute_getter, member_of_a_set, method_of_a_view),
    *(import_in_a_function, another_class, patched_layer, patched_function, patched_attention),
    *(frozen_weight, shape_of_a_weight),
]


@pytest.mark.parametrize("is_typed", [False, True], ids=["captured", "typed"])
@pytest.mark.parametrize("case", CASES)
def test_a_change_takes_effect(case, is_typed, monkeypatch):
    steps, x = case(monkeypatch), torch.ones(1, 1)
    fn = next(steps)

    def typed(x: fw.Tensor([1, 1], torch.float32)):
        return fn(x)

    compiled = fw.compile(typed if is_typed else fn, fallback=False)
    assert compiled(x).item() == 1
    next(steps, None)
    assert compiled(x).item() == 3


def test_each_thread_reads_its_own_local():
    local = threading.local()
    compiled = fw.compile(lambda x: x * local.gain, fallback=False)

    @torch.no_grad()
    def call(gain):
        local.gain = gain
        return compiled(torch.ones(1)).item()

    with ThreadPoolExecutor(1) as pool:
        assert [call(1), pool.submit(call, 3).result(), call(1)] == [1, 3, 1]


def test_an_attribute_of_an_argument_is_followed():
    compiled, x = fw.compile(lambda x: x * getattr(x, "gain", 1), fallback=False), torch.ones(1)
    assert compiled(x).item() == 1
    for x.gain in (3, 5):
        assert compiled(x).item() == x.gain


def test_attributes_are_set_on_arguments_and_results():
    @fw.compile(fallback=False)
    def fn(x):
        y = x * 2
        x.is_seen, y.scale = True, x.sum()
        return y

    for x in (torch.ones(2), torch.ones(3)):
        assert fn(x).scale == len(x)
        assert x.is_seen


def test_the_gradient_of_an_argument_is_read_in_eager():
    compiled, x = fw.compile(lambda x: x * 1 if x.grad is None else x - x.grad), torch.ones(1)
    x.grad = torch.full((1,), 3.0)
    with pytest.warns(fw.FallbackWarning, match="an argument's .grad"):
        assert compiled(x).item() == -2


def test_a_loop_over_a_lasting_iterator_runs_in_eager():
    steps = itertools.count()
    compiled = fw.compile(lambda x: sum(y * i for y, i in zip([x], steps, strict=False)))
    with pytest.warns(fw.FallbackWarning, match="advances"):
        assert [compiled(torch.ones(1)).item() for _ in range(3)] == [0, 1, 2]


def test_a_queue_is_filled_in_eager():
    calls = queue.SimpleQueue()
    compiled = fw.compile(lambda x: calls.put(1) or x * 2)
    with pytest.warns(fw.FallbackWarning, match="queue"):
        compiled(torch.ones(1)), compiled(torch.ones(1))
    assert calls.qsize() == 2


def test_tensors_and_sizes_have_their_usual_types():
    def fn(x):
        class Meta(type):
            pass

        made = Meta("Made", (), {})
        classes = isinstance(made, type), type(made) is Meta, type(int) is type
        return x * 2, type(x + 1) is torch.Tensor, type(x.shape[0]) is int, *classes

    assert fw.compile(fn, fallback=False)(torch.ones(2))[1:] == (True,) * 5
