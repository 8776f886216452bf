"""Matrix products and attention. Operands stay in their dtype: kernels accumulate in float32."""

import torch

from fusewright._importer.dtypes import compute_type
from fusewright._importer.registry import Result, aten, lowers
from fusewright._importer.sizes import Size
from fusewright._importer.tensor import Operand, Tensor, sqrt


@lowers(aten.mm.default, aten.bmm.default, aten.mv.default, aten.dot.default, aten.vdot.default)
def matmul(out: Result, a: Tensor, b: Tensor) -> Tensor:
    rows, columns = a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b
    return (rows @ columns).reshape(out.shape)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def matmul_add(
    out: Result, addend: Tensor, a: Tensor, b: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    product = matmul(out, a, b)
    if beta == 0:  # whatever the addend holds, even NaN
        return product if alpha == 1 else product.widen() * alpha
    if (alpha, beta) == (1, 1):
        return product + addend.broadcast_to(out.shape)
    return product.widen() * alpha + addend.widen().broadcast_to(out.shape) * beta


def _share_heads(x: Tensor, batch: Size, heads: Size) -> Tensor:
    """In grouped-query attention, one head of keys and values serves several of queries."""
    own_batch, own_heads, length, width = x.shape
    if own_heads != heads:
        x = x.unsqueeze(2).broadcast_to([own_batch, own_heads, heads // own_heads, length, width])
    return x.reshape([batch, heads, length, width])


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
) -> tuple[Tensor, None]:
    """It keeps no logsumexp, which the backward pass reads."""
    batch, heads, queries, width = q.shape
    keys = k.shape[2]
    k = _share_heads(k, batch, heads).reshape([batch, heads, keys, width])
    v = _share_heads(v, batch, heads).reshape([batch, heads, keys, v.shape[3]])

    wide = compute_type(q.dtype)
    if scale is None:
        scale = 1 / sqrt(out.emitter.tensor(width, torch.float64))
    factor = out.emitter.tensor(scale, wide)
    masks = []
    if attn_mask is not None:
        masks.append(out.emitter.full([batch, heads, queries, keys], attn_mask, wide).value)
    return q.derived(
        q.builder.attention(q.value, k.value, v.value, factor.value, masks, causal, False)
    ), None
