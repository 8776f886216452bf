"""Calls in which a mutated input aliases the others differently than when it was traced.

Dynamo has no guard for that, and the functional graph has lost the order of reads and writes that
decides the results. Dynamo's own graph still has that order, so it runs instead.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from fusewright._base.errors import OverlapError
from fusewright._base.fallback import Fallback, Warner, forbid
from fusewright._base.options import Options
from fusewright._fx.source import first_line
from fusewright._torch.private import base_of


def only_as_merged(compiled: Callable[..., Any], examples: Sequence[Any]) -> Callable[..., Any]:
    """Guard the aliasing: AOTAutograd merges overlapping inputs into a base, at fixed offsets."""
    storages = {
        i: x.untyped_storage()
        for i, x in enumerate(examples)
        if isinstance(x, torch.Tensor) and x.layout == torch.strided
    }
    sharers = Counter(storages.values())
    positions = [i for i, storage in storages.items() if sharers[storage] > 1]
    traced = _arrangement([examples[i] for i in positions])

    def run(*arguments: Any) -> Any:
        if _arrangement([arguments[i] for i in positions]) != traced:
            raise OverlapError("it was traced for a changed input whose memory overlaps otherwise")
        return compiled(*arguments)

    return run


def _arrangement(tensors: Sequence[torch.Tensor]) -> list[Hashable]:
    storages = [x.untyped_storage() for x in tensors]
    return [
        (storages.index(storage), storage.nbytes(), _layout(x), _layout(base_of(x)))
        for x, storage in zip(tensors, storages, strict=True)
    ]


def _layout(x: torch.Tensor | None) -> Hashable:
    return None if x is None else (x.storage_offset(), x.shape, x.stride())


def eager_on_overlap(
    compiled: Callable[..., Any], module: GraphModule, options: Options, warner: Warner
) -> Callable[..., Any]:
    source = first_line(module.graph.nodes, "a whole call")

    def run(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except OverlapError as error:
            fallback = Fallback(source, str(error))
        if not options.fallback:
            forbid([fallback])
        warner.warn(fallback)
        return module(*arguments)

    return run
