"""The models of sentence-transformers: embedders with all their modules, and rerankers."""

import json
from functools import partial
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from torch import nn

from fusewright._base.errors import UnsupportedError
from fusewright._hub import heads, lengths
from fusewright._hub.recipe import OnePass, Recipe, Tensors
from fusewright._hub.repository import Repository
from fusewright._hub.tasks import CLASSIFICATION, FEATURES
from fusewright._hub.text import Method, TextModel
from fusewright._hub.tokens import Texts

# For `encode_query` and `encode_document`, the names of the prompts that each looks for, in order.
_PROMPT_NAMES = {"query": ["query"], "document": ["document", "passage", "corpus"]}


def prepare_embedder(repository: Repository, max_length: int | None) -> Recipe:
    model, max_length = _load(repository, SentenceTransformer, FEATURES, max_length)
    metadata = {}
    if prompts := {name: text for name, text in model.prompts.items() if text}:
        if not all(getattr(module, "include_prompt", True) for module in model):
            raise UnsupportedError("its pooling leaves out the prompt, whose length is no input")
        metadata["prompts"] = json.dumps(prompts)
    if default := prompts.get(model.default_prompt_name, ""):
        metadata["default_prompt"] = default

    def method(name: str, prompt: str, **task: str) -> Method:
        def answer(texts: Texts) -> Tensors:
            return {"sentence_embedding": getattr(model, name)(texts, convert_to_tensor=True)}

        tokenize = partial(model.preprocess, prompt=prompt, **task)
        return Method(f"SentenceTransformer.{name}", tokenize, answer, prompt)

    methods = [method("encode", default)]
    for task, names in _PROMPT_NAMES.items():
        found = (prompts.get(name, "") for name in names if name in model.prompts)
        methods.append(method(f"encode_{task}", next(found, default), task=task))
    text = TextModel(
        model.transformers_model, model.tokenizer, max_length, methods, suspect=_suspect(model)
    )
    return text.recipe(OnePass(model, _embed), metadata)


def _embed(model: Any, inputs: Tensors) -> Tensors:
    return {"sentence_embedding": model(inputs)["sentence_embedding"][:, : model.truncate_dim]}


def prepare_reranker(repository: Repository, max_length: int | None) -> Recipe:
    if len(repository.modules) > 1:
        raise UnsupportedError("a CrossEncoder whose head is a chain of modules cannot be exported")
    model, max_length = _load(repository, CrossEncoder, CLASSIFICATION, max_length)
    if prompt := model.prompts.get(model.default_prompt_name):
        raise UnsupportedError(
            f"its default prompt {prompt!r} cannot be written into a tokenizer.json"
        )

    def answer(pairs: Texts) -> Tensors:
        logits = model.predict(pairs, activation_fn=nn.Identity(), convert_to_tensor=True)
        return {"logits": logits.reshape(len(pairs), -1)}

    return TextModel(
        model.transformers_model,
        model.tokenizer,
        max_length,
        [Method("CrossEncoder.predict", model.preprocess, answer)],
        takes_singles=False,
        takes_pairs=True,
        suspect=_suspect(model),
    ).recipe(*heads.for_task(model.transformers_model, CLASSIFICATION))


def _load(
    repository: Repository, kind: type, task: str, wanted: int | None
) -> tuple[Any, int | None]:
    """The model as its library loads it, and the length at which both truncate."""
    with repository.naming_damage():
        model = kind(
            repository.name,
            device="cpu",
            trust_remote_code=False,
            model_kwargs={"dtype": torch.float32},
        )
    first = model[0]
    if first.model.main_input_name != "input_ids" or model.tokenizer is None:
        raise UnsupportedError("its first module is not a transformer that reads text")

    # sentence-transformers does not report missing weights, and dequantizes 8-bit ones.
    reads_pooler = task != FEATURES or "pooler_output" in str(first.modality_config)
    loaded = repository.load(type(first.model), task, reads_pooler, config=first.model.config)
    if repository.is_quantized:
        loaded.config.use_cache = False
        first.model = loaded

    max_length = lengths.choose(first.model, model.tokenizer, wanted)
    if max_length:
        model.max_seq_length = max_length
    return model.eval(), max_length


def _suspect(model: Any) -> str | None:
    """Any preprocessing that the model's first module does besides tokenizing."""
    first = model[0]
    if "message" in first.modality_config:
        return "its chat template cannot be written into a tokenizer.json"
    names = "processing_kwargs", "query_length", "document_length", "query_expansion"
    if saved := [name for name in names if getattr(first, name, None)]:
        return f"its saved processing settings ({', '.join(saved)}) cannot be exported"
    return None
