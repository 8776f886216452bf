"""A random op with an explicit seed operand, so that recomputing it gives the same numbers."""

import itertools
from typing import Any

import torch

from fusewright._lowerings.registry import LOWERINGS, Result, lowers
from fusewright._lowerings.tensor import Tensor


def with_seed(seed: torch.Tensor | None, op: Any, *args: Any, **kwargs: Any) -> Any:
    """Run `op` with this seed. The seed is None for a random op that will draw nothing."""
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
