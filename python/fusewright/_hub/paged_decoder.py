"""A language model over a paged KV cache, with the ports of src/saved/decoder_ports.h.

The model reads all the sequences' new tokens as one row. Only its attention, which `transformers`
lets us replace, tells them apart.
"""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.cache_utils import LinearAttentionCacheLayerMixin

from fusewright._base.errors import UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub import long_rope
from fusewright._hub.kv_pages import Cache, LayerPages, attend_to_pages, empty_pages
from fusewright._hub.recipe import Inputs, Tensors
from fusewright._hub.tokens import some_tokens
from fusewright._native import PAGE_LENGTH

_IMPLEMENTATION = "fusewright_pages"
_UNNAMED_CACHE = "its attention does not name the cache and the window that it reads"


@dataclass(frozen=True)
class _Layer:
    window: int
    keys: Cache
    values: Cache
    places: Tensor
    sequences: tuple[Tensor, Tensor, Tensor]
    """Their starts, their lengths and their pages."""


class _Layers:
    """Hands out the caches in order. Layers beyond them share the last cache of their window."""

    def __init__(self, layers: Sequence[_Layer]) -> None:
        self._unread = iter(layers)
        self._latest: dict[int, tuple[Tensor, Tensor, _Layer]] = {}

    def read(self, k: Tensor, v: Tensor, window: int) -> tuple[Tensor, Tensor, _Layer]:
        """The pages of keys and of values, with the new ones among them."""
        layer = next(self._unread, None)
        if layer is None and window in self._latest:
            return self._latest[window]
        if layer is None or layer.window != window:
            raise UnsupportedError(_UNNAMED_CACHE)
        keys, values = layer.keys.tensors[0], layer.values.tensors[0]
        if (k.shape[1], k.shape[3], v.shape[3]) != (*keys.shape[1:3], values.shape[3]):
            raise UnsupportedError("it caches its keys and values in a compressed form")
        keys, values = layer.keys.append(k, layer.places), layer.values.append(v, layer.places)
        self._latest[window] = keys, values, layer
        return keys, values, layer


def _attend(
    module: nn.Module,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Tensor | None,
    *,
    scaling: float | None = None,
    sliding_window: int | None = None,
    paged_layers: _Layers | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    extras = {"a mask of its own": attention_mask, "a bias": others.get("position_bias")}
    extras |= {"capped scores": others.get("softcap"), "sinks": others.get("s_aux")}
    for extra, value in extras.items():
        if value is not None:
            raise UnsupportedError(f"its attention has {extra}")
    if paged_layers is None:
        raise UnsupportedError(_UNNAMED_CACHE)
    keys, values, layer = paged_layers.read(k, v, sliding_window or 0)
    return attend_to_pages(q, keys, values, scaling, layer.sequences, layer.window), None


AttentionInterface.register(_IMPLEMENTATION, _attend)


class PagedDecoder(nn.Module):
    """Writes the tokens' keys and values to their places, and returns the wanted rows of logits."""

    def __init__(self, model: Any, layers: Sequence[Any], dtype: torch.dtype) -> None:
        """`layers` are those of the cache that the model makes for itself."""
        super().__init__()
        if any(isinstance(layer, LinearAttentionCacheLayerMixin) for layer in layers):
            raise UnsupportedError("it has recurrent layers")
        if not model.is_backend_compatible():
            raise UnsupportedError("its attention cannot be replaced")
        self.model, self._dtype = model, dtype
        layers = [layer for layer in layers if layer.keys is not None]
        self._windows = [getattr(layer, "sliding_window", 0) for layer in layers]
        self._pools = sorted(set(self._windows))
        self._widths = [
            (x.keys.shape[1], x.keys.shape[3], x.values.shape[3]) for x in layers
        ]  # heads, keys, values
        self._switch = long_rope.switch_of(model.config)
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
        caches: list[LayerPages],
    ) -> Tensors:
        layers = []
        for window, (keys, values) in zip(self._windows, caches, strict=True):
            pool = self._pools.index(window)
            own = Cache(keys, is_transposed=True), Cache(values, is_transposed=False)
            layers.append(_Layer(window, *own, places[pool], (starts, lengths, tables[pool])))
        options = {"logits_to_keep": wanted} if self._picks_rows else {}
        switch, model = self._switch, self.model
        rope = long_rope.by_sequence(model, switch, starts, lengths) if switch else nullcontext()
        with self._paged(), rope:
            logits = self.model(
                input_ids=input_ids,
                position_ids=positions,
                use_cache=False,
                paged_layers=_Layers(layers),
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
        switch = {"fusewright.rope_switch": str(self._switch)} if self._switch else {}
        return {"fusewright.kv_windows": " ".join(windows), **switch}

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

    def _empty_caches(self, dtype: torch.dtype) -> list[LayerPages]:
        return [empty_pages(*widths, dtype) for widths in self._widths]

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
