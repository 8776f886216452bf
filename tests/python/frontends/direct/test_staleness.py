"""A captured function follows what changes between calls, and leaves to eager what it cannot."""

import functools
import gc
import itertools
import random
import time
import warnings
import weakref
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.changing import CHANGES, Tower

pytestmark = pytest.mark.usefixtures("without_gradients")

FACTOR = 2.0


def test_a_module_is_followed_through_every_change():
    model, x = type("Own", (Tower,), {})().eval(), torch.randn(1, 4)
    compiled = fw.compile(lambda x: model(x), fallback=False)
    compiled(x)
    for name, change in CHANGES.items():
        if name == "a parametrization":
            model.layers[0]._forward_hooks.clear()
        change(model)
        assert_close(compiled(x), model(x), msg=name)
        model.eval()


def test_new_weights_and_known_modes_need_no_other_compilation():
    model, x = Tower(), torch.randn(3, 4)
    compiled = fw.compile(lambda x: model(x), fallback=False)
    compiled(x), model.eval(), compiled(x)
    before, former = fw.stats().compiles, weakref.ref(model.layers[0].weight)
    for is_training in (True, False) * 40:
        model.train(is_training).requests += 1
        assert_close(compiled(x), model(x))
    model.load_state_dict(Tower().state_dict(), assign=True)
    with torch.inference_mode():
        assert_close(compiled(x), model(x))
    assert fw.stats().compiles == before
    gc.collect()
    assert former() is None


def test_globals_closures_and_modules_among_the_arguments_are_followed(monkeypatch):
    activation, layer, x = torch.relu, nn.LeakyReLU(0.5), torch.randn(5)

    def fn(x, layer):
        return activation(layer(x)) * FACTOR

    compiled = fw.compile(fn, fallback=False)
    compiled(x, layer)
    activation = torch.sin
    assert_close(compiled(x, layer), fn(x, layer))
    monkeypatch.setitem(globals(), "FACTOR", 3.0)
    assert_close(compiled(x, layer), fn(x, layer))
    layer.negative_slope = 0.25
    assert_close(compiled(x, layer), fn(x, layer))
    assert_close(compiled(x, nn.Tanh()), fn(x, nn.Tanh()))


def test_what_the_caller_keeps_replacing_becomes_an_input():
    model, x = Tower().eval(), torch.randn(3, 4)
    compiled, before = fw.compile(lambda x: model(x), fallback=False), fw.stats().compiles
    for step in range(80):
        model.scale_0, model.extra = step / 8, torch.randn(4)
        assert_close(compiled(x), model(x))
    assert fw.stats().compiles <= before + 5


def linear_of(x: fw.Tensor([2, 4], torch.float32), layer=nn.Linear(4, 4)):  # noqa: B008
    return torch.einsum("ij,kj->ik", layer(x), x)


@pytest.mark.parametrize("fn", [linear_of, lambda x: linear_of(x)], ids=["typed", "captured"])
def test_autocast_takes_effect(fn):
    compiled, x = fw.compile(fn, fallback=False), torch.randn(2, 4)
    for enabled in (False, True, False):
        with torch.autocast("cpu", enabled=enabled):
            assert_close(compiled(x), fn(x), rtol=0.02, atol=0.02)


def test_calls_that_record_gradients_go_to_torch_compile():
    layer, x = nn.Linear(4, 2).requires_grad_(False), torch.randn(3, 4)
    compiled, before = fw.compile(layer, fallback=False), fw.stats().compiles
    with torch.enable_grad():
        assert not compiled(x).requires_grad
        layer.bias.requires_grad_()
        compiled(x).sum().backward()
    assert layer.bias.grad.tolist() == [3, 3]
    assert not compiled(x).requires_grad
    assert fw.stats().compiles == before + 3  # one trace, a forward and a backward


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.history, self.steps, self.last = None, 0, {}

    def forward(self, x):
        self.history = x if self.history is None else torch.cat([self.history, x])
        self.steps += 1
        self.last["mean"] = self.history.mean()
        return self.history.sum() / self.steps


def test_what_it_rebinds_is_rebound_on_every_call():
    ours, theirs, before = Streaming(), Streaming(), fw.stats().compiles
    compiled = fw.compile(ours, fallback=False)
    for x in torch.randn(60, 2):
        assert_close(compiled(x), theirs(x))
        assert_close(
            (ours.history, ours.steps, ours.last), (theirs.history, theirs.steps, theirs.last)
        )
    assert fw.stats().compiles <= before + 3


