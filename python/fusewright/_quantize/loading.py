"""`load_quantized`: a transformers model from a checkpoint, with no float copy of its codes."""

from importlib.util import find_spec
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

import torch

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._base.mistaken_files import is_gguf
from fusewright._quantize import configs
from fusewright._quantize.checkpoint import FLOATS, Checkpoint, refuse_undescribed_codes
from fusewright._quantize.filling import fill
from fusewright._quantize.recording import record
from fusewright._quantize.safetensors_source import SafetensorsSource

if TYPE_CHECKING:
    from fusewright._quantize.formats.gguf_model import GgufModel


def load(
    name_or_folder: str | PathLike[str],
    model_class: type[Any] | None,
    dtype: torch.dtype | None,
    activations: bool,
) -> Any:
    _require("transformers", "load_quantized")
    if not isinstance(name_or_folder, str | PathLike):
        kind = type(name_or_folder).__name__
        raise InvalidInputError(f"name_or_folder should be a string or a path, got {kind}")
    if dtype is not None and dtype not in FLOATS:
        raise InvalidInputError(f"dtype should be one of {FLOATS}, got {dtype!r}")
    name = fspath(name_or_folder)
    if is_gguf(name):
        return load_gguf(open_gguf(name), model_class, dtype, activations)
    return _load_safetensors(Checkpoint(name), model_class, dtype, activations)


def open_gguf(name: str) -> "GgufModel":
    _require("gguf", "a GGUF file")
    from fusewright._quantize.formats.gguf_model import GgufModel

    return GgufModel(name)


def load_gguf(
    file: "GgufModel", model_class: type[Any] | None, dtype: torch.dtype | None, activations: bool
) -> Any:
    from transformers import AutoModelForCausalLM

    from fusewright._quantize import skeleton
    from fusewright._quantize.gguf_source import GgufSource

    model = skeleton.build(file.name, file.settings, model_class or AutoModelForCausalLM, dtype)
    fill(model, GgufSource(file, model, activations))
    record(model)
    return model


def _load_safetensors(
    checkpoint: Checkpoint,
    model_class: type[Any] | None,
    dtype: torch.dtype | None,
    activations: bool,
) -> Any:
    from fusewright._quantize import skeleton

    settings = checkpoint.json("config.json")
    described = settings.pop("quantization_config", None)
    if not described:
        if checkpoint.is_local and checkpoint.has_tensors():
            dtypes = {key: checkpoint.tensor(key).dtype for key in checkpoint.open_tensors()}
            refuse_undescribed_codes(checkpoint.name, dtypes)
        raise InvalidInputError(
            f"{checkpoint.name!r} has no quantization_config: load it with from_pretrained, and "
            f"then call quantize"
        )
    groups = configs.read(described, activations)
    model = skeleton.build(checkpoint.name, settings, model_class, dtype)
    skeleton.read_generation_config(model, checkpoint)
    keys = skeleton.rename(model, checkpoint.open_tensors())
    fill(model, SafetensorsSource(checkpoint, keys, groups, activations))
    record(model)
    return model


def _require(package: str, purpose: str) -> None:
    if find_spec(package) is None:
        raise UnsupportedError(f"{purpose} needs {package}: pip install {package}")
