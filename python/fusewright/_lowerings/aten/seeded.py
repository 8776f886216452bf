"""An op whose random numbers follow from an operand, so that it can be run twice alike."""

import itertools
from typing import Any

import torch

from fusewright._lowerings.registry import LOWERINGS, Result, lowers
from fusewright._lowerings.tensor import Tensor


def with_seed(seed: torch.Tensor | None, op: Any, *args: Any, **kwargs: Any) -> Any:
    """None is for an op that could draw random numbers, but will not."""
    with torch.random.fork_rng(devices=[]):
        if seed is not None:
            torch.default_generator.manual_seed(int(seed))
        return op(*args, **kwargs)


@lowers(with_seed)
def _with_seed(out: Result, seed: Tensor | None, op: object, *args: Any, **kwargs: Any) -> Any:
    graphs_keys = out.emitter.keys
    out.emitter.keys = None if seed is None else (seed + number for number in itertools.count())
    try:
        return LOWERINGS[op](out, *args, **kwargs)
    finally:
        out.emitter.keys = graphs_keys
