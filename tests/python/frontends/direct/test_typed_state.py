"""The tensors and the other values that a typed function reaches by itself."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.changing import CHANGES, Tower
from support.typed import Counter, M, N, f32, typed


@pytest.mark.parametrize("subject", [lambda m: m, lambda m: m.forward])
def test_state_is_shared(subject):
    model, x = Counter(), torch.randn(3, 4)
    compiled, rows = fw.compile(subject(model)), model.rows
    compiled(x)
    model.first.weight.data.copy_(2 * torch.eye(4))
    assert_close(compiled(x), 4 * x)
    assert model.rows is rows
    assert rows == 6
    functional = compiled.overloads[()]._runner.source.functional
    assert (functional.state_names, functional.mutated) == (["rows", "first.weight"], [0])


def test_state_is_named_by_the_way_to_it():
    tables = {"shift": [torch.ones(2)]}

    @fw.compile
    def fn(x: f32(2), scale=torch.ones(2)):  # noqa: B008
        return (x + tables["shift"][0]) * scale * LATER

    assert_close(fn(torch.ones(2)), 2 * LATER)
    names = fn.overloads[()]._runner.source.functional.state_names
    assert names == ["tables.shift.0", "scale", "LATER"]


LATER = torch.tensor([3.0, 4.0])


def test_a_traced_tensor_may_not_be_kept():
    model, log, total = Counter(), [], torch.zeros(())
    rows, start = model.rows, total

    def fn(x):
        nonlocal total
        model.rows, total = model.rows + 1, total + x.sum()
        log.append(x)

    with pytest.raises(fw.UnsupportedError, match=r"assigns to log, model.rows, total,"):
        typed(fn, f32(M)).overloads[()]
    assert model.rows is rows
    assert total is start
    assert not log


def test_an_input_keeps_its_shape():
    with pytest.raises(fw.UnsupportedError, match="changes the shape"):
        typed(lambda x: x.t_(), f32(M, N)).overloads[()]


@fw.compile
def doubled(x: f32(N)):
    return x * 2


class Scaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(2))
        self.compiled = fw.compile(self.forward)

    def forward(self, x: f32(2)):
        return x * self.scale


def test_torch_compile_takes_it_into_its_graph():
    compiled = torch.compile(lambda x: doubled(x) + 1, backend="fusewright", fullgraph=True)
    assert compiled(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_reads_its_own_weights(clone):
    assert clone(doubled) is doubled
    model, x = Scaler(), torch.ones(2)
    model.compiled(x)
    other = clone(model)
    other.scale.fill_(3)
    assert (model.compiled(x).tolist(), other.compiled(x).tolist()) == ([1, 1], [3, 3])


def test_a_weight_that_no_longer_fits_is_named():
    model = Scaler()
    model.compiled(torch.ones(2))
    model.scale.data = torch.ones(3)
    with pytest.raises(fw.InvalidInputError, match=r"scale is f32\[3\]"):
        model.compiled(torch.ones(2))


# Changes after the first call


@torch.no_grad()
def test_a_module_is_followed_through_every_change():
    model, x = type("Own", (Tower,), {})().eval(), torch.randn(1, 4)
    compiled = fw.compile(model, fallback=False)
    (program,) = compiled.overloads.values()
    for name, change in CHANGES.items():
        if name == "a parametrization":
            model.layers[0]._forward_hooks.clear()
        change(model)
        assert_close([compiled(x), program(x)], [model(x)] * 2, msg=name)
        model.eval()


@torch.no_grad()
def test_new_weights_and_known_modes_need_no_other_compilation():
    model, x = Tower(), torch.randn(3, 4)
    compiled = fw.compile(model)
    compiled(x), model.eval(), compiled(x)
    before, former = fw.stats().compiles, weakref.ref(model.layers[0].weight)
    for is_training in (True, False):
        model.train(is_training)
        model.requests += 1
        model.scale_0 = float("1.0")
        assert_close(compiled(x), model(x))
    model.load_state_dict(Tower().state_dict(), assign=True)
    assert_close(compiled(x), model(x))
    assert fw.stats().compiles == before
    gc.collect()
    assert former() is None


def test_names_that_are_bound_again_are_followed(monkeypatch):
    first = second = torch.ones(2)
    activation, table = torch.relu, np.ones(2, np.float32)

    def fn(x: f32(2)):
        return activation(x * first + second) * LATER * torch.tensor(table)

    compiled, x = fw.compile(fn), torch.randn(2)
    compiled(x)
    second = torch.randn(2)
    assert_close(compiled(x), fn(x))
    activation = torch.sin
    assert_close(compiled(x), fn(x))
    monkeypatch.setitem(globals(), "LATER", torch.randn(2))
    assert_close(compiled(x), fn(x))
    table[0] = 5
    assert_close(compiled(x), fn(x))


def test_a_deep_copy_of_an_overload_reads_the_copied_model():
    model, x = Scaler(), torch.ones(2)
    model.program = model.compiled.overloads[()]
    other = copy.deepcopy(model)
    other.scale.fill_(3)
    assert (model.program(x).tolist(), other.program(x).tolist()) == ([1, 1], [3, 3])
