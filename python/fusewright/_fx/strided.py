"""`as_strided` and `as_strided_scatter`, which address the storage behind a tensor.

The graph's values have no storage. That of a new, dense tensor is its elements in the order of its
strides. That of an input may hold more, and no guard covers the input's place in it: so PyTorch
makes such a view before the call, and it becomes one more input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from fusewright._fx.emitter import FxEmitter
from fusewright._fx.inputs import Inputs
from fusewright._fx.nodes import (
    first_operand,
    is_replayable,
    keeps_storage,
    owner,
    storage_source,
    traced,
    views_to,
)
from fusewright._fx.replay import Replay
from fusewright._fx.state import changed_inputs
from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Shape, Size, dense_strides, product
from fusewright._lowerings.tensor import Emitter, Tensor, where
from fusewright._native import INDEXED, proves_le
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import DTYPE_NAMES


class Translator(Protocol):
    emitter: FxEmitter
    inputs: Inputs | None

    def operand(self, node: Node, /) -> Any: ...
    def tensor(self, node: Node, /) -> Tensor: ...
    def locate(self, node: Node, /) -> None: ...


def _is_in_an_inputs_storage(node: Node) -> bool:
    return storage_source(node).op != "call_function"


def is_read_by_strides(placeholder: Node) -> bool:
    """Whether the graph's results depend on how this input is laid out."""
    ops = aten.as_strided.default, aten.as_strided_copy.default, aten.as_strided_scatter.default
    readers = (x for op in ops for x in placeholder.graph.find_nodes(op="call_function", target=op))
    return any(storage_source(first_operand(reader)) is placeholder for reader in readers)


def _fills_its_own_storage(parent: Translator, node: Node) -> bool:
    x, sizes = traced(node), parent.emitter.sizes
    if _is_in_an_inputs_storage(node) or sizes.convert(x.storage_offset()) != 0:
        return False
    itemsize: int = x.itemsize
    return sizes.convert(x.untyped_storage().nbytes()) == product(sizes.shape(x.shape)) * itemsize


def _memory_order(parent: Translator, node: Node) -> list[int]:
    """The axes of a dense tensor, from the outermost."""
    x, sizes = traced(node), parent.emitter.sizes
    shape, strides = sizes.shape(x.shape), sizes.shape(x.stride())
    usual = list(range(x.dim()))
    for order in usual, sorted(usual, key=lambda axis: -(sizes.traced_value(strides[axis]) or 0)):
        axes = zip(shape, strides, dense_strides(shape, order), strict=True)
        if all(size == 1 or step == dense for size, step, dense in axes) and not x.is_neg():
            return order
    raise Declined("the tensor behind it has gaps, or overlaps itself")


def _before_the_call(
    parent: Translator, node: Node, model: torch.Tensor, read: Callable[[torch.Tensor], Any]
) -> Tensor:
    """One more input, of the model's type, that is read from a view of the graph's inputs."""
    replay, emitter = Replay(node, lambda other: not is_replayable(other)), parent.emitter
    placeholders = node.graph.find_nodes(op="placeholder")
    if parent.inputs is None or not emitter.guarded or not set(replay.leaves) <= set(placeholders):
        raise Declined("it depends on where an input lies in its storage")
    positions = {leaf: placeholders.index(leaf) for leaf in replay.leaves}
    layout = emitter.sizes.shape(model.shape), emitter.sizes.shape(model.stride())
    value = emitter.builder.input(DTYPE_NAMES[model.dtype], *layout, "")
    parent.inputs.extras.append(
        lambda arguments: read(replay((leaf, arguments[i]) for leaf, i in positions.items()))
    )
    return Tensor(emitter, value, model.dtype)


def _geometry(parent: Translator, given: Sequence[Any]) -> tuple[Shape, Shape, Size | None]:
    converted: Any = map_arg((*given, None)[:3], parent.operand)
    shape, strides, offset = converted
    return tuple(shape), tuple(strides), offset


def _positions(emitter: Emitter, shape: Shape, strides: Shape, start: Size) -> Tensor:
    positions = emitter.full(shape, start, torch.int64)
    for axis, step in enumerate(strides):
        positions = positions + emitter.positions(shape, axis) * step
    return positions


