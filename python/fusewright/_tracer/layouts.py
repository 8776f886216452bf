"""A traced tensor's type, and eager's choices of strides.

A symbolic size is taken not to be 1. Where it is, its stride addresses nothing, so the choice holds
for all sizes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from fusewright._lowerings.shapes import Shape, Size, contiguous_strides, dense_strides, product
from fusewright._native import Condition, equal
from fusewright._tracer.symbols import Symbols

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class TensorType(NamedTuple):
    dtype: torch.dtype
    shape: Shape
    strides: Shape
    device: torch.device
    storage_bytes: Size
    offset: Size = 0
    is_conj: bool = False
    is_neg: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int, extra: int = 0) -> int:
        """PyTorch's `dim`, checked. Rank 0 counts as 1, and `extra` axes are about to be added."""
        rank = max(self.rank + extra, 1)
        if not -rank <= dim < rank:
            raise IndexError(
                f"Dimension out of range (expected to be in range of [{-rank}, {rank - 1}], "
                f"but got {dim})"
            )
        return dim % rank

    def viewed(
        self, shape: Sequence[Size], strides: Sequence[Size], shift: Size = 0
    ) -> "TensorType":
        return self._replace(shape=tuple(shape), strides=tuple(strides), offset=self.offset + shift)

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def dense(
    dtype: torch.dtype, shape: Sequence[Size], device: torch.device, order: Sequence[int] = ()
) -> TensorType:
    """A new tensor. `order` has its axes from the outermost, and by default it is row-major."""
    shape = tuple(shape)
    strides = dense_strides(shape, order) if order else contiguous_strides(shape)
    return TensorType(dtype, shape, strides, device, product(shape) * dtype.itemsize)


def type_of(x: torch.Tensor) -> TensorType:
    """Of a real tensor, as if it began its storage. A sparse one gets dense strides."""
    found = dense(x.dtype, x.shape, x.device)
    if x.layout != torch.strided:
        return found
    return found._replace(strides=x.stride(), is_conj=x.is_conj(), is_neg=x.is_neg())


def simplified(x: TensorType, simplify: Callable[[Size], Size]) -> TensorType:
    return x._replace(
        shape=tuple(map(simplify, x.shape)),
        strides=tuple(map(simplify, x.strides)),
        storage_bytes=simplify(x.storage_bytes),
        offset=simplify(x.offset),
    )


def order_of(memory_format: torch.memory_format, rank: int) -> list[int]:
    if memory_format == torch.contiguous_format:
        return list(range(rank))
    if _CHANNELS_LAST.get(rank) != memory_format:
        raise RuntimeError(f"a tensor of rank {rank} cannot have the format {memory_format}")
    return [0, *range(2, rank), 1]


def is_dense_in(symbols: Symbols, x: TensorType, order: Sequence[int]) -> bool:
    axes = zip(x.shape, x.strides, dense_strides(x.shape, order), strict=True)
    return 0 in x.shape or all(n == 1 or symbols.are_equal(have, want) for n, have, want in axes)


def is_contiguous(
    symbols: Symbols, x: TensorType, memory_format: torch.memory_format = torch.contiguous_format
) -> bool:
    if memory_format in (torch.contiguous_format, torch.preserve_format):
        return x.strides == contiguous_strides(x.shape) or is_dense_in(symbols, x, range(x.rank))
    has_rank = _CHANNELS_LAST.get(x.rank) == memory_format
    return has_rank and is_dense_in(symbols, x, order_of(memory_format, x.rank))


def contiguity(x: TensorType, memory_format: torch.memory_format) -> Condition | bool:
    """When `is_contiguous` holds in eager, at sizes of 0 and 1 too."""
    is_row_major = memory_format in (torch.contiguous_format, torch.preserve_format)
    if not is_row_major and _CHANNELS_LAST.get(x.rank) != memory_format:
        return False
    order = range(x.rank) if is_row_major else order_of(memory_format, x.rank)
    holds: Condition | bool = True
    for n, have, want in zip(x.shape, x.strides, dense_strides(x.shape, order), strict=True):
        holds &= equal(n, 1) | equal(have, want)
    for n in x.shape if is_row_major else ():
        holds |= equal(n, 0)
    return holds


