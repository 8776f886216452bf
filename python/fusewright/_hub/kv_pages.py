"""A KV cache in pages, and attention over it, as a traced model sees them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from fusewright._native import PAGE_LENGTH
from fusewright._quantize.kv_cache import stored_factors
from fusewright._torch.ops.paged_attention import paged_attention

LayerPages: TypeAlias = tuple[list[Tensor], list[Tensor]]
"""The factors of one layer's keys, and of its values."""

_PAGE_BITS = PAGE_LENGTH.bit_length() - 1


def in_pages(k: Tensor, v: Tensor, dtype: torch.dtype) -> LayerPages:
    """From [batch, heads, tokens, features] to [batch, pages, ...], with zeros after the last."""

    def factors(x: Tensor) -> list[Tensor]:
        pages = (x.shape[2] + PAGE_LENGTH - 1) // PAGE_LENGTH
        padded = F.pad(x.float(), (0, 0, 0, pages * PAGE_LENGTH - x.shape[2]))
        return stored_factors(padded.unflatten(2, (pages, PAGE_LENGTH)).transpose(1, 2), dtype)

    return [x.mT for x in factors(k)], factors(v)


def empty_pages(heads: int, key_width: int, value_width: int, dtype: torch.dtype) -> LayerPages:
    """Two pages of zeros."""
    k, v = (torch.zeros(1, heads, 2 * PAGE_LENGTH, width) for width in (key_width, value_width))
    keys, values = ([x.new_zeros(x.shape[1:]) for x in each] for each in in_pages(k, v, dtype))
    return keys, values


@dataclass(frozen=True)
class Cache:
    """One layer's keys or values, in a tensor for each of their factors.

    Values are [pages, heads, 64, features]. Keys are transposed, so that a vector spans positions.
    """

    tensors: Sequence[Tensor]
    is_transposed: bool

    def append(self, x: Tensor, places: Tensor) -> Tensor:
        """Write x[1, heads, tokens, features], and `read`."""
        parts = stored_factors(x[0].transpose(0, 1).float(), self.tensors[0].dtype)
        page, line, every = places >> _PAGE_BITS, places & (PAGE_LENGTH - 1), slice(None)
        index = (page, every, every, line) if self.is_transposed else (page, every, line)
        for pages, part in zip(self.tensors, parts, strict=True):
            pages[index] = part
        return self.read()

    def read(self) -> Tensor:
        """All pages in float32, the heads first."""
        return functools.reduce(torch.mul, (p.float().transpose(0, 1) for p in self.tensors))


def attend_to_pages(
    q: Tensor,
    keys: Tensor,
    values: Tensor,
    scaling: float | None,
    sequences: tuple[Tensor, Tensor, Tensor],
    window: int,
    bias: Tensor | None = None,
) -> Tensor:
    """From q[1, heads, tokens, features] to [1, tokens, heads, features], as in `transformers`.

    `sequences` are their starts, lengths and pages. `bias` is [heads, tokens, positions].
    """

    def grouped(x: Tensor) -> Tensor:
        return torch.unflatten(x.float(), 0, (keys.shape[0], -1)).transpose(1, 2)

    scale = q.shape[3] ** -0.5 if scaling is None else scaling
    bias = None if bias is None else grouped(bias)
    result: Tensor = paged_attention(grouped(q[0]), keys, values, scale, *sequences, window, bias)
    return result.transpose(0, 1).flatten(1, 2)[None].to(q.dtype)
