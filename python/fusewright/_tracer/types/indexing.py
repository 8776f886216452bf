"""Indexing, and the ops whose sizes depend on data."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Shape, Size, product
from fusewright._native import less_equal
from fusewright._tracer.layouts import TensorType, dense, like, memory_order
from fusewright._tracer.types.registry import Call, types

_MASKS = (torch.bool, torch.uint8)


@types(aten.embedding.default)
def embedding(call: Call, table: TensorType, ids: TensorType, *how: object) -> Any:
    shape = *ids.shape, *table.shape[1:]
    return call.new(shape, padding_idx=-1) if how else call.new(shape)


@types(aten.index_select.default)
def index_select(call: Call, x: TensorType, dim: int, index: TensorType) -> Any:
    axis = x.axis(dim)
    shape = (*x.shape[:axis], product(index.shape), *x.shape[axis + 1 :])
    return call.new(shape) if x.rank else None


@types(aten.gather.default)
def gather(call: Call, x: TensorType, dim: int, index: TensorType, **how: object) -> Any:
    if not x.rank or x.rank != index.rank:
        return None
    for axis in (axis for axis in range(x.rank) if axis != x.axis(dim)):
        call.require(less_equal(index.shape[axis], x.shape[axis]), f"{index} is larger than {x}")
    return call.new(index.shape)


def _selected(
    call: Call, x: TensorType, indices: Sequence[TensorType | None]
) -> tuple[Shape, list[int], int]:
    """The indices' common shape, the axes that they index, and where the result has that shape."""
    shapes: list[Shape] = []
    axes: list[int] = []
    axis = 0
    for index in indices:
        covers = index.rank if index is not None and index.dtype in _MASKS else 1
        if axis + covers > x.rank:
            raise IndexError(f"too many indices for {x}")
        if index is not None:
            axes += range(axis, axis + covers)
            if index.dtype in _MASKS:
                for sizes in zip(index.shape, x.shape[axis:], strict=False):
                    call.require_equal(*sizes, f"the mask {index} does not fit {x}")
            elif index.dtype not in (torch.int32, torch.int64):
                raise IndexError(f"cannot index with {index}")
            shapes.append((call.symbols.new_computed(),) if index.dtype in _MASKS else index.shape)
        axis += covers
    are_adjacent = axes == [*range(axes[0], axes[-1] + 1)]
    return call.broadcast(shapes), axes, axes[0] if are_adjacent else 0


@types(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(call: Call, x: TensorType, indices: Sequence[TensorType | None]) -> TensorType:
    common, axes, place = _selected(call, x, indices)
    others = [axis for axis in range(x.rank) if axis not in axes]

    def spliced(kept: Sequence[Size], inserted: Sequence[Size]) -> Shape:
        return (*kept[:place], *inserted, *kept[place:])

    # Eager iterates over the source and the indices at once, each restrided to the result's shape.
    shape = spliced([x.shape[axis] for axis in others], common)
    operands = [x.viewed(shape, spliced([x.strides[axis] for axis in others], [0] * len(common)))]
    for each in (each for each in indices if each is not None and each.dtype not in _MASKS):
        added = len(common) - each.rank
        sizes = spliced([1] * len(others), (1,) * added + each.shape)
        operands.append(each.viewed(sizes, spliced([0] * len(others), (0,) * added + each.strides)))
    return dense(x.dtype, shape, x.device, memory_order(call.symbols, shape, operands))


@types(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    call: Call, x: TensorType, indices: Any, values: TensorType, accumulate: bool = False
) -> TensorType:
    call.require(values.dtype == x.dtype, f"cannot put {values} into {x}")
    if any(index is not None and index.dtype in _MASKS for index in indices):
        return like(call.symbols, x)  # the count is known only to the kernel, which checks it
    call.require_broadcasts_to(values.shape, index(call, x, indices).shape)
    return like(call.symbols, x)


@types(aten.nonzero.default)
def nonzero(call: Call, x: TensorType) -> TensorType:
    return dense(torch.int64, (call.symbols.new_computed(), x.rank), x.device, (1, 0))


@types(aten.masked_select.default, aten.bincount.default)
def of_any_length(call: Call, *args: Any) -> Any:
    if call.op is aten.masked_select.default:
        call.broadcast([x.shape for x in args])
    return call.new([call.symbols.new_computed()])


@types(aten.repeat_interleave.Tensor)
def repeats(call: Call, counts: TensorType, *, output_size: Size | None = None) -> Any:
    length = call.symbols.new_computed() if output_size is None else output_size
    return call.new([length], output_size=None)


@types(aten._unique2.default, aten.unique_dim.default, aten.unique_consecutive.default)
def unique(call: Call, x: TensorType, *args: Any) -> list[TensorType]:
    given, count = call.named(), call.symbols.new_computed()
    if given.get("dim") is None:
        shape: Shape = (count,)
        inverse = x.shape if given.get("return_inverse") or given.get("return_counts") else (0,)
        counts = count if given.get("return_counts") else 0
        order: Sequence[int] = ()
    else:
        axis = x.axis(given["dim"])
        shape, inverse, counts = (
            (*x.shape[:axis], count, *x.shape[axis + 1 :]),
            (x.shape[axis],),
            count,
        )
        order = [axis, *(other for other in range(x.rank) if other != axis)]
    others = (dense(torch.int64, sizes, x.device) for sizes in (inverse, (counts,)))
    return [dense(x.dtype, shape, x.device, order), *others]
