"""A language model of one sequence, whose KV cache is the program's state.

It keeps the model's own attention, so it serves those that paged_decoder.py cannot.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.cache_utils import Cache, CacheLayerMixin

from fusewright._frontends.direct.signature import Dim
from fusewright._hub.recipe import Inputs, Tensors
from fusewright._hub.tokens import some_tokens
from fusewright._torch.private import assert_async


def cache_name(model: Any) -> str:
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


class _Layer(CacheLayerMixin):  # type: ignore[no-untyped-call]
    """A cache layer that exposes only its filled part, so that spare capacity costs no time.

    It keeps every token. For sliding-window attention, the model's mask applies the window.
    """

    is_compileable = True
    is_sliding = False
    keys: Tensor
    values: Tensor

    def __init__(self, keys: Tensor, values: Tensor, start: Tensor, end: int) -> None:
        """A layer for one call, whose tokens fill the positions from `start` to `end`."""
        self.keys, self.values, self.is_initialized = keys, values, True
        self._length, self._end = start, end

    def lazy_initialization(self, key_states: Tensor, value_states: Tensor) -> None:
        pass

    def update(
        self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        places = torch.arange(key_states.shape[2]) + self._length
        self._length = self._length + key_states.shape[2]
        self.keys.index_copy_(2, places, key_states)
        self.values.index_copy_(2, places, value_states)
        return self.keys.narrow(2, 0, self._end), self.values.narrow(2, 0, self._end)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self._end, 0

    def get_seq_length(self) -> Any:
        return self._length

    def get_max_length(self) -> int:
        return self.keys.shape[2]


class SingleDecoder(nn.Module):
    """Appends tokens to the KV cache, and returns the logits for the next token."""

    length: Tensor
    cache: Any

    def __init__(self, model: Any, layers: Sequence[Any], capacity: int) -> None:
        """`layers` are those of the cache that the model makes for itself."""
        super().__init__()
        self.model, self._capacity = model, capacity
        self._accepted = set(inspect.signature(model.forward).parameters)
        self.register_buffer("length", torch.tensor(0))
        self.cache = nn.ModuleList(map(self._buffers_like, layers))

    def inputs(self) -> Inputs:
        example = {"input_ids": some_tokens(self.model, 1, 3)}
        return Inputs(example, {1: Dim("sequence", min=1, max=self._capacity)})

    def _buffers_like(self, layer: Any) -> nn.Module:
        holder = nn.Module()
        for name, own in (("key", layer.keys), ("value", layer.values)):
            _, heads, _, width = own.shape
            holder.register_buffer(name, own.new_zeros(1, heads, self._capacity, width))
        return holder

    def forward(self, input_ids: Tensor) -> Tensors:
        start = self.length.clone()
        after = start + input_ids.shape[1]
        full = f"the tokens do not fit in the cache, which holds {self._capacity}"
        assert_async(after <= self._capacity, full)
        end: Any = after.clamp(max=self._capacity).item()
        torch._check(end >= 1)
        torch._check(end <= self._capacity)
        layers: list[Any] = [_Layer(each.key, each.value, start, end) for each in self.cache]
        offered = {
            cache_name(self.model): Cache(layers=layers),
            "attention_mask": torch.ones(1, end, dtype=torch.int64),
            "position_ids": start + torch.arange(input_ids.shape[1])[None],
            "logits_to_keep": 1,
        }
        accepted = {name: x for name, x in offered.items() if name in self._accepted}
        results = self.model(input_ids=input_ids, use_cache=True, **accepted)
        self.length.copy_(after)
        return {"logits": results.logits[:, -1]}
