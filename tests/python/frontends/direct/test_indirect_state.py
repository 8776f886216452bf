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
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType, ModuleType, SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusewright as fw

pytestmark = pytest.mark.usefixtures("without_gradients")


class Settings:
    def __init__(self):
        self.q_gain = 1.0


class Flags:
    """Settings in a form that `monkeypatch` can restore."""

    precision = property(
        lambda _: torch.backends.mkldnn.conv.fp32_precision,
        lambda _, value: setattr(torch.backends.mkldnn.conv, "fp32_precision", value),
    )
    is_deterministic = property(
        lambda _: torch.are_deterministic_algorithms_enabled(),
        lambda _, value: torch.use_deterministic_algorithms(value),
    )


FLAGS = Flags()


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


def order_of_keys(patch):
    gains = {"a": 1, "b": 3}
    yield lambda x: x * next(iter(gains.values()))
    gains["a"] = gains.pop("a")


def order_of_an_ordered_dict(patch):
    gains = OrderedDict(a=1, b=3)
    yield lambda x: x * next(iter(gains.values()))
    gains.move_to_end("a")


def type_of_a_key(patch):
    table = {(1,): None}
    yield lambda x: x * sum(1 if type(key) is int else 3 for (key,) in table)
    table[(1.0,)] = table.pop((1,))


def type_of_a_member(patch):
    members = {1}
    yield lambda x: x * sum(1 if type(member) is int else 3 for member in members)
    members.clear(), members.add(1.0)


def one_attribute_for_another(patch):
    settings = Settings()
    yield lambda x: x * getattr(settings, "boost", 1)
    del settings.q_gain
    settings.boost = 3


def computed_name(patch):
    settings = Settings()
    yield lambda x: x * getattr(settings, "niag_q"[::-1])
    settings.q_gain = 3.0


def computed_name_of_a_new_attribute(patch):
    settings = Settings()
    yield lambda x: x * (3 if hasattr(settings, "TSOOB"[::-1].lower()) else 1)
    settings.boost = True


def many_computed_names(patch):
    settings = SimpleNamespace(**{chr(0x3B1 + i): Settings() for i in range(16)})
    yield lambda x: x * max(getattr(settings, chr(0x3B1 + i)).q_gain for i in range(16))
    getattr(settings, chr(0x3B1 + 15)).q_gain = 3.0


def computed_getter(patch):
    settings = Settings()
    yield lambda x: x * operator.attrgetter("niag_q"[::-1])(settings)
    settings.q_gain = 3.0


def global_by_its_name(patch):
    patch.setitem(globals(), "GAIN", 1)
    yield lambda x: x * globals()["GAIN"]
    globals()["GAIN"] = 3


def weak_dictionary(patch):
    gains = weakref.WeakKeyDictionary({(key := Settings()): 1})
    yield lambda x: x * gains[key]
    gains[key] = 3


def deterministic_algorithms(patch):
    yield lambda x: x * (3 if torch.are_deterministic_algorithms_enabled() else 1)
    patch.setattr(FLAGS, "is_deterministic", True)


def flag_of_a_back_end(patch):
    yield lambda x: x * (1 if torch.backends.mkldnn.enabled else 3)
    patch.setattr(torch.backends.mkldnn, "enabled", False)


def precision_of_a_back_end(patch):
    yield lambda x: x * (3 if torch.backends.mkldnn.conv.fp32_precision == "bf16" else 1)
    patch.setattr(FLAGS, "precision", "bf16")


def initial_seed(patch):
    torch.manual_seed(1)
    yield lambda x: x * torch.initial_seed()
    torch.manual_seed(3)


CASES = [
    *(environment, context_variable, event, function_attribute, reloaded_code, weak_reference),
    *(all_attributes, name_with_a_suffix, attribute_getter, member_of_a_set, method_of_a_view),
    *(import_in_a_function, another_class, patched_layer, patched_function, patched_attention),
    *(frozen_weight, shape_of_a_weight, order_of_keys, order_of_an_ordered_dict, type_of_a_key),
    *(type_of_a_member, one_attribute_for_another, computed_name, computed_name_of_a_new_attribute),
    *(many_computed_names, computed_getter, global_by_its_name, weak_dictionary, initial_seed),
    *(deterministic_algorithms, flag_of_a_back_end, precision_of_a_back_end),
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


def test_a_store_under_a_computed_name_is_repeated():
    settings = Settings()

    @fw.compile(fallback=False)
    def fn(x):
        name = "niag_q"[::-1]
        setattr(settings, name, getattr(settings, name) + 1)
        setattr(settings, name.upper(), x * 2)
        return x * getattr(settings, name)

    for count in (2, 3, 4, 5):
        assert fn(torch.full((1,), count)).item() == count * count
        assert (settings.q_gain, settings.Q_GAIN.item()) == (count, 2 * count)


def test_a_lasting_change_of_a_flag_runs_in_eager(monkeypatch):
    def fn(x):
        was_enabled, torch.backends.mkldnn.enabled = torch.backends.mkldnn.enabled, False
        return x * was_enabled

    compiled = fw.compile(fn)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", True)
    with pytest.warns(fw.FallbackWarning, match="_set_mkldnn_enabled"):
        assert [compiled(torch.ones(1)).item() for _ in range(2)] == [1, 0]
    torch.backends.mkldnn.enabled = True
    assert [compiled(torch.ones(1)).item() for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(
    "fn", [lambda x: x * globals()["gain".upper()], lambda x: eval("x * GAIN")], ids=["key", "eval"]
)
def test_a_computed_global_is_read_in_eager(fn, monkeypatch):
    compiled = fw.compile(fn)
    monkeypatch.setitem(globals(), "GAIN", 1)
    with pytest.warns(fw.FallbackWarning, match="any variable"):
        assert compiled(torch.ones(1)).item() == 1
    globals()["GAIN"] = 3
    assert compiled(torch.ones(1)).item() == 3


@pytest.mark.parametrize("kind", [dict, OrderedDict])
def test_a_lasting_dict_is_reordered_in_eager(kind):
    gains = kind(a=1, b=3)

    def fn(x):
        first, *_ = gains
        gains[first] = gains.pop(first)
        return x * gains[first]

    compiled = fw.compile(fn)
    with pytest.warns(fw.FallbackWarning, match="changes gains"):
        assert [compiled(torch.ones(1)).item() for _ in range(4)] == [1, 3, 1, 3]


def test_tracing_a_deletion_leaves_the_order_alone():
    gains = {"a": 1, "b": 3}

    @fw.compile(fallback=False)
    def fn(x):
        first, *_ = gains.values()
        gains.pop("a", None)
        return x * first

    assert [fn(torch.ones(1)).item() for _ in range(2)] == [1, 3]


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