class Lazy(nn.Module):
    """Its first call differs from the others if `first` is not 1."""

    def __init__(self, first):
        super().__init__()
        self.first, self.is_ready, self.layer = first, False, nn.Tanh()

    def forward(self, x):
        if self.is_ready:
            return self.layer(x * 1)
        self.is_ready = True
        if self.first == 1:
            self.layer.register_forward_hook(lambda _, args, y: -y)
        return self.layer(x * self.first)


@pytest.mark.parametrize("first", [1, 2])
def test_a_first_call_may_set_the_module_up(first):
    compiled, theirs, x = fw.compile(Lazy(first), fallback=False), Lazy(first), torch.randn(3)
    for _ in range(3):
        assert_close(compiled(x), theirs(x))


def test_an_argument_that_it_also_reaches_by_name():
    notes = {"x": torch.ones(1)}

    def fn(given):
        given["x"] = given["x"] + 1
        return notes["x"] * 1

    with pytest.warns(fw.FallbackWarning, match="uses notes as an argument and by name"):
        assert fw.compile(fn)(notes).tolist() == [2]


def test_a_constant_in_a_cache_of_its_own_becomes_real():
    ramp = functools.cache(lambda: torch.arange(3.0) * 2)
    assert fw.compile(lambda x: x + ramp(), fallback=False)(torch.ones(3)).tolist() == [1, 3, 5]
    assert (type(ramp()), ramp().tolist()) == (torch.Tensor, [0, 2, 4])


def test_a_table_with_a_lookup_of_its_own_is_left_alone():
    class Instances(OrderedDict):
        def __getitem__(self, key):
            return super().__getitem__(key)()

    table, x = Instances(tanh=nn.Tanh), torch.randn(2)
    assert_close(fw.compile(lambda x: table["tanh"](x), fallback=False)(x), x.tanh())
    assert [*dict.values(table)] == [nn.Tanh]


def unrepeatable():
    log, counter, generator = [], itertools.count(), np.random.default_rng(0)
    return {
        "Python's random": lambda x: x * random.random(),
        "NumPy's random": lambda x: x * np.random.rand(),
        "draws from NumPy": lambda x: x * generator.normal(),
        "NumPy array": lambda x: torch.from_numpy(np.sin(x.numpy())),
        "changes log": lambda x: log.append(x + 1) or x * len(log),
        "iterator counter": lambda x: x * next(counter),
        "input or output": lambda x: print(x) or x,
        "the clock": lambda x: x * (time.time() > 0),
        "branches on random": lambda x: x + 1 if torch.rand(()) < 0.5 else x,
        "one for each size": lambda x: sum(x[i] for i in range(len(x))),
        "one for each size or value": lambda x: x * int(x.sum()),
    }


@pytest.mark.parametrize("reason", unrepeatable())
def test_what_no_trace_can_repeat_runs_in_eager_with_one_warning(reason, capsys):
    def results(fn):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        return [fn(torch.ones(n)) for n in range(1, 21)], capsys.readouterr().out

    fn, before = unrepeatable()[reason], fw.stats().compiles
    with warnings.catch_warnings(record=True, action="always") as caught:
        actual, printed = results(fw.compile(fn))
    expected, printed_by_eager = results(unrepeatable()[reason])
    assert_close(actual, expected)
    assert printed == printed_by_eager
    (warning,) = caught
    assert reason in str(warning.message)
    assert (warning.filename, warning.lineno) == (__file__, fn.__code__.co_firstlineno)
    assert fw.stats().compiles <= before + 8


def test_it_compiles_again_once_the_cause_is_gone():
    layer, seen, x = nn.Tanh(), [], torch.randn(2)
    compiled, before = fw.compile(layer), fw.stats().compiles
    hook = layer.register_forward_hook(lambda _, args, y: seen.append(y))
    with pytest.warns(fw.FallbackWarning, match="changes seen"):
        compiled(x), compiled(x)
    assert_close(seen, [x.tanh()] * 2)
    hook.remove()
    assert_close(compiled(x), x.tanh())
    assert fw.stats().compiles == before + 1


def test_a_fallback_can_be_forbidden():
    with pytest.raises(fw.UnsupportedError, match=r"(?s)fallback=False.*random.*test_staleness"):
        fw.compile(lambda x: x * random.random(), fallback=False)(torch.ones(1))