def suggested_format(symbols: Symbols, x: TensorType) -> torch.memory_format:
    """As `suggest_memory_format`, which takes the ambiguous cases for row-major."""
    if x.rank not in _CHANNELS_LAST:
        return torch.contiguous_format
    value = symbols.ranking(x.shape)
    shape, strides = ([*map(value, sizes)] for sizes in (x.shape, x.strides))
    least = 0
    for axis in reversed(order_of(_CHANNELS_LAST[x.rank], x.rank)):
        is_ambiguous = axis == 0 and least == strides[1]
        if not (shape[axis] and strides[1]) or strides[axis] < least or is_ambiguous:
            return torch.contiguous_format
        least = strides[axis] * shape[axis]
    return _CHANNELS_LAST[x.rank]


def memory_order(symbols: Symbols, shape: Shape, operands: Sequence[TensorType]) -> list[int]:
    """The axes of an elementwise result from the outermost, as TensorIterator sorts them."""
    rank = len(shape)
    if all(x.strides == contiguous_strides(x.shape) for x in operands):
        return list(range(rank))
    value = symbols.ranking(shape)
    sizes = [*map(value, shape)]
    steps = [
        [0] * (rank - x.rank)
        + [
            0 if have == 1 != want else value(step)
            for have, want, step in zip(x.shape, shape[rank - x.rank :], x.strides, strict=True)
        ]
        for x in operands
    ]

    def is_longer(a: int, b: int) -> bool:
        """Of two axes with one stride. Unless either is short they overlap, as windows do."""
        found = symbols.exceeds(shape[a], shape[b]) if min(sizes[a], sizes[b]) > 1 else None
        return sizes[a] > sizes[b] if found is None else found

    def is_outside(a: int, b: int) -> bool | None:
        for strides in (s for s in steps if s[a] and s[b]):
            if strides[a] != strides[b] or is_longer(a, b):
                return strides[a] >= strides[b]
        return None

    inward = list(reversed(range(rank)))
    for last in range(1, rank):
        moving = last
        for other in reversed(range(last)):
            if (swaps := is_outside(inward[other], inward[moving])) is False:
                break
            if swaps:
                inward[other], inward[moving], moving = inward[moving], inward[other], other
    return inward[::-1]


def like(
    symbols: Symbols,
    x: TensorType,
    memory_format: torch.memory_format | None = None,
    dtype: torch.dtype | None = None,
) -> TensorType:
    """As `empty_like`."""
    if memory_format in (None, torch.preserve_format):
        order = memory_order(symbols, x.shape, [x])
    else:
        assert memory_format is not None
        order = order_of(memory_format, x.rank)
    return dense(dtype or x.dtype, x.shape, x.device, order)


def in_order_of(symbols: Symbols, example: torch.Tensor, shape: Sequence[Size]) -> TensorType:
    """A new tensor of this shape, which is otherwise like an op's real result."""
    order = memory_order(symbols, example.shape, [type_of(example)])
    return dense(example.dtype, shape, example.device, order)


def view_strides(
    x: TensorType, shape: Shape, are_equal: Callable[[Size, Size], bool]
) -> Shape | None:
    """The strides of `x.view(shape)`, or None if it needs a copy. The element counts are equal.

    Axes that continue each other in memory form a run, and each run must be cut into whole axes.
    """
    if shape == x.shape:
        return x.strides
    if 0 in shape or x.strides == contiguous_strides(x.shape):
        return contiguous_strides(shape)
    runs: list[tuple[Size, Size]] = []  # each one's length and stride, from the innermost
    for size, step in zip(x.shape[::-1], x.strides[::-1], strict=True):
        if are_equal(size, 1):
            continue
        if runs and are_equal(step, runs[-1][0] * runs[-1][1]):
            runs[-1] = runs[-1][0] * size, runs[-1][1]
        else:
            runs.append((size, step))

    strides: list[Size] = []
    waiting = list(shape)
    for number, (length, step) in enumerate(runs or [(1, 1)], 1):
        covered: Size = 1
        is_last = number >= len(runs)
        while waiting and (is_last or waiting[-1] == 1 or not are_equal(covered, length)):
            strides.append(covered * step)
            covered *= waiting.pop()
        if not is_last and not are_equal(covered, length):
            return None
    return tuple(strides[::-1])
