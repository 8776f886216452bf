"""The models of sentence-transformers, embedders and rerankers, with all their modules.

Each prompt and each route of a router is a way through the model. Those that run the same modules
in the same manner share an entry of the file.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Module, Router, Transformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from torch import Tensor, nn

from fusewright._base.errors import UnsupportedError
from fusewright._hub import heads, lengths
from fusewright._hub.recipe import OnePass, Recipe, Tensors
from fusewright._hub.repository import Repository
from fusewright._hub.tasks import CLASSIFICATION, FEATURES
from fusewright._hub.text import Method, TextModel, recipe_of, route_of
from fusewright._hub.tokens import Texts, chat_template_of
from fusewright._tasks.labels import ACTIVATIONS
from fusewright._tasks.reading import Route

# For `encode_query` and `encode_document`, the names of the prompts that each looks for, in order.
_PROMPT_NAMES = {"query": ["query"], "document": ["document", "passage", "corpus"]}
# How transformers' tokenizers name the ways of truncating, if not as a route does.
_TRUNCATIONS = {True: "longest_first", False: None, "do_not_truncate": None}


@dataclass(frozen=True)
class _Way:
    """What the library is told, for one `prompt_name` of the pipeline."""

    name: str | None
    prompt: str
    options: dict[str, str]
    """The `task`, if there is one."""


def prepare_embedder(repository: Repository, max_length: int | None) -> Recipe:
    model = _load(repository, SentenceTransformer, FEATURES, max_length)
    metadata = {}
    if prompts := {name: text for name, text in model.prompts.items() if text}:
        metadata["prompts"] = json.dumps(prompts)
    if default := prompts.get(model.default_prompt_name):
        metadata["default_prompt"] = default

    def answer(way: _Way, texts: Texts) -> Tensors:
        options = {"prompt": way.prompt, "convert_to_tensor": True, **way.options}
        return {"sentence_embedding": model.encode(texts, **options)}

    def results(features: Tensors) -> Tensors:
        return {"sentence_embedding": features["sentence_embedding"][:, : model.truncate_dim]}

    entries = _entries(model, "SentenceTransformer.encode", answer, results, takes_pairs=False)
    return recipe_of(entries, metadata, {})


def prepare_reranker(repository: Repository, max_length: int | None) -> Recipe:
    model = _load(repository, CrossEncoder, CLASSIFICATION, max_length)

    def answer(way: _Way, pairs: Texts) -> Tensors:
        options = {"prompt": way.prompt, "convert_to_tensor": True, **way.options}
        logits = model.predict(pairs, activation_fn=nn.Identity(), **options)
        return {"logits": logits.reshape(len(pairs), -1)}

    def results(features: Tensors) -> Tensors:
        scores = features["scores"]
        return {"logits": scores.reshape(scores.shape[0], -1)}

    entries = _entries(model, "CrossEncoder.predict", answer, results, takes_pairs=True)
    activation = _name_of(model.activation_fn or nn.Identity())
    settings = heads.classifier_settings(
        entries[0].transformer.config, model.num_labels, activation
    )
    return recipe_of(entries, {"labels": json.dumps(settings["labels"])}, settings)


def _name_of(activation: Callable[[Tensor], Tensor]) -> str:
    logits = torch.linspace(-4, 5, 6).reshape(2, 3)
    for name, function in ACTIVATIONS.items():
        if np.allclose(function(logits.numpy()), activation(logits).detach(), atol=1e-6):
            return name
    raise UnsupportedError(f"its activation {activation} is none of {', '.join(ACTIVATIONS)}")


def _load(repository: Repository, kind: type, task: str, wanted: int | None) -> Any:
    """The model as its library loads it, truncating where the file will."""
    options: dict[str, Any] = {"model_kwargs": {"dtype": torch.float32}}
    if repository.is_quantized:  # the library cannot read every format, and `_reload` can
        options["model_kwargs"]["ignore_mismatched_sizes"] = True
        options["config_kwargs"] = {"quantization_config": None}
    with repository.naming_damage():
        model = kind(repository.name, device="cpu", trust_remote_code=False, **options)
    for folder, module in _with_folders(repository, model):
        if isinstance(module, Transformer):
            _reload(repository.part(folder), module, task)
            _limit(module, wanted)
        elif isinstance(module, StaticEmbedding) and wanted:
            module.tokenizer.enable_truncation(wanted)
    repository.refuse_codes()
    return model.eval()


def _with_folders(repository: Repository, model: Any) -> Iterator[tuple[str, nn.Module]]:
    for listed, module in zip(repository.modules, model, strict=True):
        if not isinstance(module, Router):
            yield listed["path"], module
            continue
        for name, folders in repository.routes(listed["path"]).items():
            yield from zip(folders, cast(Any, module.sub_modules[name]), strict=True)


def _reload(part: Repository, module: Any, task: str) -> None:
    """sentence-transformers does not report missing weights, and dequantizes 8-bit ones."""
    if module.model.main_input_name != "input_ids" or module.tokenizer is None:
        raise UnsupportedError("it has a transformer that does not read text")
    reads_pooler = "pooler_output" in str(module.modality_config)
    reads_pooler |= module.transformer_task == "sequence-classification"
    loaded = part.load(type(module.model), task, reads_pooler, config=module.model.config)
    if part.is_quantized or part.base:
        module.model = loaded
    module.model.config.use_cache = False


def _limit(module: Any, wanted: int | None) -> None:
    """No length that the module has saved may exceed `wanted`, or the model's positions."""
    if limit := lengths.choose(module.model, module.tokenizer, wanted):
        module.max_seq_length = limit
    if most := lengths.choose(module.model, None, wanted):
        for saved in (vars(module), *module.processing_kwargs.values()):
            for name in {"query_length", "document_length", "max_length"} & saved.keys():
                saved[name] = saved[name] and min(saved[name], most)


