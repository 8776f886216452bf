"""What the exports of encoder-decoders share, be their sources texts or sounds."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._hub.check import rounds_inputs
from fusewright._hub.generation_settings import generation_settings
from fusewright._hub.paged_seq2seq import Decoding, Encoding, Front
from fusewright._hub.recipe import Entry, Inputs, Recipe, Reference, Tensors, Trial
from fusewright._hub.tasks import CACHES
from fusewright._hub.tokens import some_tokens
from fusewright._loaded.program import LoadedProgram
from fusewright._native import PAGE_LENGTH
from fusewright._tasks.search import SEARCH_ASSET
from fusewright._tasks.tokenizer import TOKENIZER_ASSET

# For a decoder that names no limit.
_USUAL_CAPACITY = 512
# Of a rounded file, so many positions are compared one by one, and the rest on average.
_STEADY = 6


@dataclass(frozen=True)
class Sources:
    """A batch of raw inputs."""

    theirs: Tensors
    """As the library hands them to the model."""
    ours: Callable[[LoadedProgram], Mapping[str, Any]]
    """As the file's pipeline hands them to its encoder."""


@dataclass(frozen=True)
class EncoderDecoder:
    model: Any
    front: Front
    inputs: Inputs
    """The encoder's."""
    batches: Sequence[Sources]
    answers: Callable[[LoadedProgram], tuple[Any, Any]]
    """The pipeline's answer to some raw input, and the library's."""

    def recipe(
        self, max_length: int | None, cache: str, tokenizer: str, assets: Mapping[str, bytes]
    ) -> Recipe:
        model, capacity = self.model, _capacity(self.model, max_length)
        with torch.no_grad():
            width = self.front(model, **self.inputs.example)[0].shape[-1]
        decoding = Decoding(model, width, capacity, getattr(torch, cache))
        settings = _search_settings(model.generation_config)
        metadata = decoding.metadata() | {"cache": cache, "max_length": str(capacity)}
        metadata["eos_token_ids"] = " ".join(map(str, settings["eos_token_id"]))

        length, start = min(capacity, PAGE_LENGTH + 6), settings["decoder_start_token_id"]
        trials = [self._trial(sources, start, length, cache) for sources in self.batches]
        trials.append(Trial(trials[0].inputs, dict, self._require_same_answers))
        own = {SEARCH_ASSET: json.dumps(settings).encode(), TOKENIZER_ASSET: tokenizer.encode()}
        return Recipe(
            decoding,
            decoding.inputs(),
            Reference(type(model).__name__, trials, rounding=CACHES[cache]),
            metadata,
            assets={**own, **assets},
            name="decode",
            more_entries={"encode": Entry(Encoding(decoding, self.front), self.inputs)},
        )

    def _trial(self, sources: Sources, start: int, length: int, cache: str) -> Trial:
        rows = len(next(iter(sources.theirs.values())))
        tokens = some_tokens(self.model, rows, length)
        tokens[:, 0] = start

        def compared(logits: Tensor) -> Tensors:
            """A long text of random tokens has places at which any rounding changes everything."""
            if self._is_exact(cache):
                return {"logits": logits}
            return {"logits": torch.cat([logits[:, :_STEADY], logits.mean(1, keepdim=True)], 1)}

        def expected() -> Tensors:
            results = self.model(**sources.theirs, decoder_input_ids=tokens, use_cache=False)
            return compared(results.logits)

        def actual(program: LoadedProgram, _: Tensors) -> Tensors:
            return compared(_logits(program, sources, tokens))

        return Trial({"decoder_input_ids": tokens}, expected, actual)

    def _is_exact(self, cache: str) -> bool:
        return cache == "float32" and not rounds_inputs(self.model)

    def _require_same_answers(self, program: LoadedProgram, _: Tensors) -> Tensors:
        """Any rounding may change a text. Such a file is judged by its logits alone."""
        if "precision" not in program.metadata and self._is_exact(program.metadata["cache"]):
            ours, theirs = self.answers(program)
            if ours != theirs:
                raise UnsupportedError(f"the file generates {ours!r}, and the library {theirs!r}")
        return {}


def _logits(program: LoadedProgram, sources: Sources, texts: Tensor) -> Tensor:
    """Each text is read in pieces, beside others that have come to other positions."""
    decoder, slots, length = program.decoder(), range(len(texts)), texts.shape[1]
    decoder.encode(slots, **sources.ours(program))
    pieces = [
        text.tensor_split([min(1 + i, length - 2), length - 1]) for i, text in enumerate(texts)
    ]
    steps = [
        decoder.advance(dict(enumerate(step)), every=True) for step in zip(*pieces, strict=True)
    ]
    logits = [np.concatenate([step[slot] for step in steps]) for slot in slots]
    return torch.from_numpy(np.stack(logits))


def _capacity(model: Any, wanted: int | None) -> int:
    config = model.get_decoder().config
    names = "max_target_positions", "max_position_embeddings"
    positions: int | None = next(filter(None, (getattr(config, x, None) for x in names)), None)
    if wanted and positions and positions < wanted:
        raise InvalidInputError(f"--max-length is {wanted}, but it has only {positions} positions")
    return wanted or positions or _USUAL_CAPACITY


def _search_settings(config: Any) -> dict[str, Any]:
    start = config.decoder_start_token_id
    if not isinstance(start := config.bos_token_id if start is None else start, int):
        raise InvalidInputError("its generation settings name no decoder_start_token_id")
    return generation_settings(config) | {"decoder_start_token_id": start}
