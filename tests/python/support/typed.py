"""Shorthands for functions with typed signatures."""

import copy
import inspect
import itertools

import torch
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.harness import sample

B, M, N = fw.Dim("B"), fw.Dim("M"), fw.Dim("N")


def f32(*shape):
    return fw.Tensor(shape, torch.float32)


def flags(*shape):
    return fw.Tensor(shape, torch.bool)


def typed(fn, *types, **options):
    """`fn` under this signature."""

    def wrapper(*args):
        return fn(*args)

    wrapper.__signature__ = inspect.Signature(
        inspect.Parameter("xyzw"[i], inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
        for i, kind in enumerate(types)
    )
    return fw.compile(wrapper, **options)


def assert_serves_all_sizes(fn, *types, smallest=0):
    """From one compilation, with eager's results and changes to the arguments."""
    compiled, before = typed(fn, *types, fallback=False), fw.stats().compiles
    for sizes in [(3, 6, 5), *itertools.product({smallest, 1, 2}, repeat=3)]:
        values = dict(zip((B, M, N), sizes, strict=True))
        ours = [sample(x.dtype, *(values.get(n, n) for n in x.shape)) for x in types]
        theirs = copy.deepcopy(ours)
        with torch.no_grad():
            expected = fn(*theirs)
        assert_close((compiled(*ours), ours), (expected, theirs), equal_nan=True)
    assert fw.stats().compiles == before + 1


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("rows", torch.zeros((), dtype=torch.int64))

    def forward(self, x: f32(M, 4)):
        self.rows += x.shape[0]
        return self.second(self.first(x))
