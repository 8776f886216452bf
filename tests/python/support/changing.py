"""A module, and the ways in which a user may change it between two calls."""

import torch
from torch import nn

import fusewright as fw


class Tower(nn.Module):
    shift = 0.0

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout(1.0))
        self.settings, self.scale_0, self.requests = {"signs": [1]}, 1.0, 0

    @property
    def offset(self):
        return self.shift + getattr(self, "extra", 0)

    def forward(self, x: fw.Tensor([fw.Dim("M"), 4], torch.float32)):
        y = self.layers(x.to(self.layers[0].weight.dtype)) * self.settings["signs"][-1]
        return (y + self.offset) * getattr(self, f"scale_{len(x.shape) - 2}")


CHANGES = {
    "train": lambda m: m.train(),
    "a submodule": lambda m: m.layers.__setitem__(1, nn.Tanh()),
    "one more layer": lambda m: m.layers.append(nn.ReLU()),
    "a layer's setting": lambda m: setattr(m.layers[1], "eps", 3.0),
    "no bias": lambda m: setattr(m.layers[0], "bias", None),
    "a list": lambda m: m.settings["signs"].append(-1),
    "a class's attribute": lambda m: setattr(type(m), "shift", 1.0),
    "a new attribute": lambda m: setattr(m, "extra", 2),
    "a computed name": lambda m: setattr(m, "scale_0", 3.0),
    "a hook": lambda m: m.layers[0].register_forward_hook(lambda *_: torch.eye(4)[:1]),
    "a parametrization": lambda m: nn.utils.parametrize.register_parametrization(
        m.layers[0], "weight", nn.Tanh()
    ),
    "the dtype": lambda m: m.double(),
}
