"""Arguments that are equal, or have the same type, though Python code can tell them apart."""

import re
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import fusewright as fw

pytestmark = pytest.mark.usefixtures("without_gradients")


def moved(**entries):
    entries = OrderedDict(entries)
    entries.move_to_end(next(iter(entries)))
    return entries


@pytest.mark.parametrize(
    "values",
    [
        [{"a": "x", "b": "y"}, {"b": "y", "a": "x"}],
        [OrderedDict(a="x", b="y"), moved(a="x", b="y")],
        [{1: None}, {1.0: None}, {True: None}],
        [{(0, 1): None}, {(0, 1.0): None}],
        [{0.0: None}, {-0.0: None}],
        [frozenset([1]), frozenset([1.0])],
        [np.float32(0), -np.float32(0)],
        [complex(0, 0), complex(0, -0.0)],
    ],
    ids=repr,
)
def test_each_gets_its_own_trace(values):
    compiled = fw.compile(lambda x, value: (x + 1, repr(value)), fallback=False)
    assert [compiled(torch.ones(1), value)[1] for value in values] == [*map(repr, values)]


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_an_argument_is_reordered(kind):
    @fw.compile(fallback=False)
    def fn(entries):
        entries["a"] = entries.pop("a")
        return moved(**entries)

    for _ in range(2):
        result = fn(entries := kind(a=torch.ones(1), b=torch.zeros(1)))
        assert [(key, x.item()) for key, x in entries.items()] == [("b", 0), ("a", 1)]
        assert [(key, x.item()) for key, x in result.items()] == [("a", 1), ("b", 0)]


WEIGHT = nn.Parameter(torch.ones(2))
GAINS = {WEIGHT: 3}


@pytest.mark.parametrize("own_first", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x * (3 if x is WEIGHT else 1),
        lambda x: x * (3 if id(x) == id(WEIGHT) else 1),
        lambda x: x * GAINS.get(x, 1),
    ],
    ids=["is", "id", "key"],
)
def test_an_argument_may_be_one_of_its_own_tensors(fn, own_first):
    compiled, other = fw.compile(fn, fallback=False), nn.Parameter(torch.ones(2))
    for x in [WEIGHT, other, WEIGHT] if own_first else [other, WEIGHT, other]:
        assert compiled(x).tolist() == [3 if x is WEIGHT else 1] * 2


def test_an_argument_may_be_a_key_of_another():
    compiled = fw.compile(lambda x, gains: x * gains.get(x, 1), fallback=False)
    other = nn.Parameter(torch.ones(2))
    assert [compiled(x, GAINS)[0] for x in (other, WEIGHT, other)] == [1, 3, 1]


def test_code_that_cannot_tell_needs_one_trace():
    rows, before = [torch.randn(n) for n in range(60)], fw.stats().compiles
    compiled = fw.compile(lambda x: x * len(rows), fallback=False)
    for x in rows:
        assert_close(compiled(x), x * 60)
    assert fw.stats().compiles == before + 1


def test_a_file_may_not_take_an_argument_for_a_weight(tmp_path):
    compiled = fw.compile(lambda x: x * (3 if x is WEIGHT else 1))
    compiled(WEIGHT)
    with pytest.raises(fw.UnsupportedError, match="one of its own tensors"):
        compiled.save(tmp_path / "model.fw")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_requires_grad_is_eagers(mode):
    def fn(x):
        made = x, x[1:], x.view(1, -1).t(), x.detach(), x.detach()[1:], x.data, x + 1, WEIGHT[1:]
        return x * 2, x[1:], [y.requires_grad for y in made]

    compiled = fw.compile(fn, fallback=False)
    for x in (torch.ones(3), torch.ones(3, requires_grad=True), torch.ones(3)):
        with mode():
            assert_close(compiled(x), fn(x))


def test_a_gradient_is_recorded_within_no_grad():
    def fn(x):
        with torch.enable_grad():
            return x * 2

    x = torch.ones(2, requires_grad=True)
    assert fw.compile(fn)(x).requires_grad


def test_an_arguments_history_and_flag_are_left_to_eager():
    with torch.enable_grad():
        leaf, computed = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True) * 1
    compiled = fw.compile(lambda x: x * x.is_leaf)
    with pytest.warns(fw.FallbackWarning, match="how an argument was computed"):
        assert [compiled(x).item() for x in (leaf, computed)] == [1, 0]
    with pytest.warns(fw.FallbackWarning, match="requires_grad"):
        fw.compile(lambda x: x.requires_grad_(False) + 1)(leaf)
    assert not leaf.requires_grad


def test_a_comparison_of_sizes_is_a_bool_to_any_function():
    def fn(x):
        is_long = x.shape[0] > 2
        return x.sum(0, keepdim=is_long), torch.sort(x, 0, is_long).values, is_long is True

    compiled = fw.compile(fn, fallback=False)
    for x in map(torch.randn, range(20)):
        assert_close(compiled(x), fn(x))


SHAPES = [(3, 4), (1, 4), (3, 1), (0, 4), (3, 0), (1, 1), (2, 2)]


@pytest.mark.parametrize("shapes", [SHAPES, SHAPES[::-1][1:]], ids=["large first", "small first"])
@pytest.mark.parametrize(
    "is_contiguous",
    [
        lambda x: x.t().is_contiguous(),
        lambda x: (x * 2)[:, :1].is_contiguous(),
        lambda x: x[None].expand(x.shape[0], -1, -1).is_contiguous(),
        lambda x: x.repeat(1, 3)[:, : 2 * x.shape[1] : 2].t().flatten().is_contiguous(),
        lambda x: x[None, :, :, None].is_contiguous(memory_format=torch.channels_last),
    ],
    ids=["transposed", "sliced", "expanded", "reshaped", "channels last"],
)
def test_contiguity_at_sizes_of_zero_and_one(is_contiguous, shapes):
    compiled = fw.compile(lambda x: (x + 1, is_contiguous(x)), fallback=False)
    for x in map(torch.ones, shapes):
        assert compiled(x)[1] == is_contiguous(x), x.shape


@pytest.mark.parametrize("flat", [torch.flatten, torch.ravel, lambda x: x.reshape(-1)])
def test_a_write_reaches_the_input_where_eager_makes_no_copy(flat):
    def fn(x):
        flat(x.t()).add_(1)
        return x * 1

    compiled = fw.compile(fn, fallback=False)
    for shape in SHAPES:
        assert_close(compiled(torch.ones(shape)), fn(torch.ones(shape)))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic", "area"])
@pytest.mark.parametrize("how", [{"size": 3}, {"scale_factor": 2}, {"scale_factor": 0.5}], ids=repr)
def test_an_empty_image_is_resized_only_if_eager_can(mode, how):
    fn = partial(F.interpolate, mode=mode, **how)
    compiled = fw.compile(fn, fallback=False)
    for shape in [(2, 2, 4, 4), (0, 2, 4, 4), (2, 0, 4, 4), (2, 2, 0, 4), (2, 2, 1, 4)]:
        x = torch.randn(shape)
        try:
            expected = fn(x)
        except RuntimeError as error:
            with pytest.raises(RuntimeError, match=re.escape(str(error))):
                compiled(x)
        else:
            assert_close(compiled(x), expected)
