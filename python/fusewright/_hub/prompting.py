"""What a language model's pipeline needs besides the weights, and the trials that check it."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import torch
from jinja2 import TemplateError
from torch import Tensor

from fusewright._base.errors import UnsupportedError
from fusewright._hub.generation_settings import generation_settings
from fusewright._hub.recipe import Tensors, Trial
from fusewright._hub.sample_texts import SampleTexts
from fusewright._hub.tokens import WrittenTokenizer, chat_template_of, require_same
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.language_model import CHAT_ASSET, LanguageModel
from fusewright._tasks.search import SEARCH_ASSET
from fusewright._tasks.tokenizer import TOKENIZER_ASSET


def assets_of(model: Any, tokenizer: Any, written: WrittenTokenizer) -> dict[str, bytes]:
    assets = {TOKENIZER_ASSET: written.json, SEARCH_ASSET: json.dumps(_settings(model))}
    if template := chat_template_of(tokenizer):
        assets[CHAT_ASSET] = json.dumps(template)
    return {name: text.encode() for name, text in assets.items()}


def _settings(model: Any) -> dict[str, Any]:
    """A setting that is not implemented stops the pipeline, but not calls with tensors."""
    try:
        return generation_settings(model.generation_config)
    except UnsupportedError as error:
        return {"refusal": f"{error}: export the model again without it"}


def trials(model: Any, tokenizer: Any, samples: SampleTexts, capacity: int) -> list[Trial]:
    """From a text and from a chat, the pipeline must pick the library's likeliest token."""
    text, open_pipeline = samples.batch()[-2], lru_cache(1)(LanguageModel)
    said = [{"role": role, "content": text} for role in ("user", "assistant", "user")]
    readings: list[tuple[list[int], Callable[[LanguageModel], list[int]]]] = [
        (tokenizer(text)["input_ids"], lambda pipeline: pipeline.read(text))
    ]
    if chat_template_of(tokenizer):
        with suppress(TemplateError):  # some take only conversations of another form
            chat = tokenizer.apply_chat_template(said, add_generation_prompt=True, return_dict=True)
            readings.append((chat["input_ids"], lambda pipeline: pipeline.read_chat(said, {})))
    words = model.config.get_text_config().vocab_size
    is_usable = "refusal" not in _settings(model)
    return [
        _trial(
            model, ids, read, open_pipeline, is_usable and len(ids) < capacity and max(ids) < words
        )
        for ids, read in readings
    ]


def _trial(
    model: Any,
    ids: list[int],
    read: Callable[[LanguageModel], list[int]],
    open_pipeline: Callable[[LoadedProgram], LanguageModel],
    runs: bool,
) -> Trial:
    """A near tie may go either way, so the library's logit of our token is what is compared."""
    inputs = {"input_ids": torch.tensor([ids])}
    greedy: dict[str, Any] = {"max_new_tokens": 1, "do_sample": False, "num_beams": 1}

    @cache
    def logits() -> Tensor:
        """After the penalties and the bans of the model's generation settings."""
        options = {"output_scores": True, "return_dict_in_generate": True, "stop_strings": None}
        mask = torch.ones_like(inputs["input_ids"])
        scores: Tensor = model.generate(**inputs, attention_mask=mask, **greedy, **options).scores[
            0
        ]
        return scores[0]

    def call(program: LoadedProgram, _: Tensors) -> Tensors:
        pipeline = open_pipeline(program)
        require_same({"input_ids": [read(pipeline)]}, inputs, "AutoTokenizer")
        if not runs:
            return {}
        pipeline.finish([generation := pipeline.plan(ids, **greedy)])
        # Rounding may raise our token by the tolerance, and lower the best one by as much.
        return {"logits": (logits()[generation.tokens[0]] + logits().max()) / 2}

    return Trial(inputs, lambda: {"logits": logits().max()} if runs else {}, call)
