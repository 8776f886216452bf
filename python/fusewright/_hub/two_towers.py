"""Exporting a model, such as CLIP, with one tower for texts and one for images."""

import json
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub import images
from fusewright._hub.recipe import Inputs, OnePass, Recipe, Reference, Tensors, Trial
from fusewright._hub.repository import Repository
from fusewright._hub.sample_texts import SampleTexts
from fusewright._hub.tasks import TWO_TOWERS
from fusewright._hub.text import route_of
from fusewright._hub.tokens import WrittenTokenizer
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.encoders import ENCODER_ASSET, Embedder
from fusewright._tasks.tokenizer import TOKENIZER_ASSET


def prepare(repository: Repository, max_length: int | None) -> Recipe:
    model, tokenizer = repository.load_for(TWO_TOWERS), repository.load_tokenizer()
    if not (written := WrittenTokenizer.of(tokenizer, None, for_batches=False)):
        raise UnsupportedError("it has no tokenizer that a tokenizer.json can hold")
    positions = model.config.text_config.max_position_embeddings
    if (limit := max_length or positions) > positions:
        raise InvalidInputError(f"--max-length is {limit}, but it has only {positions} positions")
    text = OnePass(model, partial(_embed, "get_text_features"))
    image = OnePass(model, partial(_embed, "get_image_features"))
    processor = repository.load_image_processor()
    pictures = images.pictures_for(repository, processor, image, model.config.vision_config)

    # A tower that takes no mask was trained on texts that are padded to its limit.
    has_mask = "attention_mask" in tokenizer.model_input_names
    route = replace(route_of(tokenizer, limit), width_multiple=1 if has_mask else limit)

    def tokenize(texts: list[str]) -> Tensors:
        padding = "longest" if has_mask else "max_length"
        batch = tokenizer(texts, padding=padding, truncation=True, max_length=limit)
        return {x: torch.tensor(batch[x]) for x in ("input_ids", "attention_mask")[: 1 + has_mask]}

    def expected(name: str, inputs: Tensors) -> Tensors:
        """From the model's own pass over both towers."""
        return {"embedding": model(**tokens | pictures.trials[0].inputs | inputs)[name]}

    def text_trial(texts: list[str]) -> Trial:
        def embed(program: LoadedProgram, _: Tensors) -> Tensors:
            return {"embedding": torch.from_numpy(Embedder(program).embed(texts))}

        return Trial(inputs := tokenize(texts), partial(expected, "text_embeds", inputs), embed)

    samples = SampleTexts(tokenizer, model)
    tokens = tokenize(batch := [*samples.batch(), samples.of_length(limit)])
    trials = [text_trial(batch), text_trial([samples.shortest()])] + [
        Trial(each.inputs, partial(expected, "image_embeds", each.inputs), _image_tower)
        for each in pictures.trials
    ]
    bias = getattr(model, "logit_bias", None)
    settings = {
        "routes": {"": asdict(route)},
        "scale": model.logit_scale.exp().item(),
        "bias": None if bias is None else bias.item(),
    }
    assets = {ENCODER_ASSET: json.dumps(settings).encode(), TOKENIZER_ASSET: written.json.encode()}
    axes = {0: Dim("batch", min=1)} | ({1: Dim("sequence", min=1, max=limit)} if has_mask else {})
    return Recipe(
        text,
        Inputs(tokens, axes),
        Reference(type(model).__name__, trials, limit),
        pictures.metadata | {"max_length": str(limit)},
        assets=assets | pictures.assets,
        name="text",
        more_entries={"image": pictures.entry},
    )


def _embed(method: str, model: Any, inputs: Tensors) -> Tensors:
    return {"embedding": F.normalize(getattr(model, method)(**inputs).pooler_output, dim=-1)}


def _image_tower(program: LoadedProgram, inputs: Tensors) -> Tensors:
    results: Tensors = program.entries["image"](**inputs)
    return results
