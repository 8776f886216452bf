"""Exporting a language model, with its KV cache."""

import inspect
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from fusewright._base.causes import cause_of
from fusewright._base.errors import UnsupportedError
from fusewright._hub import check, lengths, long_rope, prompting
from fusewright._hub.generation_settings import end_tokens
from fusewright._hub.loose_state import LooseState
from fusewright._hub.paged_decoder import PagedDecoder
from fusewright._hub.recipe import Entry, Recipe, Reference, Tensors, Trial
from fusewright._hub.repository import Repository
from fusewright._hub.sample_texts import SampleTexts
from fusewright._hub.single_decoder import KNOWN_LAYERS, PIECE_LENGTH, SingleDecoder, cache_name
from fusewright._hub.tasks import CACHES, GENERATION, USUAL_CAPACITY
from fusewright._hub.tokens import WrittenTokenizer, some_tokens

# For a model that names no limit.
_MOST_TOKENS = 2**20


def prepare(repository: Repository, max_length: int | None, cache: str) -> Recipe:
    model, tokenizer = repository.load_for(GENERATION), repository.load_tokenizer()
    limit, (layers, loose) = lengths.choose(model, tokenizer, max_length), _own_state(model)
    usual = max_length or min(limit or USUAL_CAPACITY, USUAL_CAPACITY)
    decoder: PagedDecoder | SingleDecoder
    entries: dict[str, Entry] = {}
    try:
        if not loose.is_empty:
            raise UnsupportedError("it has recurrent state outside its cache")
        decoder = PagedDecoder(model, layers, getattr(torch, cache))
        decoder.require_same_answers(check.tolerance(model, "highest"))
        capacity = limit or _MOST_TOKENS
        metadata = decoder.metadata() | {"cache": cache}
    except Exception as reason:  # the model's code has never met such a call
        capacity = usual = _within_rope(model, usual, max_length)
        cache = "float32"
        decoder = SingleDecoder(model, layers, loose, capacity)
        metadata = decoder.metadata() | {"cache": cache, "no_slots": cause_of(reason)}
        if entry := decoder.piece_entry(check.tolerance(model, "highest")):
            entries["piece"], metadata["fusewright.piece_length"] = entry, str(PIECE_LENGTH)

    metadata["max_length"] = str(capacity)
    if ends := end_tokens(model.generation_config):
        metadata["eos_token_ids"] = " ".join(map(str, ends))

    longest = (lengths.revealing if usual < capacity else lengths.affordable)(model, usual)
    # A prompt that is too long must raise, and not be truncated.
    written = WrittenTokenizer.of(tokenizer, capacity, for_batches=False)
    if not written:
        tokens, assets, from_text = some_tokens(model, 1, longest), {}, []
    else:
        samples = SampleTexts(tokenizer, model)
        text = samples.of_length(longest)
        for each in (text, *samples.batch(), samples.with_special_tokens()):
            written.require_same([each], tokenizer([each]), "AutoTokenizer")
        tokens = written([text])["input_ids"][:, :longest]
        assets = prompting.assets_of(model, tokenizer, written)
        from_text = prompting.trials(model, tokenizer, samples, capacity)
    trials = _trials(model, tokens) + from_text
    reference = Reference(type(model).__name__, trials, longest, rounding=CACHES[cache])
    json = written.json if written else None
    return Recipe(
        decoder, decoder.inputs(), reference, metadata, json, assets, more_entries=entries
    )


def _within_rope(model: Any, usual: int, wanted: int | None) -> int:
    """Only slots keep their tokens, to read them again."""
    switch = long_rope.switch_of(model.config) or usual
    if wanted and switch < wanted:
        raise UnsupportedError(
            f"--max-length is {wanted}, but its rope switches to other frequencies beyond "
            f"{switch} tokens, which a file without slots cannot follow"
        )
    return min(usual, switch)


@torch.no_grad()
def _own_state(model: Any) -> tuple[list[Any], LooseState]:
    """Run the model to find the cache's shapes, which configs name inconsistently."""
    name, tokens = cache_name(model), some_tokens(model, 1, 2)
    cache, loose = model(input_ids=tokens, use_cache=True).get(name), LooseState()
    if cache is None:
        loose.find(model)
    if not loose.is_empty:
        if name not in inspect.signature(model.forward).parameters:
            return [], loose
        cache = DynamicCache(config=model.config)  # it fills one, but does not return it
        model(input_ids=tokens, use_cache=True, **{name: cache})
    layers = getattr(cache, "layers", [])
    if not layers or not all(type(layer) in KNOWN_LAYERS for layer in layers):
        raise UnsupportedError("its cache is of a kind of its own, and not one of transformers'")
    return layers, loose


def _trials(model: Any, tokens: Tensor) -> list[Trial]:
    """Feed the text in pieces. The reference runs on each whole prefix, with no cache."""
    options: dict[str, Any] = {"use_cache": False}
    if "logits_to_keep" in inspect.signature(model.forward).parameters:
        options["logits_to_keep"] = 1

    def scores(end: int) -> Tensors:
        # A text's first token has outliers so large that its own logits hang on how each input is
        # rounded, in eager too. It is checked through the tokens that attend to it.
        if end == 1 < tokens.shape[1] and check.rounds_inputs(model):
            return {}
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
