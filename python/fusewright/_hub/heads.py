"""The tasks that need one forward pass of a transformers model."""

import inspect
import json
from typing import Any

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._hub import images, lengths
from fusewright._hub.recipe import OnePass, Recipe, Tensors
from fusewright._hub.repository import Repository
from fusewright._hub.tasks import CLASSIFICATION, FEATURES, TASKS
from fusewright._hub.text import Method, TextModel, recipe_of, route_of
from fusewright._hub.tokens import Texts, chat_template_of
from fusewright._tasks.labels import ACTIVATIONS


def prepare(repository: Repository, task: str, max_length: int | None) -> Recipe:
    model = repository.load_for(task)
    config = model.config
    module, metadata = for_task(model, task)
    if model.main_input_name == "pixel_values":
        if max_length:
            raise InvalidInputError("--max-length is for models that read text")
        return images.recipe(repository, task, module, metadata)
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

    method = Method(type(model).__name__, route_of(tokenizer, max_length), tokenize, answer)
    text = TextModel(
        module,
        model,
        tokenizer,
        [method],
        takes_pairs=TASKS[task].takes_pairs,
        per_token=TASKS[task].per_token,
    )
    return recipe_of([text], metadata, _pipeline_settings(config, tokenizer, task))


def _pipeline_settings(config: Any, tokenizer: Any, task: str) -> dict[str, Any]:
    """`embed` and `score` answer as sentence-transformers does for a model it did not save."""
    is_causal = any(name.endswith("ForCausalLM") for name in config.architectures or ())
    settings: dict[str, Any] = {}
    if chat_template_of(tokenizer) or is_causal:
        reason = "it was made to generate text: save it with sentence-transformers, and export that"
        settings["refusals"] = dict.fromkeys(("embed", "score"), reason)
    if task == CLASSIFICATION:
        saved = getattr(config, "sentence_transformers", {}).get("activation_fn")
        saved = saved or getattr(config, "sbert_ce_default_activation_function", None)
        usual = "sigmoid" if config.num_labels == 1 else "identity"
        score = saved.rpartition(".")[2].lower() if saved else usual
        if score not in ACTIVATIONS:
            settings["refusals"] = {"score": f"its activation is {saved}"}
        settings |= classifier_settings(config, config.num_labels, score)
    return settings


def classifier_settings(config: Any, count: int, score: str) -> dict[str, Any]:
    """`score` names the activation of that method. `classify` takes transformers' own."""
    kind, labels = config.problem_type, _labels(config)
    is_sigmoid = kind == "multi_label_classification" or count == 1
    classify = "identity" if kind == "regression" else "sigmoid" if is_sigmoid else "softmax"
    return {
        "labels": labels if len(labels) == count else [f"LABEL_{i}" for i in range(count)],
        "activations": {"score": score, "classify": classify},
    }


def _labels(config: Any) -> list[str]:
    return [label for _, label in sorted(config.id2label.items())]


def for_task(model: Any, task: str) -> tuple[OnePass, dict[str, str]]:
    """The module that gives the task's outputs, and the metadata that explains them."""

    def compute(model: Any, inputs: Tensors) -> Tensors:
        results = model(**inputs, return_dict=True)
        return {name: results[name] for name in TASKS[task].outputs}

    model.config.use_cache = False
    metadata = {}
    if TASKS[task].has_labels:
        metadata["labels"] = json.dumps(_labels(model.config))
    return OnePass(model, compute), metadata
