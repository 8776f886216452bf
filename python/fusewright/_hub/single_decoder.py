"""A language model of one sequence, whose KV cache and recurrent states are the program's state.

It keeps the model's own attention, so it serves those that paged_decoder.py cannot. A recurrence
is a Python loop over the tokens, which cannot be traced for every length. So such a program reads
only the first of its tokens, and the runtime calls it once for each. A second entry reads a
piece of a fixed length, in one pass over the weights.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import cache_utils
from transformers.cache_utils import Cache, CacheLayerMixin, DummyLayer, LinearAttentionLayer

from fusewright._frontends.direct.signature import Dim
from fusewright._hub.loose_state import LooseState
from fusewright._hub.recipe import Entry, Inputs, Tensors
from fusewright._hub.tokens import some_tokens
from fusewright._torch.private import assert_async

KNOWN_LAYERS = (
    DummyLayer,
    LinearAttentionLayer,
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)
PIECE_LENGTH = 16
"""A recurrence is unrolled over a piece, so a longer one takes longer to compile."""
_STATES = ("conv_states", "recurrent_states")


def cache_name(model: Any) -> str:
    accepted = inspect.signature(model.forward).parameters
    return next((x for x in ("cache", "cache_params") if x in accepted), "past_key_values")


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


class _RecurrentLayer(LinearAttentionLayer):
    """Its states start as zeros, which stand for the empty text."""

    def resume(self, buffers: Any, start: Tensor) -> None:
        LinearAttentionLayer.__init__(self, buffers.state_count)
        self.cumulative_length_linear = start.clone()
        for i in range(buffers.state_count):
            self.has_previous_state[i] = True
            if (window := getattr(buffers, f"conv_states{i}", None)) is not None:
                self.conv_states[i], self.is_conv_states_initialized[i] = window, True
                self.conv_kernel_size[i] = window.shape[-1]
            if (state := getattr(buffers, f"recurrent_states{i}", None)) is not None:
                self.recurrent_states[i], self.is_recurrent_states_initialized[i] = state, True


class _HybridLayer(_Layer, _RecurrentLayer):  # type: ignore[misc, no-untyped-call]
    """Attention and a recurrence side by side."""


def _layer_over(buffers: Any, start: Tensor, end: int) -> Any:
    layer: Any
    if hasattr(buffers, "key"):
        kind = _HybridLayer if buffers.state_count else _Layer
        layer = kind(buffers.key, buffers.value, start, end)
    else:
        layer = _RecurrentLayer() if buffers.state_count else DummyLayer()  # type: ignore[no-untyped-call]
    if buffers.state_count:
        layer.resume(buffers, start)
    return layer


class SingleDecoder(nn.Module):
    """Appends tokens to the KV cache, and returns the logits for the next token."""

    length: Tensor
    cache: Any

    def __init__(self, model: Any, layers: Sequence[Any], loose: LooseState, capacity: int) -> None:
        """`layers` are those of the cache that the model makes for itself."""
        super().__init__()
        self.model, self.loose, self._capacity = model, loose, capacity
        self._accepted = set(inspect.signature(model.forward).parameters)
        self.register_buffer("length", torch.tensor(0))
        self.cache = nn.ModuleList(map(self._buffers_like, layers))
        is_recurrent = any("recurrent" in name for name, _ in self.cache.named_buffers())
        self._is_stepwise = is_recurrent or not loose.is_empty

    def metadata(self) -> dict[str, str]:
        return {"fusewright.stepwise": "1"} if self._is_stepwise else {}

    def inputs(self) -> Inputs:
        example = {"input_ids": some_tokens(self.model, 1, 3)}
        return Inputs(example, {1: Dim("sequence", min=1, max=self._capacity)})

    def piece_entry(self, tolerance: float) -> Entry | None:
        """None unless the model is recurrent, and can resume from its state with several tokens."""
        length = PIECE_LENGTH + 2
        if not self._is_stepwise or self._capacity < length:
            return None
        tokens = some_tokens(self.model, 1, length)
        sizes = {1: Dim("long_sequence", min=PIECE_LENGTH, max=self._capacity)}
        entry = Entry(_PieceReader(self), Inputs({"input_ids": tokens}, sizes))
        with torch.no_grad():
            expected = self.model(input_ids=tokens, use_cache=False).logits[:, -1]
            for counts in [PIECE_LENGTH, 1, 1], [1, 1, PIECE_LENGTH]:
                try:
                    *_, last = [self.read(x, x.shape[1]) for x in tokens.split(counts, 1)]
                except Exception:  # the model's code has never met such a call
                    return None
                finally:
                    for state in self.length, *self.cache.buffers(), *self.loose.buffers():
                        state.zero_()
                if not (last["logits"] - expected).abs().max() <= tolerance * expected.abs().max():
                    return None
        return entry

    def _buffers_like(self, layer: Any) -> Any:
        holder: Any = nn.Module()
        for name in ("key", "value"):
            if (own := getattr(layer, f"{name}s", None)) is not None:
                _, heads, _, width = own.shape
                holder.register_buffer(name, own.new_zeros(1, heads, self._capacity, width))
        holder.state_count = getattr(layer, "number_of_states", 0)
        for name in _STATES:
            for i, own in getattr(layer, name, {}).items():
                if own is not None:
                    holder.register_buffer(f"{name}{i}", own.new_zeros(own.shape))
        return holder

    def forward(self, input_ids: Tensor) -> Tensors:
        return self.read(input_ids, 1)

    def read(self, input_ids: Tensor, count: int) -> Tensors:
        """A recurrent model reads only the first `count` tokens."""
        start = self.length.clone()
        full = f"the tokens do not fit in the cache, which holds {self._capacity}"
        assert_async(start + input_ids.shape[1] <= self._capacity, full)
        if self._is_stepwise:  # a later token must not fail once this one has changed the state
            words = self.model.config.get_text_config().vocab_size
            is_known = (input_ids >= 0) & (input_ids < words)
            assert_async(is_known.all(), f"a token is outside the vocabulary of {words}")
            input_ids = input_ids[:, :count]
        after = start + input_ids.shape[1]
        end: Any = after.clamp(max=self._capacity).item()
        torch._check(end >= 1)
        torch._check(end <= self._capacity)
        layers = [_layer_over(buffers, start, end) for buffers in self.cache]
        offered = {
            cache_name(self.model): Cache(layers=layers),
            "attention_mask": torch.ones(1, end, dtype=torch.int64),
            "position_ids": start + torch.arange(input_ids.shape[1])[None],
            "logits_to_keep": 1,
        }
        if not any(isinstance(layer, _Layer) for layer in layers):
            del offered["attention_mask"]
        accepted = {name: x for name, x in offered.items() if name in self._accepted}
        results = self.loose.call(self.model, input_ids=input_ids, use_cache=True, **accepted)
        self.length.copy_(after)
        return {"logits": results.logits[:, -1]}


class _PieceReader(nn.Module):
    def __init__(self, decoder: SingleDecoder) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, input_ids: Tensor) -> Tensors:
        return self.decoder.read(input_ids, PIECE_LENGTH)
