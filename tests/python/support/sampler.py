"""A small model with a bit of everything that a file can hold. The files in tests/files are of it,
so it must not change."""

import torch
from torch.export import Dim, export


class Sampler(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.arange(40.0).cos().view(10, 4))
        self.weight = torch.nn.Parameter(torch.arange(64.0).sin().view(4, 16))
        self.register_buffer("total", torch.zeros(16))
        self.register_buffer("calls", torch.tensor(100))

    def forward(self, ids, extra, mode="plain"):
        y = torch.nn.functional.embedding(ids, self.table) @ self.weight + extra["shift"]
        self.total += y.sum(0)
        self.calls += 1
        signed = torch.cond(y.sum() > 0, lambda x: x.sin(), lambda x: -x, (y,))
        (small,) = torch.while_loop(lambda x: x.abs().sum() > 1, lambda x: (x / 2,), (y,))
        return {
            "values": (signed, small),
            "odd": ids[ids % 2 == 1],
            "state": [self.total * 1, self.calls * 1],
            "rows": ids.shape[0],
            "noise": torch.rand(4),
            "mode": mode,
        }


def exported():
    example = torch.tensor([1, 2, 3]), {"shift": 5}, "plain"
    shapes = {0: Dim("rows", max=4096)}, {"shift": Dim.DYNAMIC}, None
    return export(Sampler(), example, dynamic_shapes=shapes)