def _view(storage: Tensor, shape: Shape, strides: Shape, start: Size) -> Tensor:
    """With constant sizes, each axis is a run of windows over what the later axes span."""
    spans = [(size - 1) * step for size, step in zip(shape, strides, strict=True)]
    if 0 in shape or not all(isinstance(n, int) for n in (*shape, *strides)):
        return storage.take(0, _positions(storage.emitter, shape, strides, start))
    x = storage.narrow(0, start, sum(spans) + 1)
    for axis, step in enumerate(strides):
        x = (
            x.unsqueeze(axis)
            if spans[axis] == 0
            else x.windows(axis, sum(spans[axis + 1 :]) + 1, step)
        )
    return x.reshape(x.shape[:-1]).broadcast_to(shape)


def _as_strided(parent: Translator, node: Node) -> Tensor:
    base, sizes = owner(node), parent.emitter.sizes
    if traced(node).is_neg() or traced(node).dtype != traced(base).dtype:
        raise Declined("the tensor behind it has another dtype or sign")
    if (
        base.op == "placeholder"
        and parent.emitter.guarded
        and base not in changed_inputs(node.graph)
    ):
        return _before_the_call(parent, node, traced(node), torch.Tensor.resolve_neg)

    shape, strides, offset = _geometry(parent, node.args[1:])
    start = sizes.convert(traced(node).storage_offset()) - sizes.convert(
        traced(base).storage_offset()
    )
    if not _fills_its_own_storage(parent, base):
        end = start + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
        is_inside = proves_le(0, start) and proves_le(
            end + 1, product(sizes.shape(traced(base).shape))
        )
        views = views_to(first_operand(node), lambda _: False)
        is_placed = offset is not None or any(view.target is node.target for view in views)
        if is_placed or not is_inside:
            raise Declined("it may read the storage around a tensor")
    storage = parent.tensor(base).permute(_memory_order(parent, base)).flatten()
    parent.locate(node)
    return _view(storage, shape, strides, start)


def _is_reinterpreted(node: Node) -> bool:
    """Whether a later op reads the node's storage, and not only its elements."""
    heirs = (x for x in node.users if keeps_storage(x) and x.args[0] is node)
    return any(heir.target in STRIDED or _is_reinterpreted(heir) for heir in heirs)


def _as_strided_scatter(parent: Translator, node: Node) -> Tensor:
    """Writes that fall outside the tensor go to a spare element, since nothing will read them."""
    arguments: Any = node.args
    base, source, *geometry = arguments
    emitter, is_whole = parent.emitter, _fills_its_own_storage(parent, base)
    shape, strides, offset = _geometry(parent, geometry)
    if not is_whole and _is_reinterpreted(node):
        raise Declined("it may write the storage around a tensor")
    x, order, updates = parent.tensor(base), _memory_order(parent, base), parent.tensor(source)
    is_expanded = any(step == 0 and size != 1 for size, step in zip(shape, strides, strict=True))
    if is_expanded or updates.shape != shape:
        raise Declined("each element of the source needs a place of its own")

    parent.locate(node)
    places = _positions(emitter, shape, strides, 0 if offset is None else offset)
    if offset is not None and _is_in_an_inputs_storage(base):
        model = torch.empty((), dtype=torch.int64, device=emitter.device.torch_device)
        places -= _before_the_call(
            parent, base, model, lambda x: model.new_tensor(x.storage_offset())
        )
    elif offset is not None:
        places -= emitter.sizes.convert(traced(base).storage_offset())
    in_memory, count = x.permute(order), product(x.shape)
    storage = in_memory.flatten()
    if not is_whole:
        storage, places = (
            storage.pad(0, 0, 1),
            where((places >= 0) & (places < count), places, count),
        )
    storage = storage.scatter(updates.flatten(), [places.flatten()], [INDEXED]).narrow(0, 0, count)
    return storage.reshape(in_memory.shape).permute([order.index(axis) for axis in range(x.rank)])


STRIDED: dict[object, Callable[[Translator, Node], Tensor]] = {
    aten.as_strided.default: _as_strided,
    aten.as_strided_scatter.default: _as_strided_scatter,
}
