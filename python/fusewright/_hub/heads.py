"""The tasks that need one forward pass of a transformers model."""

import inspect
import json
from typing import Any

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._hub import images, lengths
from fusewright._hub.recipe import OnePass, Recipe, Tensors
from fusewright._hub.repository import Repository
from fusewright._hub.tasks import FEATURES, TASKS
from fusewright._hub.text import Method, TextModel
from fusewright._hub.tokens import Texts


def prepare(repository: Repository, task: str, max_length: int | None) -> Recipe:
    model = repository.load_for(task)
    config = model.config
    module, metadata = for_task(model, task)
    if model.main_input_name == "pixel_values":
        if max_length:
            raise InvalidInputError("--max-length is for models that read text")
        return images.recipe(repository, module, metadata)
    if model.main_input_name != "input_ids":
        raise UnsupportedError(f"it takes {model.main_input_name}, expected text or images")
    if task == FEATURES and (config.is_encoder_decoder or config.sub_configs):
        raise UnsupportedError(f"a {type(model).__name__} has two parts, and takes more than text")

    tokenizer = repository.load_tokenizer()
    max_length = lengths.choose(model, tokenizer, max_length)

    def tokenize(texts: Texts) -> Tensors:
        batch = tokenizer(
            texts,
            padding=len(texts) > 1,
            truncation=max_length is not None,
            max_length=max_length,
            return_attention_mask=True,
            return_tensors="pt",
        )
        accepted = inspect.signature(model.forward).parameters
        return {
            name: x for name, x in batch.items() if name in accepted or name == "attention_mask"
        }

    def answer(texts: Texts) -> Tensors:
        results = model(**tokenize(texts), return_dict=True)
        return {name: results[name] for name in TASKS[task].outputs}

    return TextModel(
        model,
        tokenizer,
        max_length,
        [Method(type(model).__name__, tokenize, answer)],
        takes_pairs=TASKS[task].takes_pairs,
        per_token=TASKS[task].per_token,
    ).recipe(module, metadata)


def for_task(model: Any, task: str) -> tuple[OnePass, dict[str, str]]:
    """The module that gives the task's outputs, and the metadata that explains them."""

    def compute(model: Any, inputs: Tensors) -> Tensors:
        results = model(**inputs, return_dict=True)
        return {name: results[name] for name in TASKS[task].outputs}

    model.config.use_cache = False
    metadata = {}
    if TASKS[task].has_labels:
        labels = [label for _, label in sorted(model.config.id2label.items())]
        metadata["labels"] = json.dumps(labels)
    return OnePass(model, compute), metadata
