"""Attention and its gradient. Each is one primitive."""

import math
from collections.abc import Callable, Sequence

import torch

from fusewright._lowerings.registry import Item, Result, aten, lowers
from fusewright._lowerings.tensor import Operand, Tensor, exp, log, sqrt, where
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import compute_type
from fusewright._torch.ops.attention import GRADIENTS
from fusewright._torch.ops.paged_attention import PAGED_ATTENTION

_LAST = [3]


def _share_heads(x: Tensor, q: Tensor) -> Tensor:
    """In grouped-query attention, one head of keys and values serves several of queries."""
    batch, heads = q.shape[:2]
    own_batch, own_heads, length, width = x.shape
    if own_heads != heads:
        x = x.unsqueeze(2).broadcast_to([own_batch, own_heads, heads // own_heads, length, width])
    return x.reshape([batch, heads, length, width])


def _sum_shared_heads(grad: Tensor, x: Tensor) -> Tensor:
    batch, heads, length, width = grad.shape
    own_heads = x.shape[1]
    if own_heads == heads:
        return grad
    shared = grad.widen().reshape([batch, own_heads, heads // own_heads, length, width])
    return shared.reduce("sum", [2])


def _keys_and_values(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """The keys and values, reshaped to share the sizes that PyTorch's guards make equal."""
    k, v = _share_heads(k, q), _share_heads(v, q)
    return k.reshape(k.resized(3, q.shape[3])), v.reshape(v.resized(2, k.shape[2]))


def _factor(q: Tensor, scale: Operand | None) -> Tensor:
    if scale is None:
        scale = 1 / sqrt(q.emitter.tensor(q.shape[3], torch.float64))
    return q.emitter.tensor(scale, compute_type(q.dtype))


def _masks(q: Tensor, k: Tensor, mask: Tensor | None) -> list[int]:
    shape = q.resized(3, k.shape[2])
    return [] if mask is None else [q.emitter.full(shape, mask, compute_type(q.dtype)).value]


def _transposed(x: Tensor) -> Tensor:
    return x.permute([0, 1, 3, 2])


def _scores(q: Tensor, k: Tensor, factor: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    scores = (q.widen() @ _transposed(k.widen())) * factor
    if mask is not None:
        scores = scores + q.emitter.full(scores.shape, mask, scores.dtype)
    if causal:
        query, key = (q.emitter.positions(scores.shape, axis) for axis in (2, 3))
        scores = where(query < key, -math.inf, scores)
    return scores


def _logsumexp(scores: Tensor) -> Tensor:
    """The scores' logsumexp. As in eager, it is 0 for a fully masked query."""
    peak = scores.reduce("reduce_max", _LAST)
    return where(peak.eq(-math.inf), 0, peak + log(exp(scores - peak).reduce("sum", _LAST)))


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: Operand = 0,
    causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: Operand | None = None,
) -> tuple[Tensor, Callable[[], Tensor]]:
    k, v = _keys_and_values(q, k, v)
    factor = _factor(q, scale)
    masks = _masks(q, k, attn_mask)
    result = q.builder.attention(q.value, k.value, v.value, factor.value, masks, causal, False)
    return q.derived(result), lambda: _logsumexp(_scores(q, k, factor, attn_mask, causal))


def _on_a_gpu(
    out: Result,
    qkv: Sequence[Tensor],
    mask: Tensor | None,
    dropout: Operand,
    causal: bool,
    scale: Operand | None,
) -> list[Item]:
    """CUDA's attention ops. Training falls back, as PyTorch's backward needs the other results."""
    if not isinstance(dropout, int | float) or dropout:
        raise Declined("there is no kernel for attention with dropout")
    q, k, v = qkv
    result, _ = attention(out, q, k, v, 0, causal, attn_mask=mask, scale=scale)
    return [result, *[None] * (len(out.traced) - 1)]


@lowers(aten._scaled_dot_product_flash_attention.default)
def flash_attention(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: Operand = 0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: Operand | None = None,
) -> list[Item]:
    if causal and q.shape[2] != k.shape[2]:
        raise Declined("its causal mask ends at the last key, and ours starts at the first")
    return _on_a_gpu(out, (q, k, v), None, dropout, causal, scale)


@lowers(
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
)
def attention_with_bias(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    wants_logsumexp: bool,
    dropout: Operand = 0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: Operand | None = None,
) -> list[Item]:
    return _on_a_gpu(out, (q, k, v), bias, dropout, causal, scale)


@lowers(GRADIENTS)
def attention_gradients(
    out: Result,
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    causal: bool,
    attn_mask: Tensor | None,
    scale: Operand | None,
) -> tuple[Tensor, Tensor, Tensor]:
    keys, values = _keys_and_values(q, k, v)
    factor = _factor(q, scale)
    masks = _masks(q, keys, attn_mask)
    grad = grad.reshape(q.shape).cast(q.dtype)
    operands = q.value, keys.value, values.value, factor.value
    joined = q.derived(q.builder.attention_gradient(*operands, masks, grad.value, causal))
    queries, length = q.shape[2], keys.shape[2]
    return (
        joined.narrow(2, 0, queries),
        _sum_shared_heads(joined.narrow(2, queries, length), k),
        _sum_shared_heads(joined.narrow(2, queries + length, length), v),
    )


@lowers(PAGED_ATTENTION)
def paged_attention(
    out: Result,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: Operand,
    starts: Tensor,
    lengths: Tensor,
    table: Tensor,
    window: int,
    bias: Tensor | None = None,
) -> Tensor:
    operands = [q, k, v, _factor(q, scale), starts, lengths, table]
    operands += [] if bias is None else [bias]
    return q.derived(q.builder.paged_attention([x.value for x in operands], window))