def _ways(model: Any, has_tasks: bool) -> list[_Way]:
    prompts = model.prompts
    default = prompts.get(model.default_prompt_name) or ""
    ways = {name: _Way(name, prompt or "", {}) for name, prompt in prompts.items()}
    routers = [module for module in model.modules() if isinstance(module, Router)]
    tasks = {name: [name] for router in routers for name in router.sub_modules}
    for task, names in (tasks | (_PROMPT_NAMES if has_tasks else {})).items():
        prompt = next((prompts[name] or "" for name in names if name in prompts), default)
        ways[task] = _Way(task, prompt, {"task": task})
    return [_Way(None, default, {}), *ways.values()]


def _entries(
    model: Any,
    library: str,
    answer: Callable[[_Way, Texts], Tensors],
    results: Callable[[Tensors], Tensors],
    takes_pairs: bool,
) -> list[TextModel]:
    entries: dict[object, TextModel] = {}
    refusals = []
    for way in _ways(model, has_tasks=not takes_pairs):
        tokenize = partial(model.preprocess, prompt=way.prompt, **way.options)
        try:
            features = tokenize([("a", "a")] if takes_pairs else ["a"])
            constants = {name: x for name, x in features.items() if not isinstance(x, Tensor)}
            modules = _modules_that_run(model, features, way)
        except ValueError as refusal:  # as from a router that has no such route
            refusals.append(refusal)
            continue
        transformer, tokenizer, route = _reading(modules[0], way)
        name = f"{library} with the prompt {way.name}" if way.name else library
        method = Method(name, route, tokenize, partial(answer, way), way.name)

        def compute(
            model: Any, inputs: Tensors, way: _Way = way, fixed: Any = constants
        ) -> Tensors:
            return results(model(fixed | inputs, **way.options))

        skips_prompt = not all(getattr(module, "include_prompt", True) for module in modules)
        key = *modules, constants.get("prompt_length") if skips_prompt else None
        entry = entries.get(key) or TextModel(
            OnePass(model, compute),
            transformer,
            tokenizer,
            [],
            takes_singles=not takes_pairs,
            takes_pairs=takes_pairs,
            takes_offsets="offsets" in features,
        )
        entries[key] = replace(entry, methods=[*entry.methods, method])
    if not entries:
        raise refusals[0]
    return list(entries.values())


@torch.no_grad()
def _modules_that_run(model: Any, features: Mapping[str, Any], way: _Way) -> list[nn.Module]:
    called: list[nn.Module] = []
    with ExitStack() as hooks:
        for module in model.modules():
            if isinstance(module, Module) and not isinstance(module, Router):
                hooks.enter_context(module.register_forward_pre_hook(lambda m, _: called.append(m)))
        model(features, **way.options)
    return called


class _Table(nn.Module):
    """Stands for the transformer that static embeddings do not have."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.config = transformers.PreTrainedConfig.from_dict({"vocab_size": size})


def _reading(module: Any, way: _Way) -> tuple[Any, Any, Route]:
    """The transformer and the tokenizer of a first module, and how it reads."""
    if isinstance(module, StaticEmbedding):
        cut = module.tokenizer.truncation or {}
        route = Route(
            prompt=way.prompt, is_framed=False, pad_id=0, max_length=cut.get("max_length")
        )
        route = replace(route, truncation_side=cut.get("direction", "right"))
        wrap: Any = transformers.TokenizersBackend
        return _Table(module.num_embeddings), wrap(tokenizer_object=module.tokenizer), route
    if not isinstance(module, Transformer):
        raise UnsupportedError(
            f"its first module is a {type(module).__name__}, which has no tokenizer.json"
        )
    return module.model, module.tokenizer, _route(module, way)


def _route(module: Any, way: _Way) -> Route:
    saved, task = module.processing_kwargs, way.options.get("task")
    is_chat = "message" in module.modality_config
    for_chat = dict(saved.get("chat_template", {})) if is_chat else {}
    settings = {**saved.get("text", {}), **saved.get("common", {}), **for_chat}
    own_length = {"query": module.query_length, "document": module.document_length}.get(task or "")
    limit = settings.get("max_length") or own_length or lengths.least(module.max_seq_length)
    truncation = settings.get("truncation", True)
    if (truncation := _TRUNCATIONS.get(truncation, truncation)) is None:
        limit = lengths.choose(module.model, None, None)
    is_fixed = settings.get("padding") == "max_length"
    route = route_of(module.tokenizer, limit)
    route = replace(
        route,
        prompt=way.prompt,
        is_framed=settings.get("add_special_tokens", True),
        truncation=truncation,
        padding_side=settings.get("padding_side") or route.padding_side,
        width_multiple=(limit if is_fixed else settings.get("pad_to_multiple_of")) or 1,
    )
    if not is_chat or not (template := chat_template_of(module.tokenizer)):
        return route
    return replace(
        route,
        template=for_chat.pop("chat_template", template["source"]),
        keeps_suffix=for_chat.pop("restore_suffix", True),
        variables=template["variables"] | way.options | for_chat,
        has_typed_content=module.input_formatter.message_format != "flat",
    )
