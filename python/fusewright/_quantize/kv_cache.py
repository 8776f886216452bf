"""A KV cache for `transformers` that is narrow, and that a compiled step extends in place.

The library's own cache is copied whole for each token. Here a step writes only the new keys and
values, and attention widens the others as it reads them.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from fusewright._base.errors import InvalidInputError
from fusewright._quantize.layers import QuantizedLayer
from fusewright._quantize.scheme import Scheme, block_maxima, encode, scale_for

_DTYPES = torch.float32, torch.float16, torch.bfloat16, torch.int8
_LEAST_ROOM = 256  # tokens


def stored_factors(x: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """What a cache stores, whose product is x: int8 codes come with a scale for each row."""
    if dtype.is_floating_point:
        return [x.to(dtype)]
    scales = scale_for(block_maxima(x, Scheme(dtype)), Scheme(dtype))
    return [encode(x / scales, dtype), scales]


def _is_writable(x: Tensor) -> bool:
    """Autograd needs what it has saved unchanged, and eager guards what inference mode has made."""
    if x.requires_grad:
        return False
    return (
        torch.compiler.is_compiling() or torch.is_inference_mode_enabled() or not x.is_inference()
    )


class _Rows:
    """Keys or values, as [batch, heads, tokens, features]. Their room doubles when it is full."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = self._given_dtype = dtype
        self._factors: list[Tensor] = []

    def write(self, start: int, x: Tensor) -> None:
        end, factors = start + x.shape[2], stored_factors(x.float(), self._dtype)
        if self._factors and x.shape[0] != (texts := self._factors[0].shape[0]):
            raise InvalidInputError(f"the cache holds {texts} texts, but got {x.shape[0]}")
        self._given_dtype = x.dtype
        if self._factors and end <= self._factors[0].shape[2] and _is_writable(self._factors[-1]):
            for old, new in zip(self._factors, factors, strict=True):
                old[:, :, start:end] = new
            return
        if self._factors:
            pairs = zip(self._factors, factors, strict=True)
            factors = [torch.cat([old[:, :, :start], new], 2) for old, new in pairs]
        self._factors = [F.pad(each, (0, 0, 0, end + _LEAST_ROOM)) for each in factors]

    def read(self, length: int) -> Tensor:
        codes, *scales = (each.narrow(2, 0, length) for each in self._factors)
        return (codes.float() * scales[0] if scales else codes).to(self._given_dtype)

    def select(self, rows: Tensor) -> None:
        self._factors = [each[rows.to(each.device)] for each in self._factors]


def _as_size(length: int) -> Tensor:
    """A trace takes an int for a constant until it changes, but a size never."""
    return torch.empty(length, 0, device="cpu")


class NarrowLayer(DynamicLayer):  # type: ignore[no-untyped-call]
    def __init__(self, dtype: torch.dtype) -> None:  # the base would assign to `keys`
        self._dtype = dtype
        self.reset()

    def reset(self) -> None:
        self._keys, self._values = _Rows(self._dtype), _Rows(self._dtype)
        self._length = _as_size(0)
        self.is_initialized = False

    @property
    def keys(self) -> Tensor | None:  # type: ignore[override]
        return self._keys.read(self.get_seq_length()) if self.is_initialized else None

    @property
    def values(self) -> Tensor | None:  # type: ignore[override]
        return self._values.read(self.get_seq_length()) if self.is_initialized else None

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        """The first update allocates."""

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        start = self.get_seq_length()
        end = start + key_states.shape[2]
        self._keys.write(start, key_states)
        self._values.write(start, value_states)
        self._length, self.is_initialized = _as_size(end), True
        return self._keys.read(end), self._values.read(end)

    def get_seq_length(self) -> int:
        return self._length.shape[0]

    def crop(self, tokens: int) -> None:
        """A negative number is of tokens to drop, and a positive one of those to keep."""
        self._length = self._length[: tokens or None]

    def batch_select_indices(self, indices: Tensor) -> None:
        self._keys.select(indices)
        self._values.select(indices)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        if (keys := self.keys) is not None:
            self.batch_select_indices(torch.arange(len(keys)).repeat_interleave(repeats))


def cache_for(model: Any, dtype: torch.dtype | None) -> DynamicCache:
    """A layer with a sliding window, or with a state of another kind, stays the library's."""
    config = getattr(model, "config", None)
    if not hasattr(model, "generate") or config is None or config.is_encoder_decoder:
        raise InvalidInputError(
            f"kv_cache takes a decoder-only model of transformers, not a {type(model).__name__}"
        )
    if dtype is None:
        is_quantized = any(isinstance(x, QuantizedLayer) for x in model.modules())
        dtype = torch.float16 if is_quantized and model.dtype == torch.float32 else model.dtype
    if dtype not in _DTYPES:
        raise InvalidInputError(f"a cache's dtype is {dtype!r}, expected one of {_DTYPES}")
    cache = DynamicCache(config=config)
    cache.layers = [NarrowLayer(dtype) if type(x) is DynamicLayer else x for x in cache.layers]
    return cache
