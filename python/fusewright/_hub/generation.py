"""A language model whose KV cache is the program's state."""

import inspect
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicLayer, DynamicSlidingWindowLayer

from fusewright._base.errors import UnsupportedError
from fusewright._hub import lengths
from fusewright._hub.recipe import Inputs, Recipe, Reference, Tensors, Trial
from fusewright._hub.repository import Repository
from fusewright._hub.sample_texts import SampleTexts
from fusewright._hub.tasks import GENERATION
from fusewright._hub.tokens import WrittenTokenizer, some_tokens
from fusewright._torch.private import assert_async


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


class _Decoder(nn.Module):
    """Appends tokens to the KV cache, and returns the logits for the next token."""

    length: Tensor
    cache: Any

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__()
        self.model, self._capacity = model, capacity
        self._accepted = set(inspect.signature(model.forward).parameters)
        self._cache_name = "cache" if "cache" in self._accepted else "past_key_values"
        self.register_buffer("length", torch.tensor(0))
        self.cache = nn.ModuleList(map(self._buffers_like, self._own_layers()))

    @torch.no_grad()
    def _own_layers(self) -> list[Any]:
        """Run the model to find the cache's shapes, which configs name inconsistently."""
        results = self.model(input_ids=some_tokens(self.model, 1, 2), use_cache=True)
        layers = getattr(results.get(self._cache_name), "layers", [])
        kinds = {type(layer) for layer in layers}
        if not kinds or kinds - {DynamicLayer, DynamicSlidingWindowLayer}:
            raise UnsupportedError("its cache is not one of keys and values alone")
        return layers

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
        # `end` gets its own symbol. Export assumes at least 2 tokens, so from a bound on start +
        # tokens it would conclude that the last position is never filled by a single token.
        end: Any = after.clamp(max=self._capacity).item()
        torch._check(end >= 1)
        torch._check(end <= self._capacity)
        layers: list[Any] = [_Layer(each.key, each.value, start, end) for each in self.cache]
        offered = {
            self._cache_name: Cache(layers=layers),
            "attention_mask": torch.ones(1, end, dtype=torch.int64),
            "position_ids": start + torch.arange(input_ids.shape[1])[None],
            "logits_to_keep": 1,
        }
        accepted = {name: x for name, x in offered.items() if name in self._accepted}
        results = self.model(input_ids=input_ids, use_cache=True, **accepted)
        self.length.copy_(after)
        return {"logits": results.logits[:, -1]}


def prepare(repository: Repository, max_length: int | None) -> Recipe:
    model, tokenizer = repository.load_for(GENERATION), repository.load_tokenizer()
    capacity = lengths.cache_capacity(model, tokenizer, max_length)
    decoder = _Decoder(model, capacity)

    metadata = {"max_length": str(capacity)}
    if (ends := model.generation_config.eos_token_id) is not None:
        metadata["eos_token_ids"] = " ".join(map(str, ends if isinstance(ends, list) else [ends]))

    longest = lengths.affordable(model, capacity)
    # A prompt that is too long must raise, and not be truncated.
    written = WrittenTokenizer.of(tokenizer, capacity, for_batches=False)
    if written:
        samples = SampleTexts(tokenizer, model)
        text = samples.of_length(longest)
        for each in (text, *samples.batch(), samples.with_special_tokens()):
            written.require_same([each], tokenizer([each]), "AutoTokenizer")
        tokens = written([text])["input_ids"][:, :longest]
    else:
        tokens = some_tokens(model, 1, longest)
    reference = Reference(type(model).__name__, _trials(model, tokens), longest)
    inputs = Inputs(
        {"input_ids": some_tokens(model, 1, 3)}, {1: Dim("sequence", min=1, max=capacity)}
    )
    return Recipe(decoder, inputs, reference, metadata, written.json if written else None)


def _trials(model: Any, tokens: Tensor) -> list[Trial]:
    """Feed the text in pieces. The reference runs on each whole prefix, with no cache."""
    options: dict[str, Any] = {"use_cache": False}
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        options["logits_to_keep"] = 1

    def scores(end: int) -> Tensors:
        return {"logits": model(input_ids=tokens[:, :end], **options).logits[:, -1]}

    length = tokens.shape[1]
    # Each long prefix costs a pass of the model, so only the whole text is compared.
    compared = {min(end, length) for end in (1, 11, 12, length)}
    ends = sorted({0, *compared, length // 2, length - 1})
    return [
        Trial(
            {"input_ids": tokens[:, start:end]}, partial(scores, end) if end in compared else dict
        )
        for start, end in pairwise(ends)
    ]
