"""Attention over a cache in pages. Its operands are those of src/graph/paged_attention.h."""

from itertools import pairwise

import torch
from torch import Tensor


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
) -> Tensor:
    results = []
    spans = pairwise(starts.tolist())
    for (first, end), length, pages in zip(spans, lengths.tolist(), table, strict=True):
        keys, values = (x[:, pages].flatten(1, 2)[:, None, :length] for x in (k.mT, v))
        distance = torch.arange(length - (end - first), length)[:, None] - torch.arange(length)
        is_seen = (distance >= 0) & (distance < (window or length))
        scores = q[:, first:end] @ keys.mT * scale
        results.append(scores.where(is_seen[:, None], -torch.inf).softmax(-1) @ values)
    return torch.cat(results, 1)


@paged_attention.register_fake
def _(q: Tensor, k: Tensor, v: Tensor, *rest: object) -> Tensor:
    return q.new_empty(*q.shape[:-1], v.shape[-1])


PAGED_ATTENTION = torch.ops.fusewright._paged_attention.default
