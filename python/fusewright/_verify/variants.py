"""Edge-case variants of a call's tensors: other layouts, other sizes and special values."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.testing import make_tensor

# A change returns None for a tensor that it does not apply to.
Change = Callable[[Tensor], Tensor | None]


def variants(tensors: Sequence[Tensor]) -> Iterator[tuple[str, list[Change]]]:
    """Each variant's name and candidate changes. The first change that eager accepts is used."""
    yield "random values", [_random]
    yield "non-contiguous", [lambda x: _blank(x, x.shape, noncontiguous=True).copy_(x)]
    yield "transposed", [lambda x: x.mT.contiguous().mT if x.dim() >= 2 else None]
    yield "channels-last", [_channels_last]
    yield "offset", [lambda x: _blank(x, [x.numel() + 1])[1:].view(x.shape).copy_(x)]
    yield "broadcast", [_broadcast]
    for old in dict.fromkeys(size for x in tensors for size in x.shape if size > 1):
        resize = partial(_resized, old)
        yield f"size 1 for {old}", [partial(resize, 1), partial(_with_first_index, old)]
        yield f"empty: size 0 for {old}", [partial(resize, 0)]
    for name, values in _SPECIAL_VALUES.items():
        yield name, [partial(_sprinkled, values)]


_SPECIAL_VALUES: dict[str, Callable[[torch.finfo], list[float]]] = {
    "NaN": lambda _: [math.nan],
    "infinity": lambda _: [math.inf],
    "negative infinity": lambda _: [-math.inf],
    "signed zeros": lambda _: [-0.0, 0.0],
    "tiny values": lambda limits: [limits.tiny, -limits.tiny / 4],
    # Their products stay finite. Where a sum overflows depends on its order, which is free.
    "huge values": lambda limits: [math.sqrt(limits.max) / 4, -math.sqrt(limits.max) / 8],
}


def _blank(x: Tensor, shape: Sequence[int], *, noncontiguous: bool = False) -> Tensor:
    """A tensor to copy into. It is random, so that a read between its elements is detected."""
    return make_tensor(tuple(shape), dtype=x.dtype, device=x.device, noncontiguous=noncontiguous)


def _random(x: Tensor) -> Tensor | None:
    """Random values within the range of the given ones, which is likely the function's domain."""
    if not x.is_floating_point() or x.itemsize == 1:
        return None
    finite = x[x.isfinite()]
    if not finite.numel() or (low := finite.min().item()) == (high := finite.max().item()):
        return None
    return make_tensor(tuple(x.shape), dtype=x.dtype, device=x.device, low=low, high=high)


def _channels_last(x: Tensor) -> Tensor | None:
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() >= 3 else None


def _broadcast(x: Tensor) -> Tensor | None:
    axis = next((axis for axis, size in enumerate(x.shape) if size > 1), None)
    return None if axis is None else x.narrow(axis, 0, 1).clone().expand(x.shape)


def _resized(old: int, new: int, x: Tensor) -> Tensor | None:
    """Resize every axis of size `old`: equal sizes count as one dimension, across arguments too."""
    if old not in x.shape:
        return None
    return _blank(x, [new if size == old else size for size in x.shape]).copy_(
        x[tuple(slice(new if size == old else None) for size in x.shape)]
    )


def _with_first_index(old: int, x: Tensor) -> Tensor | None:
    """Resize to 1, and zero the integer tensors, which may index the shrunken axis."""
    resized = _resized(old, 1, x)
    if x.dtype not in (torch.int32, torch.int64):
        return resized
    return torch.zeros_like(x if resized is None else resized)


def _sprinkled(values: Callable[[torch.finfo], list[float]], x: Tensor) -> Tensor | None:
    """Set a few elements, so that most results stay informative. Integers stay valid indices."""
    if not x.is_floating_point() or not x.numel():
        return None
    flat = x.flatten().clone()
    for value, index in zip(values(torch.finfo(x.dtype)), torch.randperm(len(flat)), strict=False):
        flat[index] = value
    return flat.view(x.shape)
