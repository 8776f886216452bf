"""Substitutes for PyTorch's attention ops. substitutes.py says when tracing uses each."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright._lowerings.registry import aten
from fusewright._torch.ops.attention import GRADIENTS


def backward_without_logsumexp(
    grad: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    result: Tensor,
    logsumexp: Tensor,
    dropout: float,
    causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """`dropout` is 0: with any other, PyTorch decomposes attention."""
    return GRADIENTS(grad, q, k, v, result, causal, attn_mask, scale)


def attention_of_any_size(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Picks the back end that eager would, without its exception for sequences of length 0."""
    torch._check(
        q.dtype == k.dtype == v.dtype and q.is_floating_point(),
        lambda: f"expected one floating dtype, but got {q.dtype}, {k.dtype} and {v.dtype}",
    )
    if mask is not None:
        torch._check(
            mask.dtype in (torch.bool, torch.float32, q.dtype),
            lambda: f"the mask is {mask.dtype}, expected torch.bool, torch.float32 or {q.dtype}",
        )
        if mask.dtype == torch.bool:
            mask = torch.where(mask, q.new_zeros(()), -math.inf)
    if dropout or not _suits_flash_attention(q, k, v, enable_gqa):
        written_out = aten._scaled_dot_product_attention_math.default
        results = written_out(q, k, v, mask, dropout, causal, scale=scale, enable_gqa=enable_gqa)
    else:
        torch._check(k.shape[2] == v.shape[2], lambda: "expected as many values as keys")
        if mask is not None:
            scores = (*q.shape[:3], k.shape[2])
            for have, want in zip(mask.shape[::-1], scores[::-1], strict=False):
                if not _is(have, 1):
                    torch._check(have == want, lambda: "the mask does not fit the scores")
            mask = mask[(None,) * (4 - mask.dim())]
        fused = aten._scaled_dot_product_flash_attention_for_cpu.default
        results = fused(q, k, v, 0.0, causal, attn_mask=mask, scale=scale)
    result: Tensor = results[0]
    return result


def _suits_flash_attention(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> bool:
    if not q.dim() == k.dim() == v.dim() == 4:
        return False
    heads = _is(q.shape[1] % k.shape[1], 0) if grouped else _is(q.shape[1], k.shape[1])
    alike = all(_is(x.shape[axis], q.shape[axis]) for x in (k, v) for axis in (0, 3))
    rows_are_dense = all(_is(x.stride(3), 1) for x in (q, k, v))
    return heads and _is(k.shape[1], v.shape[1]) and alike and rows_are_dense


def _is(a: Any, b: Any) -> bool:
    return statically_known_true(a == b)
