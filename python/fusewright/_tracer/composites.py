"""Ops that tracing spells with others, because PyTorch's own versions ask about sizes or strides.

Each takes the op's arguments, with traced tensors and symbolic ints. One that returns
NotImplemented leaves the op as it is.
"""

import math
import weakref
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import torch
from torch import Tensor

from fusewright._fx.decompositions import DECOMPOSITIONS
from fusewright._fx.recurrent import RECURRENT_LAYERS
from fusewright._lowerings.aten.views import from_start
from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Shape, product
from fusewright._native import Expr, equal
from fusewright._tracer import layouts
from fusewright._tracer.numbers import formula_of
from fusewright._tracer.tensors import Traced

AnyFunction = TypeVar("AnyFunction", bound=Callable[..., Any])

COMPOSITES: dict[object, Callable[..., Any]] = DECOMPOSITIONS | RECURRENT_LAYERS


def spells(*ops: object) -> Callable[[AnyFunction], AnyFunction]:
    def register(function: AnyFunction) -> AnyFunction:
        COMPOSITES.update(dict.fromkeys(ops, function))
        return function

    return register


def _require(x: Traced, claim: Any, message: str) -> None:
    """`torch._check` would import sympy."""
    if not x._recorder.symbols.require(formula_of(claim)):
        raise RuntimeError(message)


def _agree(x: Traced, a: Any, b: Any) -> bool:
    return x._recorder.symbols.agree(formula_of(a), formula_of(b))


# Views.


