"""`x[n]` and `torch.tensor(n)` for a symbolic `n`, where PyTorch would demand its value."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from fusewright._torch.private import pytree, tensor_of_symbols

_INDEXING = (torch.Tensor.__getitem__, torch.Tensor.__setitem__)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class SymbolicIndexing(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in _INDEXING:
            x, index, *value = args
            items = [*map(_as_number, index if isinstance(index, tuple) else (index,))]
            if any(isinstance(item, torch.SymInt) for item in items):
                args = *_selected(x, items), *value
        elif func is torch.tensor and pytree.tree_any(lambda x: isinstance(x, _SYMBOLIC), args):
            func = tensor_of_symbols
        return func(*args, **(kwargs or {}))


def _as_number(item: Any) -> Any:
    is_one_index = isinstance(item, torch.Tensor) and item.dim() == 0 and item.dtype in _SIGNED
    return item.item() if is_one_index else item


def _selected(x: torch.Tensor, items: Sequence[Any]) -> tuple[torch.Tensor, tuple[Any, ...]]:
    """Select at the symbolic ints, and return the other indices. Eager also selects first."""
    spare = x.dim() - sum(map(_axes_of, items))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {x.dim()}")
    axis, others = 0, []
    for item in items:
        if isinstance(item, torch.SymInt):
            x = x.select(axis, item)
        else:
            others.append(item)
            axis += spare if item is ... else _axes_of(item)
    return x, tuple(others)


def _axes_of(item: Any) -> int:
    if item is None or item is ...:
        return 0
    if isinstance(item, slice | torch.SymInt):
        return 1
    index = item if isinstance(item, torch.Tensor) else torch.as_tensor(item)
    return index.dim() if index.dtype in (torch.bool, torch.uint8) else 1
