"""An exported graph takes its inputs for separate, which matters if it writes to one.

The runtime checks that too, but sees neither the arguments that were copied into their examples'
layouts nor those that only PyTorch changes.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

from fusewright._errors import UnsupportedError


def refuse_overlap(inputs: Sequence[Any], mutated: Sequence[int], names: Sequence[str]) -> None:
    by_storage = defaultdict(list)
    for i, x in enumerate(inputs):
        if isinstance(x, torch.Tensor) and x.layout == torch.strided and x.numel():
            by_storage[x.untyped_storage().data_ptr()].append(i)
    for sharers in by_storage.values():
        for i, j in ((i, j) for i in sharers if i in mutated for j in sharers if j != i):
            if inputs[i].data_ptr() < _end(inputs[j]) and inputs[j].data_ptr() < _end(inputs[i]):
                raise UnsupportedError(
                    f"the program changes {names[i]}, whose memory overlaps that of {names[j]}: "
                    "pass a clone, or use torch.compile"
                )


def _end(x: torch.Tensor) -> int:
    last = sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
    return x.data_ptr() + (last + 1) * x.element_size()