def _resolved(x: Traced, shape: Sequence[Any]) -> Shape:
    """The shape, with the size that -1 stands for."""
    symbols = x._recorder.symbols
    sizes = [symbols.simplify(formula_of(size)) for size in shape]
    sizes = [
        n if isinstance(n, int) or symbols.require(n >= 0) else symbols.value(n) for n in sizes
    ]
    if -1 not in sizes:
        return tuple(sizes)
    own, others = [*map(symbols.simplify, x._type.shape)], [n for n in sizes if n != -1]
    _require(x, len(others) == len(sizes) - 1 and 0 not in others, f"{list(shape)} is ambiguous")
    for size in list(others):  # a common factor cancels even if it is 0
        if size in own:
            own.remove(size)
            others.remove(size)
    count, known = product(own), product(others)
    _require(x, equal(count % known, 0), f"cannot view {x._type} as {list(shape)}")
    return tuple(symbols.simplify(count // known) if n == -1 else n for n in sizes)


@spells(aten.view.default)
def view(x: Traced, shape: Sequence[Any]) -> Any:
    sizes = _resolved(x, shape)
    if not any(isinstance(n, int) and n == -1 for n in shape):
        return NotImplemented
    return aten.view.default(x, [*map(x._recorder.number, sizes)])


@spells(aten._unsafe_view.default, aten._reshape_alias.default, aten.reshape.default)
def reshape(x: Traced, shape: Sequence[Any], *strides: object) -> Tensor:
    symbols, sizes = x._recorder.symbols, _resolved(x, shape)
    _require(
        x,
        equal(product(sizes), product(x._type.shape)),
        f"cannot reshape {x._type} to {list(shape)}",
    )
    own = layouts.simplified(x._type, symbols.simplify)
    if layouts.view_strides(own, tuple(map(symbols.simplify, sizes)), symbols.are_equal) is None:
        x = _copied(x, torch.contiguous_format)
        x._storage.copied_sizes = [size for size in own.shape if isinstance(size, Expr)]
    result: Tensor = aten.view.default(x, [*map(x._recorder.number, sizes)])
    return result


@spells(aten.flatten.using_ints)
def flatten(x: Traced, start: int = 0, end: int = -1) -> Tensor:
    first, last, shape = x._type.axis(start), x._type.axis(end), x.shape
    _require(x, first <= last, "the first axis to flatten comes after the last")
    if x.dim() and first == last:
        return x
    return reshape(x, [*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]])


@spells(aten.contiguous.default)
def contiguous(
    x: Traced, *, memory_format: torch.memory_format = torch.contiguous_format
) -> Tensor:
    return x if x.is_contiguous(memory_format) else _copied(x, memory_format)


def _copied(x: Traced, memory_format: torch.memory_format) -> Traced:
    copy: Traced = aten.clone.default(x, memory_format=memory_format)
    if sizes := [size for size in x._type.shape if isinstance(size, Expr)]:
        x._storage.twins.append((weakref.ref(copy._storage), sizes))
        copy._storage.twins.append((weakref.ref(x._storage), sizes))
    return copy


@spells(aten.detach.default)
def detach(x: Traced) -> Any:
    detached: Traced = aten.alias.default(x)
    detached._shows_learner = False
    return detached


@spells(aten.t.default, aten.transpose.int)
def transpose(x: Traced, *dims: int) -> Tensor:
    _require(x, bool(dims) or x.dim() <= 2, "t() expects at most 2 axes")
    a, b = map(x._type.axis, dims or (0, -1))
    return x.permute([{a: b, b: a}.get(axis, axis) for axis in range(x.dim())])


@spells(aten.squeeze.default, aten.squeeze.dim)
def squeeze(x: Traced, *dim: int) -> Any:
    return aten.squeeze.dims(x, dim or [*range(x.dim())])


@spells(aten.narrow.default)
def narrow(x: Traced, dim: int, start: Any, length: Any) -> Any:
    size = x.size(dim)
    first = x._recorder.number(from_start(formula_of(start), formula_of(size)))
    for claim in (length >= 0, first >= 0, first + length <= size):
        _require(x, claim, "start and length exceed the axis")
    return aten.slice.Tensor(x, dim, first, first + length)


@spells(aten.split_with_sizes.default, aten.unsafe_split_with_sizes.default)
def split_with_sizes(x: Traced, sizes: Sequence[Any], dim: int = 0) -> list[Tensor]:
    _require(x, sum(sizes) == x.size(dim), f"the sizes do not add up to axis {dim} of {x._type}")
    starts = accumulate(sizes, initial=0)
    return [narrow(x, dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@spells(aten.split.Tensor, aten.unsafe_split.Tensor)
def split(x: Traced, size: Any, dim: int = 0) -> list[Tensor]:
    length = x.size(dim)
    count = int(torch.sym_max((length + size - 1) // size, 1)) if size else 1
    return split_with_sizes(x, [size] * (count - 1) + [length - size * (count - 1)], dim)


@spells(aten.chunk.default, aten.unsafe_chunk.default)
def chunk(x: Traced, count: int, dim: int = 0) -> list[Tensor]:
    _require(x, count > 0, "expected at least one chunk")
    length = x.size(dim)
    size = (length + count - 1) // count
    if _agree(x, size * count, length):
        return split_with_sizes(x, [size] * count, dim)
    return split(x, size, dim)


@spells(aten.unbind.int)
def unbind(x: Traced, dim: int = 0) -> list[Tensor]:
    return [x.select(dim, i) for i in range(x.size(dim))]


@spells(aten.stack.default)
def stack(tensors: Sequence[Traced], dim: int = 0) -> Tensor:
    return torch.cat([x.unsqueeze(dim) for x in tensors], dim)


# Layers.


@spells(aten.linear.default)
def linear(x: Traced, weight: Traced, bias: Traced | None = None) -> Any:
    if bias is None or x.dim() < 2 or weight.dim() != 2 or bias.dim() != 1:
        product_ = matmul(x, weight.t())
        return product_ if bias is None else product_.add_(bias)
    rows = torch.addmm(bias, _as_rows(x), weight.t())
    return rows if x.dim() == 2 else rows.view(*x.shape[:-1], weight.shape[0])


def _as_rows(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


@spells(aten.matmul.default)
def matmul(a: Any, b: Any) -> Any:
    _require(a, a.dim() > 0 and b.dim() > 0, "matmul needs at least one axis in each operand")
    if a.dim() == b.dim() == 1:
        return torch.dot(a, b)
    if a.dim() == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2)
    if b.dim() == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if b.dim() == 2:
        rows = torch.mm(_as_rows(a), b)
        return rows if a.dim() == 2 else rows.view(*a.shape[:-1], b.shape[1])
    stacks = (x.new_empty(x.shape[:-2], dtype=torch.bool) for x in (a, b))
    batch = torch.logical_and(*stacks).shape  # they are dropped, once broadcast
    flat = (
        x.expand(*batch, *x.shape[-2:]).reshape(math.prod(batch), *x.shape[-2:]) for x in (a, b)
    )
    return torch.bmm(*flat).view(*batch, a.shape[-2], b.shape[-1])


COMPOSITES[aten.true_divide.Tensor] = aten.div.Tensor  # to the importer, it is Python's `/`


@spells(aten.equal.default)
def are_equal(a: Traced, b: Traced) -> Any:
    return a.shape == b.shape and bool((a == b).all())


@spells(aten.dropout.default)
def dropout(x: Traced, p: Any, train: bool) -> Any:
    _require(x, bool(0 <= p <= 1), f"dropout's probability is {p}")
    if not train or p == 0:
        return x
    return x * 0 if p == 1 else aten.native_dropout.default(x, p, True)[0]


def _require_pixels(x: Traced, sizes: Sequence[Any], least: int = 1) -> None:
    for size in sizes:
        _require(x, size >= least, f"cannot resize {x._type} from or to an empty image")


_RESIZINGS = (
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d"),
    *(f"{kind}{n}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for n in (1, 2, 3)),
)


@spells(*(getattr(aten, name).vec for name in _RESIZINGS))
def resize(x: Traced, size: Sequence[Any] | None, *others: Any) -> Any:
    """PyTorch's Python version leaves out eager's checks."""
    _require_pixels(x, [*x.shape[1:], *(size or ())])
    for length, scale in zip(x.shape[2:], others[-1] or (), strict=False):
        _require(x, scale > 0, "expected positive scale factors")
        near = int(1 / scale)
        _require_pixels(x, [length], near if near * scale >= 1 else near + 1)
    return NotImplemented


@spells(aten.adaptive_avg_pool2d.default, aten.adaptive_avg_pool3d.default)
def adaptive_pool(x: Traced, size: Sequence[Any]) -> Any:
    if not all(isinstance(n, int) and n == 1 for n in size):  # or else eager takes a mean
        _require_pixels(x, x.shape[-len(size) :])
    return NotImplemented


@spells(aten.batch_norm.default)
def batch_norm(x: Traced, *others: Any) -> Any:
    weight, bias, mean, variance, training, momentum, eps, _ = others
    operands: tuple[Any, ...]
    if mean is None:
        op, operands = aten._native_batch_norm_legit.no_stats, (training,)
        _require(x, training, "without running statistics, batch norm must be training")
    elif training:
        op, operands = aten._native_batch_norm_legit.default, (mean, variance, True)
    else:
        op, operands = aten._native_batch_norm_legit_no_training.default, (mean, variance)
    return op(x, weight, bias, *operands, momentum, eps)[0]


@spells(aten.scaled_dot_product_attention.default)
def attention(
    q: Traced,
    k: Traced,
    v: Traced,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Picks the back end that eager would, without its exception for sequences of length 0."""
    has_one_dtype = q.dtype == k.dtype == v.dtype and q.is_floating_point()
    _require(
        q, has_one_dtype, f"expected one floating dtype, but got {q.dtype}, {k.dtype} and {v.dtype}"
    )
    if mask is not None:
        is_mask = mask.dtype in (torch.bool, torch.float32, q.dtype)
        _require(
            q, is_mask, f"the mask is {mask.dtype}, expected torch.bool, torch.float32 or {q.dtype}"
        )
        if mask.dtype == torch.bool:
            mask = torch.where(mask, q.new_zeros(()), -math.inf)
    if dropout or not _suits_flash_attention(q, k, v, enable_gqa):
        written_out = aten._scaled_dot_product_attention_math.default
        return written_out(q, k, v, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)[0]
    _require(q, k.shape[2] == v.shape[2], "expected as many values as keys")
    if mask is not None:
        mask = mask[(None,) * (4 - mask.dim())]
    fused = aten._scaled_dot_product_flash_attention_for_cpu.default
    return fused(q, k, v, 0.0, causal, attn_mask=mask, scale=scale)[0]


def _suits_flash_attention(q: Traced, k: Traced, v: Traced, grouped: bool) -> bool:
    if not q.dim() == k.dim() == v.dim() == 4:
        return False
    pairs = [(x.shape[axis], q.shape[axis]) for x in (k, v) for axis in (0, 3)]
    pairs += [(x.stride(3), 1) for x in (q, k, v)] + [(k.shape[1], v.shape[1])]
    pairs.append((q.shape[1] % k.shape[1], 0) if grouped else (q.shape[1], k.shape[1]))
    return all(_agree(q, *pair) for pair in pairs)
