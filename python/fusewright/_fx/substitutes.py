"""The table of ops that tracing replaces with functions of ours.

A substitute does what a lowering cannot: it reads strides, or corrects or avoids what PyTorch's own
tracing would do. One that returns NotImplemented leaves the op as it is.
"""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

import torch

from fusewright._fx.attention import backward_without_logsumexp
from fusewright._lowerings.registry import aten
from fusewright._torch.private import is_in_backward, suggest_memory_format

_ATTENTION_BACKWARD = aten._scaled_dot_product_flash_attention_for_cpu_backward.default


class When(Enum):
    ALWAYS = auto()
    """Among the decompositions of every front end."""
    AUTOGRAD = auto()
    """Where AOTAutograd traces a forward graph together with its backward."""


def _keep_channels_last(op: Callable[..., torch.Tensor], x: torch.Tensor, *others: Any) -> Any:
    """Tracing calls the op's result contiguous, where eager gives it the input's layout."""
    layout = suggest_memory_format(x)
    if layout == torch.contiguous_format or x.is_contiguous():
        return NotImplemented
    return op(x.contiguous(), *others).contiguous(memory_format=layout)


def _channel_shuffle(x: torch.Tensor, groups: int) -> Any:
    """Only eager's kernel for CPUs keeps the layout."""
    if not x.is_cpu:
        return NotImplemented
    return _keep_channels_last(aten.channel_shuffle.default, x, groups)


def _order_in_memory(
    x: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> list[int] | None:
    """The axes from the outermost, if these strides only reshape and permute all of `x`.

    A global pool of channels_last ends in such an `as_strided`.
    """
    # No guard covers the offset of an input. Autograd names one only in a tensor of its own.
    if offset is not None and not is_in_backward():
        return None
    sizes = *x.shape, *x.stride(), *shape, *strides, offset
    is_unbacked = any(isinstance(n, torch.SymInt) and n.node.hint is None for n in sizes)
    if is_unbacked or not x.is_contiguous():
        return None
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    elements = 1
    for axis in reversed(order):
        if strides[axis] != elements:
            return None
        elements *= shape[axis]
    covers_it = elements == x.numel() and (offset is None or offset == x.storage_offset())
    return order if covers_it else None


def _as_strided(
    x: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None = None
) -> Any:
    if (order := _order_in_memory(x, shape, strides, offset)) is None:
        return NotImplemented
    in_memory = x.view(-1).view([shape[axis] for axis in order])
    return in_memory.permute([order.index(axis) for axis in range(len(shape))])


def _as_strided_scatter(
    x: torch.Tensor,
    source: torch.Tensor,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int | None = None,
) -> Any:
    order = _order_in_memory(x, shape, strides, offset)
    if order is None or x.storage_offset() != 0 or list(source.shape) != list(shape):
        return NotImplemented
    in_memory = source.permute(order).to(x.dtype).clone(memory_format=torch.contiguous_format)
    return in_memory.view(x.shape)


def _as_strided_copy(x: torch.Tensor, *geometry: Any) -> torch.Tensor:
    return x.as_strided(*geometry).clone(memory_format=torch.contiguous_format)


def _empty_strided(shape: Sequence[int], strides: Sequence[int], **placement: Any) -> Any:
    """A kernel gives each element a place of its own, so elements that share one need a view."""
    if not all(isinstance(n, int) for n in (*shape, *strides)) or 0 in shape:
        return NotImplemented
    axes = list(zip(shape, strides, strict=True))
    if all(step > 0 or size == 1 for size, step in axes):
        return NotImplemented
    extent = 1 + sum((size - 1) * step for size, step in axes)
    return torch.empty(extent, **placement).as_strided(shape, strides)


def _unique_consecutive(
    x: torch.Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> Any:
    """Tracing gives the result too many axes if `dim` is -1."""
    if dim != -1 or x.dim() == 0:
        return NotImplemented
    values, *others = aten.unique_consecutive.default(x.movedim(-1, 0), inverse, counts, 0)
    return values.movedim(0, -1), *others


def _batch_norm_with_update(x: torch.Tensor, *others: Any) -> tuple[torch.Tensor, ...]:
    """For a 16-bit input the op's traced statistics are float32, and eager's are not."""
    *tensors, momentum, eps = others
    y, mean, scale, *running = aten._native_batch_norm_legit_functional(
        x, *tensors, True, momentum, eps
    )
    return y, mean, scale, x.new_empty(0, dtype=torch.uint8), *running


def _assert_with_message(claim: torch.Tensor) -> None:
    """Without a message, FX takes the op for dead code."""
    aten._assert_async.msg(claim, "expected a tensor with a single nonzero value")


def _assert_eagerly(op: Callable[..., None], claim: Any, message: str, token: torch.Tensor) -> Any:
    """The functional form is dropped along with a token that nothing reads."""
    op(claim, message)
    return token.clone()


SUBSTITUTES: dict[When, dict[Any, Any]] = {
    When.ALWAYS: {
        aten._assert_async.default: _assert_with_message,
        aten._batch_norm_with_update_functional.default: _batch_norm_with_update,
        aten._functional_assert_async.msg: partial(_assert_eagerly, aten._assert_async.msg),
        aten._functional_assert_scalar.default: partial(
            _assert_eagerly, aten._assert_scalar.default
        ),
        aten._is_all_true.default: torch.all,
        aten._is_any_true.default: torch.any,
        aten.as_strided.default: _as_strided,
        aten.as_strided_copy.default: _as_strided_copy,
        aten.as_strided_scatter.default: _as_strided_scatter,
        aten.channel_shuffle.default: _channel_shuffle,
        aten.empty_strided.default: _empty_strided,
        aten.max_unpool2d.default: partial(_keep_channels_last, aten.max_unpool2d.default),
        aten.unique_consecutive.default: _unique_consecutive,
    },
    When.AUTOGRAD: {_ATTENTION_BACKWARD: backward_without_logsumexp},
}
