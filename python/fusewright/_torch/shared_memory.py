"""Whether tensors share memory, for the inputs that the runtime's own check cannot see."""

from collections.abc import Collection, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

# NumPy solves the strides' Diophantine equation, and past this effort assumes an overlap.
_MOST_WORK: Any = 10_000


def find_overlap(inputs: Sequence[Any], changed: Collection[int]) -> tuple[int, int] | None:
    """The position of a changed tensor, and that of another with which it shares an element."""
    for pair in _with_common_storage(inputs):
        for i, j in (pair, pair[::-1]):
            if i in changed and np.may_share_memory(_span(inputs[i]), _span(inputs[j]), _MOST_WORK):
                return i, j
    return None


def _with_common_storage(inputs: Sequence[Any]) -> Iterator[tuple[int, int]]:
    """By address, since two storages may lie in the same NumPy array."""
    storages = [
        ((storage := x.untyped_storage()).data_ptr(), storage.nbytes(), i)
        for i, x in enumerate(inputs)
        if isinstance(x, torch.Tensor) and x.layout is torch.strided
    ]
    storages.sort()
    end, earlier = 0, []
    for start, length, i in storages:
        if start >= end:
            end, earlier = start + length, [i]
        elif start:  # a tensor on the meta device has no address
            yield from ((other, i) for other in earlier)
            end = max(end, start + length)
            earlier.append(i)


def _span(x: torch.Tensor) -> np.ndarray[Any, Any]:
    """An array at the tensor's addresses. Nothing reads it, so those may be a GPU's."""
    if x.is_nested or not x.numel():
        return np.empty(0)
    layout = {
        "version": 3,
        "data": (x.data_ptr(), True),
        "typestr": f"|V{x.element_size()}",
        "shape": tuple(x.shape),
        "strides": tuple(step * x.element_size() for step in x.stride()),
    }
    return np.asarray(SimpleNamespace(__array_interface__=layout))
