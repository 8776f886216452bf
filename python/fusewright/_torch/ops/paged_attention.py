"""Attention over a cache in pages. Its operands are those of src/graph/paged_attention.h."""

from itertools import pairwise

import torch
from torch import Tensor

# In place of a window: the pages hold another text, all of which every token sees.
CROSS_ATTENTION = -1


@torch.library.custom_op("fusewright::_paged_attention", mutates_args=())
def paged_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale: float,
    starts: Tensor,
    lengths: Tensor,
    table: Tensor,
    window: int,
    bias: Tensor | None = None,
) -> Tensor:
    results = []
    spans = pairwise(starts.tolist())
    for (first, end), length, pages in zip(spans, lengths.tolist(), table, strict=True):
        keys, values = (x[:, pages].flatten(1, 2)[:, None, :length] for x in (k.mT, v))
        distance = torch.arange(length - (end - first), length)[:, None] - torch.arange(length)
        is_seen = (distance >= 0) & (distance < (window or length)) | (window == CROSS_ATTENTION)
        scores = q[:, first:end] @ keys.mT * scale
        if bias is not None:
            scores += bias[:, first:end, :, :length]
        results.append(scores.where(is_seen[:, None], -torch.inf).softmax(-1) @ values)
    return torch.cat(results, 1)


@paged_attention.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> Tensor:
    return q.new_empty(*q.shape[:-1], v.shape[-1])


PAGED_ATTENTION = torch.ops.fusewright._paged_attention.default
