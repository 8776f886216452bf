"""The fused ops that `nn.MultiheadAttention` and `nn.TransformerEncoderLayer` call in inference.

These decompositions follow the fused ops, which differ from the modules' slow path: any nonzero
mask element hides its key, and a fully masked query gets NaN.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fusewright._lowerings.registry import aten

_BY_KEY = 1  # the mask_type of a key padding mask, [batch, keys]; the others broadcast


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (
        F.linear(*part).unflatten(2, (heads, width // heads)).transpose(1, 2) for part in parts
    )
    scores = q @ k.transpose(2, 3) * (1 / math.sqrt(width // heads))
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == _BY_KEY and mask.dim() == 2 else mask
        scores = scores.masked_fill(hidden != 0, -math.inf)
    weights = scores.softmax(3)
    result = F.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, query.new_empty(0)
    return result, weights.mean(1) if average_weights else weights


def _encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    uses_gelu: bool,
    norm_first: bool,
    eps: float,
    first_scale: Tensor,
    first_shift: Tensor,
    second_scale: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(y: Tensor) -> Tensor:
        weights = qkv_weight, qkv_bias, out_weight, out_bias
        return _attention(y, y, y, width, heads, *weights, mask, False, False, mask_type)[0]

    def feed_forward(y: Tensor) -> Tensor:
        up = F.linear(y, up_weight, up_bias)
        return F.linear(F.gelu(up) if uses_gelu else up.relu(), down_weight, down_bias)

    layout = x
    blocks = (attend, first_scale, first_shift), (feed_forward, second_scale, second_shift)
    for block, scale, shift in blocks:
        if norm_first:
            x = x + block(F.layer_norm(x, [width], scale, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], scale, shift, eps)
    # Tracing gave the result the input's layout, and later views rely on that.
    return x if layout.is_contiguous() else aten.copy(torch.empty_like(layout), x)


FAST_PATHS: dict[Any, Callable[..., Any]] = {
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
