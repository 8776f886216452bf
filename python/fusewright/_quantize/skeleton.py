"""Building a transformers model on the meta device, and mapping its names to checkpoint keys."""

import re
from collections.abc import Iterable
from typing import Any

import torch
import transformers

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.checkpoint import Checkpoint
from fusewright._quantize.formats.codes import EXPERT_PARTS
from fusewright._quantize.formats.integers import LEAVES

# A tensor of one expert, and transformers' later names for Mixtral's projections.
_EXPERT = re.compile(r".*\.experts\.(\d+)\.(w[123]|(?:gate|up|down)_proj)\.(\w+)")
_PROJECTIONS = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


def build(
    source: str, settings: dict[str, Any], model_class: Any, dtype: torch.dtype | None
) -> Any:
    """A model whose parameters are on the meta device, and whose buffers are initialized."""
    if int(transformers.__version__.split(".")[0]) < 5:
        raise UnsupportedError(f"this needs transformers 5, found {transformers.__version__}")
    kind = settings.get("model_type")
    config_class: Any
    if isinstance(kind, str) and kind in transformers.CONFIG_MAPPING:
        config_class = transformers.CONFIG_MAPPING[kind]
    elif (config_class := getattr(model_class, "config_class", None)) is None:
        raise UnsupportedError(f"transformers has no model_type {kind!r}: pass a model_class")
    try:
        config = config_class.from_dict(settings)
    except Exception as error:  # each config class raises its own errors
        raise InvalidInputError(f"the config of {source!r} is wrong: {error}") from error

    if model_class is None:
        names = config.architectures or []
        model_class = getattr(transformers, str(names[0]), None) if names else None
        if model_class is None:
            raise InvalidInputError(
                f"transformers has none of the checkpoint's architectures, {names}: "
                f"pass a model_class"
            )
    construct = getattr(model_class, "from_config", getattr(model_class, "_from_config", None))
    if construct is None:
        raise InvalidInputError(f"model_class should be one of transformers', got {model_class!r}")
    dtype = dtype or config.dtype or torch.float32
    try:
        with torch.device("meta"):
            model = construct(config, dtype=dtype)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InvalidInputError(
            f"the config of {source!r} does not make a {model_class.__name__}: {error!r}"
        ) from error
    keep_in_float32(model, dtype)

    # A checkpoint lacks buffers such as rotary frequencies. This is how from_pretrained gets them.
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, torch.zeros_like(buffer, device="cpu"))
    model.initialize_weights()

    model.name_or_path = model.config.name_or_path = source
    return model.eval()


def read_generation_config(model: Any, checkpoint: Checkpoint) -> None:
    if model.can_generate() and checkpoint.find("generation_config.json"):
        generation = checkpoint.json("generation_config.json")
        try:
            model.generation_config = transformers.GenerationConfig.from_dict(generation)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(
                f"generation_config.json of {checkpoint.name!r} is wrong: {error}"
            ) from error


def keep_in_float32(model: Any, dtype: torch.dtype) -> None:
    """Upcast what from_pretrained keeps in float32, such as T5's `wo`, which overflows float16."""
    patterns = list(model._keep_in_fp32_modules_strict or ())
    if dtype == torch.float16:
        patterns += model._keep_in_fp32_modules or ()
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        narrow = tensor.dtype in (torch.float16, torch.bfloat16)
        if narrow and any(re.search(each.replace("*", ".*"), name) for each in patterns):
            tensor.data = tensor.data.float()


def rename(model: Any, keys: Iterable[str]) -> dict[str, str]:
    """From the model's name for each tensor to the checkpoint's key."""
    from transformers.conversion_mapping import get_model_conversion_mapping
    from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key

    transforms = get_model_conversion_mapping(model)
    renamings = [each for each in transforms if isinstance(each, WeightRenaming)]
    converters = [each for each in transforms if isinstance(each, WeightConverter)]
    state, prefix = model.state_dict(), model.base_model_prefix

    names = {}
    for key in keys:
        # A layer's scales go where its weight goes.
        layer, _, leaf = key.rpartition(".")
        follows = leaf.startswith("weight_") or leaf in ("input_scale", "activation_scale", *LEAVES)
        source = f"{layer}.weight" if follows and key not in state else key
        if follows and rename_source_key(layer, renamings, [], prefix, state)[0] in state:
            source = layer  # a stack of experts is a parameter, and not a layer's weight
        name, converted = rename_source_key(source, renamings, converters, prefix, state)
        if name not in state:
            name, converted = rename_source_key(source, [], [], prefix, state)
        owner, _, parameter = name.rpartition(".")
        if converted is None:
            names[name if source == key else f"{name.removesuffix('.weight')}.{leaf}"] = key
        elif parameter in EXPERT_PARTS and (expert := _EXPERT.fullmatch(key)):
            names[f"{owner}.{expert[1]}.{_PROJECTIONS.get(expert[2], expert[2])}.{leaf}"] = key
        else:
            raise UnsupportedError(
                f"transformers merges or splits {key} into {name}, which is not supported"
            )
    return names
