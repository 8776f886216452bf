"""Gathers and advanced indexing. A bad index raises the same type of error as in eager."""

from collections.abc import Sequence

import torch

from fusewright._lowerings.aten.selection import coordinates_of_nonzero
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, common_shape
from fusewright._native import INDEXED
from fusewright._torch.declined import Declined


def as_index(index: Tensor) -> Tensor:
    if index.dtype not in (torch.int32, torch.int64):
        raise Declined(f"there is no kernel for an index of {index.dtype}")
    return index.cast(torch.int64)


def at_least_1d(x: Tensor) -> Tensor:
    return x if x.rank else x.unsqueeze(0)


@lowers(aten.embedding.default)
def embedding(out: Result, table: Tensor, ids: Tensor, *for_gradients: object) -> Tensor:
    return table.take(0, as_index(ids), index_error=True)


@lowers(aten.index_select.default)
def index_select(out: Result, x: Tensor, dim: int, index: Tensor) -> Tensor:
    axis = x.axis(dim)
    return at_least_1d(x).take(axis, as_index(index), index_error=axis != 1)


@lowers(aten.gather.default)
def gather(out: Result, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    if 0 in index.shape:  # an empty index may have any dtype and rank
        return out.promote(0)
    x, index = at_least_1d(x), at_least_1d(as_index(index))
    axes = [INDEXED if axis == x.axis(dim) else axis for axis in range(x.rank)]
    for axis, size in enumerate(index.shape):
        if axes[axis] != INDEXED:
            x = x.narrow(axis, 0, size)
    return x.gather([index], axes)


@lowers(aten.take.default)
def take(out: Result, x: Tensor, index: Tensor) -> Tensor:
    return x.flatten().take(0, as_index(index), wraps=True, index_error=True)


def is_mask(index: Tensor) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def advanced_index(x: Tensor, indices: Sequence[Tensor | None]) -> tuple[list[Tensor], list[int]]:
    """The indices and the axes of the gather that implements `x[indices]`."""
    plain: list[Tensor | None] = []
    for index in indices:
        if index is None or not is_mask(index):
            plain.append(None if index is None else as_index(index))
        elif index.rank:
            plain += coordinates_of_nonzero(index)
        else:
            raise Declined("there is no kernel for a mask of rank 0")
    given = {axis: index for axis, index in enumerate(plain) if index is not None}
    common = common_shape(list(given.values()))

    # The indices' axes replace the indexed ones if those are adjacent, and otherwise come first.
    first = min(given) if max(given) - min(given) == len(given) - 1 else 0
    kept = [size for axis, size in enumerate(x.shape) if axis not in given]
    shape = (*kept[:first], *common, *kept[first:])
    others = iter([*range(first), *range(first + len(common), len(shape))])
    everywhere = [
        index.along(first + len(common) - index.rank, len(shape)).broadcast_to(shape)
        for index in given.values()
    ]
    return everywhere, [INDEXED if axis in given else next(others) for axis in range(x.rank)]


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(out: Result, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return x.gather(*advanced_index(x, indices), wraps=True, index_error=True)


@lowers(aten.diagonal.default)
def diagonal(out: Result, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    step = out.emitter.positions(out.shape, len(out.shape) - 1)
    indices = {x.axis(dim1): step + max(-offset, 0), x.axis(dim2): step + max(offset, 0)}
    others = iter(range(x.rank))
    axes = [INDEXED if axis in indices else next(others) for axis in range(x.rank)]
    return x.gather([indices[axis] for axis in sorted(indices)], axes)


@lowers(aten.unfold.default)
def unfold(out: Result, x: Tensor, dim: int, size: Size, step: Size) -> Tensor:
    return x.windows(x.axis(dim), size, step) if x.rank else x.broadcast_to(out.shape)
