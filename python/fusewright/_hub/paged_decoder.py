"""A language model over a paged KV cache, with the ports of src/saved/decoder_ports.h.

The model reads all the sequences' new tokens as one row. Only its attention, which `transformers`
lets us replace, tells them apart.
"""

import functools
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from fusewright._base.errors import UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub.recipe import Inputs, Tensors
from fusewright._hub.tokens import some_tokens
from fusewright._native import PAGE_LENGTH
from fusewright._quantize.scheme import Scheme, block_maxima, encode, scale_for
from fusewright._torch.ops.paged_attention import paged_attention

_IMPLEMENTATION = "fusewright_pages"
_PAGE_BITS = PAGE_LENGTH.bit_length() - 1


def _factors(x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """What a cache stores, whose product is x: int8 codes come with a scale for each row."""
    if dtype.is_floating_point:
        return [x.to(dtype)]
    scales = scale_for(block_maxima(x, Scheme(dtype)), Scheme(dtype))
    return [encode(x / scales, dtype), scales]


@dataclass(frozen=True)
class _Cache:
    """One layer's keys or values, in a tensor for each of their factors.

    Values are [pages, heads, 64, features]. Keys are transposed, so that a vector spans positions.
    """

    tensors: Sequence[Tensor]
    is_transposed: bool

    def append(self, x: Tensor, places: Tensor) -> Tensor:
        """Write x[1, heads, tokens, features], and return all pages in float32, the heads first."""
        parts = _factors(x[0].transpose(0, 1).float(), self.tensors[0].dtype)
        page, line, every = places >> _PAGE_BITS, places & (PAGE_LENGTH - 1), slice(None)
        index = (page, every, every, line) if self.is_transposed else (page, every, line)
        for pages, part in zip(self.tensors, parts, strict=True):
            pages[index] = part
        return functools.reduce(torch.mul, (p.float().transpose(0, 1) for p in self.tensors))


@dataclass(frozen=True)
class _Layer:
    window: int
    keys: _Cache
    values: _Cache
    places: Tensor
    sequences: tuple[Tensor, Tensor, Tensor]
    """Their starts, their lengths and their pages."""


def _attend(
    module: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    sliding_window: int | None = None,
    paged_layers: Iterator[_Layer] | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    extras = {"a mask of its own": attention_mask, "a bias": others.get("position_bias")}
    extras |= {"capped scores": others.get("softcap"), "sinks": others.get("s_aux")}
    for extra, value in extras.items():
        if value is not None:
            raise UnsupportedError(f"its attention has {extra}")
    layer = next(paged_layers, None) if paged_layers else None
    if layer is None or layer.window != (sliding_window or 0):
        raise UnsupportedError("its attention does not name the cache and the window that it reads")
    stored_keys, stored_values = layer.keys.tensors[0], layer.values.tensors[0]
    if (k.shape[1], k.shape[3], v.shape[3]) != (*stored_keys.shape[1:3], stored_values.shape[3]):
        raise UnsupportedError("it caches its keys and values in a compressed form")

    keys, values = layer.keys.append(k, layer.places), layer.values.append(v, layer.places)
    grouped = q[0].float().unflatten(0, (k.shape[1], -1)).transpose(1, 2)
    scale = q.shape[3] ** -0.5 if scaling is None else scaling
    result = paged_attention(grouped, keys, values, scale, *layer.sequences, layer.window)
    return result.transpose(0, 1).flatten(1, 2)[None].to(q.dtype), None


AttentionInterface.register(_IMPLEMENTATION, _attend)


class PagedDecoder(nn.Module):
    """Writes the tokens' keys and values to their places, and returns the wanted rows of logits."""

    def __init__(self, model: Any, layers: Sequence[Any], dtype: torch.dtype) -> None:
        """`layers` are those of the cache that the model makes for itself."""
        super().__init__()
        if not model.is_backend_compatible():
            raise UnsupportedError("its attention cannot be replaced")
        self.model, self._dtype = model, dtype
        self._windows = [getattr(layer, "sliding_window", 0) for layer in layers]
        self._pools = sorted(set(self._windows))
        self._widths = [
            (x.keys.shape[1], x.keys.shape[3], x.values.shape[3]) for x in layers
        ]  # heads, keys, values
        self._picks_rows = "logits_to_keep" in inspect.signature(model.forward).parameters

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        starts: Tensor,
        lengths: Tensor,
        wanted: Tensor,
        places: Tensor,
        tables: Tensor,
        caches: list[tuple[list[Tensor], list[Tensor]]],
    ) -> Tensors:
        layers = []
        for window, (keys, values) in zip(self._windows, caches, strict=True):
            pool = self._pools.index(window)
            own = _Cache(keys, is_transposed=True), _Cache(values, is_transposed=False)
            layers.append(_Layer(window, *own, places[pool], (starts, lengths, tables[pool])))
        options = {"logits_to_keep": wanted} if self._picks_rows else {}
        with self._paged():
            logits = self.model(
                input_ids=input_ids,
                position_ids=positions,
                use_cache=False,
                paged_layers=iter(layers),
                **options,
            ).logits[0]
        return {"logits": (logits if self._picks_rows else logits[wanted]).float()}

    @contextmanager
    def _paged(self) -> Iterator[None]:
        config = self.model.config.get_text_config()
        before, config._attn_implementation = config._attn_implementation, _IMPLEMENTATION
        try:
            yield
        finally:
            config._attn_implementation = before

    def metadata(self) -> dict[str, str]:
        layers = zip(self._windows, self._empty_caches(self._dtype), strict=True)
        windows = (str(window) for window, (keys, values) in layers for _ in keys + values)
        return {"fusewright.kv_windows": " ".join(windows)}

    def inputs(self) -> Inputs:
        tokens, sequences = Dim("sequence", min=1), Dim("slots", min=1)
        pages = {w: {0: Dim(f"pages{i}", min=1)} for i, w in enumerate(self._pools)}
        caches = self._empty_caches(self._dtype)
        own_axes = {
            "starts": {0: sequences + 1},
            "lengths": {0: sequences},
            "wanted": {0: Dim("rows", min=1)},
            "tables": {1: sequences, 2: Dim("longest", min=1)},
            "caches": [
                tuple([pages[window]] * len(each) for each in layer)
                for window, layer in zip(self._windows, caches, strict=True)
            ],
        }
        example = self._call(some_tokens(self.model, 2, 4), [0, 0], [4, 3], caches)
        return Inputs(example, {1: tokens}, own_axes)

    @torch.no_grad()
    def require_same_answers(self, tolerance: float) -> None:
        """Raise if the model finds its positions, or mixes its tokens, behind attention's back."""
        texts, caches = some_tokens(self.model, 2, 5), self._empty_caches(torch.float32)
        self(**self._call(texts, [0, 0], [4, 3], caches))
        actual = self(**self._call(texts, [4, 3], [5, 5], caches))["logits"]
        expected = self.model(input_ids=texts, use_cache=False).logits[:, -1]
        if (actual - expected).abs().max() > tolerance * expected.abs().max():
            raise UnsupportedError("its answers change when sequences share a row")

    def _empty_caches(self, dtype: torch.dtype) -> list[tuple[list[Tensor], list[Tensor]]]:
        def zeros(heads: int, width: int, is_transposed: bool) -> list[Tensor]:
            parts = _factors(torch.zeros(2, heads, PAGE_LENGTH, width), dtype)
            return [x.new_zeros((x.mT if is_transposed else x).shape) for x in parts]

        return [(zeros(h, keys, True), zeros(h, values, False)) for h, keys, values in self._widths]

    def _call(
        self, texts: Tensor, firsts: list[int], ends: list[int], caches: Any
    ) -> dict[str, Any]:
        """The arguments that append a part of each of two short texts, which have a page each."""
        spans = [torch.arange(first, end) for first, end in zip(firsts, ends, strict=True)]
        starts = torch.tensor([0, *accumulate(map(len, spans))])
        places = torch.cat([span + page * PAGE_LENGTH for page, span in enumerate(spans)])
        return {
            "input_ids": torch.cat([x[span] for x, span in zip(texts, spans, strict=True)])[None],
            "positions": torch.cat(spans)[None],
            "starts": starts,
            "lengths": torch.tensor(ends),
            "wanted": starts[1:] - 1,
            "places": places.repeat(len(self._pools), 1),
            "tables": torch.tensor([[0, 0], [1, 1]]).repeat(len(self._pools), 1, 1),
            "caches": caches,
        }
