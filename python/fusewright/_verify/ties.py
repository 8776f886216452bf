"""An eager run that breaks ties as the kernels do.

PyTorch leaves the order of ties unspecified, so another order, and its effects, are no mismatch.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fusewright._verify.modes import OpMode
from fusewright._verify.values import is_plain

aten = torch.ops.aten


class StableOrder(OpMode):
    """Eager's op runs too, for its errors and its layouts. Enter this mode before any other."""

    def __init__(self) -> None:
        super().__init__()
        self.has_reordered = False

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        results = op(*args, **kwargs)
        if op not in _STABLE or not is_plain(x := args[0]) or x.dim() == 0 or x.numel() == 0:
            return results
        values, indices = results
        dim, order = _STABLE[op](values, *args, **kwargs)
        self.has_reordered |= not indices.equal(order.reshape(indices.shape))
        indices.copy_(order.reshape(indices.shape))
        values.copy_(x.gather(dim, order).reshape(values.shape))
        return results


def _sort(
    _: Tensor, x: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = None
) -> tuple[int, Tensor]:
    return dim, x.sort(stable=True, dim=dim, descending=descending).indices


def _topk(
    values: Tensor, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[int, Tensor]:
    return dim, _sort(values, x, dim, largest)[1].narrow(dim, 0, k)


def _kth_value(
    values: Tensor, x: Tensor, k: int, dim: int = -1, keepdim: bool = False
) -> tuple[int, Tensor]:
    return dim, _sort(values, x, dim)[1].narrow(dim, k - 1, 1)


def _mode(values: Tensor, x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[int, Tensor]:
    """The last index of the value that eager chose."""
    chosen = values if keepdim else values.unsqueeze(dim)
    matches = (x == chosen) | (x.isnan() & chosen.isnan())
    return dim, x.shape[dim] - 1 - matches.flip(dim).byte().argmax(dim, keepdim=True)


# Each takes eager's values and the op's arguments, and gives the axis and the indices along it.
# Eager's medians already break ties by position.
_STABLE: dict[object, Callable[..., tuple[int, Tensor]]] = {
    aten.sort.default: _sort,
    aten.sort.stable: _sort,
    aten.topk.default: _topk,
    aten.kthvalue.default: _kth_value,
    aten.mode.default: _mode,
}
