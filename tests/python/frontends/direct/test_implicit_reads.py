"""A trace follows what Python reads for the code: in a constructor, a format or a pattern."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw

pytestmark = pytest.mark.usefixtures("without_gradients")

SETTINGS = SimpleNamespace(gain=2.0, steps=0)


class Helper:
    def __init__(self, settings):
        self.factor = settings.gain


class Derived(Helper):
    pass


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.factor, self.calls = SETTINGS.gain, SETTINGS.steps

    def forward(self, x):
        return x * self.factor


@dataclass
class Scaled:
    factor: float

    def __post_init__(self):
        self.factor *= SETTINGS.gain


class Shown:
    def __str__(self):
        return str(SETTINGS.gain)


SCALED, SHOWN, TEMPLATE = Scaled(1.0), Shown(), "{0.gain:.1f}"


def matched(x):
    match SETTINGS:
        case SimpleNamespace(gain=factor):
            return x * factor


READERS = {
    "constructor": lambda x: x * Helper(SETTINGS).factor,
    "inherited": lambda x: x * Derived(SETTINGS).factor,
    "module": lambda x: Layer()(x),
    "replace": lambda x: x * replace(SCALED, factor=3.0).factor,
    "str": lambda x: x * float(f"{SHOWN}"),
    "format": lambda x: x * float("{.gain}".format(*[SETTINGS])),
    "template": lambda x: x * float(TEMPLATE.format(SETTINGS)),
    "pattern": matched,
}


@pytest.mark.parametrize("name", READERS)
def test_a_change_takes_effect(name, monkeypatch):
    fn, x = READERS[name], torch.randn(3)
    compiled = fw.compile(fn, fallback=False)
    for gain in (2.0, 5.0):
        monkeypatch.setattr(SETTINGS, "gain", gain)
        assert_close(compiled(x), fn(x))


def test_the_constructor_of_the_model_itself_costs_no_trace(monkeypatch):
    layer, x = Layer(), torch.randn(3)
    compiled = fw.compile(layer, fallback=False)
    for step in range(60):  # more than there may be traces
        monkeypatch.setattr(SETTINGS, "steps", step)
        layer.calls = step
        assert_close(compiled(x), layer(x))
