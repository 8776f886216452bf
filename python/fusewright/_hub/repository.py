"""A model's files, in a folder or on the hub."""

import copy
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file
from transformers.utils.import_utils import is_vision_available

from fusewright._api.quantizing import load_quantized
from fusewright._base.causes import cause_of
from fusewright._base.errors import Error, InvalidInputError, UnsupportedError
from fusewright._base.mistaken_files import refuse_lfs_pointer
from fusewright._hub import adapters
from fusewright._hub.tasks import FEATURES, SENTENCE_TASKS, TASKS
from fusewright._hub.weights import refuse_codes, refuse_mistaken_weights

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")
_ADAPTER = "adapter_config.json"
# How the names of sentence-transformers' modules end.
_TRANSFORMERS, _ROUTERS = ("Transformer", "CLIPModel"), ("Router", "Asym")
_HINT = f"--task takes {', '.join(TASKS)}"


class Repository:
    """A model's files. Remote code is never run."""

    def __init__(self, name: str) -> None:
        self.name = name
        if name.startswith(("/", "./", "../")) and not Path(name).exists():
            raise InvalidInputError("there is no such folder")
        try:
            modules = self._find("modules.json")
        except (OSError, ValueError) as error:
            raise _no_such_model(error) from error
        self.modules: list[dict[str, Any]] = self._read_json("modules.json") if modules else []
        """A sentence-transformers model's. The first may hold the transformer."""
        self._subfolder: str = self.modules[0]["path"] if self.modules else ""
        self.config: Any = None
        self.is_quantized = False
        self.base: Repository | None = None
        """The model that this one adapts."""
        if modules and self.modules and not self.modules[0]["type"].endswith(_TRANSFORMERS):
            self._root = Path(modules).parent
        else:
            self._open_transformer()
        self.sentence_transformers_class = self._sentence_transformers_class()

    def _open_transformer(self) -> None:
        self._adapter = self._read_json(os.path.join(self._subfolder, _ADAPTER))
        config, is_local = os.path.join(self._subfolder, "config.json"), Path(self.name).is_dir()
        has_base = bool(self._adapter) and not (is_local and self._find(config))
        if is_local and not has_base and not self._find(config):
            raise InvalidInputError(f"the folder has no {config}")
        try:
            wanted = os.path.join(self._subfolder, _ADAPTER) if has_base else config
            found = Path(cached_file(self.name, wanted) or "")
        except (OSError, ValueError) as error:
            raise _no_such_model(error) from error
        refuse_lfs_pointer(found)
        # For a model on the hub, this folder is in the cache, and holds the files fetched so far.
        self._root = found.parents[len(Path(self._subfolder).parts)]
        self.base = self._open_base() if has_base else None
        load_config: Any = transformers.AutoConfig.from_pretrained
        self.config = self.base.config if self.base else load_config(self.name, **self._options())
        self.is_quantized = bool(getattr(self.config, "quantization_config", None))
        if self._adapter and self.is_quantized:
            raise UnsupportedError("an adapter cannot be merged into quantized weights")

    def _open_base(self) -> "Repository":
        if not (name := self._adapter.get("base_model_name_or_path")):
            raise InvalidInputError(f"its {_ADAPTER} names no base model")
        try:
            return Repository(name)
        except Error as error:
            raise type(error)(f"its base model {name}: {error}") from error

    def part(self, subfolder: str) -> "Repository":
        """The transformer of one of the modules."""
        part = copy.copy(self)
        if subfolder != self._subfolder or self.config is None:
            part._subfolder = subfolder
            part._open_transformer()
        return part

    def routes(self, router: str) -> dict[str, list[str]]:
        """For each route of the router in this folder, the folders of its modules."""
        settings = self._read_json(os.path.join(router, "router_config.json"))
        settings = settings or self._read_json(os.path.join(router, "config.json"))
        routes = settings["structure"].items()
        return {name: [os.path.join(router, each) for each in folders] for name, folders in routes}

    def _options(self) -> dict[str, Any]:
        return {"subfolder": self._subfolder, "trust_remote_code": False}

    def _find(self, file: str) -> str | None:
        return cached_file(
            self.name,
            file,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )

    def _read_json(self, file: str) -> Any:
        """The file's JSON, or an empty dict if there is no such file."""
        if not (path := self._find(file)):
            return {}
        refuse_lfs_pointer(Path(path))
        try:
            return json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise InvalidInputError(f"{file} is damaged: {error}") from error

    def _folders(self) -> list[Path]:
        """The transformer's folder, and then those of the other modules."""
        paths = [self._subfolder]
        for module in self.modules:
            routes = self.routes(module["path"]) if module["type"].endswith(_ROUTERS) else {}
            paths += [module["path"], *chain.from_iterable(routes.values())]
        return [self._root / path for path in dict.fromkeys(paths)]

    def files(self) -> Iterator[Path]:
        """Every file that loading may have read."""
        for folder in {self._root, *self._folders()}:
            yield from folder.glob("*")
        yield from self._root.glob("*/*.jinja")
        yield from self.base.files() if self.base else ()

    def _sentence_transformers_class(self) -> str | None:
        """The model's sentence-transformers class, or None for a plain transformers model."""
        if not self.modules:
            return None
        settings = self._read_json("config_sentence_transformers.json")
        kind = str(settings.get("model_type", "SentenceTransformer"))
        if kind == "SentenceTransformer" and len(self.modules) == 1 and self.config:
            first = self._read_json(os.path.join(self._subfolder, "sentence_bert_config.json"))
            if first.get("module_output_name") != "sentence_embedding":
                return None  # with no pooling, `encode` has no embedding to give
        return kind

    def infer_task(self) -> str:
        if kind := self.sentence_transformers_class:
            if kind not in SENTENCE_TASKS:
                raise UnsupportedError(f"the modules of a {kind} cannot be exported")
            return SENTENCE_TASKS[kind]
        if tuned_for := adapters.TASKS_OF_ADAPTERS.get(self._adapter.get("task_type")):
            return tuned_for
        if not self.config.architectures:
            raise InvalidInputError(f"config.json names no architecture; {_HINT}")
        architecture = self.config.architectures[0]
        for task in TASKS:
            if architecture in self._classes(self._auto_class(task)):
                return task
        raise UnsupportedError(f"the task of a {architecture} cannot be exported; {_HINT}")

    def _auto_class(self, task: str) -> str:
        first, other = TASKS[task].auto_class, TASKS[task].other_class
        return other if other and not self._classes(first) else first

    def _classes(self, auto_class: str) -> list[str]:
        found = getattr(transformers, auto_class)._model_mapping.get(type(self.config), ())
        return [each.__name__ for each in (found if isinstance(found, tuple | list) else [found])]

    def load_for(self, task: str, **options: Any) -> Any:
        auto_class = self._auto_class(task)
        if self.config is None:
            raise UnsupportedError(
                "its first module is no transformer, so it has only its own task"
            )
        if not self._classes(auto_class):
            raise UnsupportedError(f"transformers has no {self.config.model_type} model for {task}")
        return self.load(getattr(transformers, auto_class), task, task != FEATURES, **options)

    def load(self, model_class: Any, task: str, reads_pooler: bool, **options: Any) -> Any:
        """Load a transformer in float32, and refuse missing or misread weights."""
        if self.is_quantized:
            source = self._folders()[0] if self._subfolder else self.name
            return load_quantized(source, model_class, dtype=torch.float32)
        owner = self.base or self
        with owner.naming_damage():
            model, loading = model_class.from_pretrained(
                owner.name,
                dtype=torch.float32,
                output_loading_info=True,
                **owner._options(),
                **options,
            )
        owner.refuse_codes()
        given = adapters.merge(model, self.name, self._subfolder) if self._adapter else []
        optional = tuple(f"{name}." for name in given + ["pooler"] * (not reads_pooler))
        if needed := sorted(key for key in loading["missing_keys"] if not key.startswith(optional)):
            raise InvalidInputError(f"it was not trained for {task}: it has no {needed[0]}")
        return model

    def refuse_codes(self) -> None:
        for folder in self._folders():
            config = self._read_json(
                os.path.normpath(folder.relative_to(self._root) / "config.json")
            )
            if not config.get("quantization_config"):
                refuse_codes(folder)

    @contextmanager
    def naming_damage(self) -> Iterator[None]:
        """If loading fails, look in the files for a clearer cause, such as a Git LFS pointer."""
        try:
            yield
        except Exception:
            self._refuse_tokenizer_pointers()
            for folder in self._folders():
                refuse_mistaken_weights(folder)
            self.refuse_codes()
            raise

    def _refuse_tokenizer_pointers(self) -> None:
        for pattern in ("*.json", "*.txt", "*.model"):
            for file in self._folders()[0].glob(pattern):
                refuse_lfs_pointer(file)

    def load_tokenizer(self) -> Any:
        """The tokenizer, or None if the model has none. transformers would make an empty one."""
        paths = (self._find(os.path.join(self._subfolder, file)) for file in _TOKENIZER_FILES)
        if not (found := [Path(path) for path in paths if path]):
            return self.base.load_tokenizer() if self.base else None
        if not any(path.name == "tokenizer.json" for path in found):
            self._refuse_tokenizer_pointers()  # a pointer's lines would pass for a vocab.txt
        with self.naming_damage():
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.name, **self._options())
        # An empty one that was saved has only special tokens.
        return tokenizer if len(tokenizer) > len(set(tokenizer.all_special_ids)) else None

    def image_settings(self) -> dict[str, Any]:
        """The image processor's settings, which may be nested in those of a larger processor."""
        nested = self._read_json("processor_config.json").get("image_processor")
        return dict(nested or self._read_json("preprocessor_config.json"))

    def load_image_processor(self) -> Any:
        """The image processor, or None if the settings name none or Pillow is missing."""
        names = {"image_processor_type", "feature_extractor_type", "image_mean"}
        names &= self.image_settings().keys()
        if not names or not is_vision_available():
            return None
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        load: Any = AutoImageProcessor.from_pretrained
        return load(self.name, backend="pil", **self._options())

    def load_feature_extractor(self) -> Any:
        load: Any = transformers.AutoFeatureExtractor.from_pretrained
        return load(self.name, **self._options())


def _no_such_model(error: Exception) -> InvalidInputError:
    return InvalidInputError(
        f"there is no such folder, and the hub gave no such model: {cause_of(error)}"
    )
