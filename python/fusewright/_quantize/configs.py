"""A checkpoint's `quantization_config`: reads fp8 and compressed-tensors, writes the latter."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.scheme import MX_BLOCK, Scheme
from fusewright._quantize.tensors import Weight

Json = Mapping[str, Any]

ELEMENTS = {"float": torch.float8_e4m3fn, "int": torch.int8}


@dataclass(frozen=True)
class Group:
    """Layers that are quantized alike. Each target is a name, "re:" and a pattern, or a class."""

    targets: tuple[str, ...]
    weights: Scheme
    inputs: Scheme | None
    static: bool


def read(config: Json, activations: bool) -> list[Group]:
    """Parse the config. Its lists of float layers are ignored, since the tensors' dtypes tell."""
    readers = {"fp8": read_fp8, "compressed-tensors": read_compressed_tensors}
    try:
        method = config["quant_method"]
        if method not in readers:
            raise UnsupportedError(
                f"quant_method should be 'fp8' or 'compressed-tensors', got {method!r}"
            )
        return readers[method](config, activations)
    except (AttributeError, KeyError, TypeError, ValueError, re.error) as error:
        raise InvalidInputError(f"the quantization_config is damaged: {error!r}") from error


def block_size(value: Any) -> int:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"a block's size should be a positive integer, got {value!r}")
    return value


def read_fp8(config: Json, activations: bool) -> list[Group]:
    block = config.get("weight_block_size")
    rows, columns = map(block_size, block) if block else (None, None)
    kind = config.get("activation_scheme", "dynamic")
    if kind not in ("dynamic", "static"):
        raise UnsupportedError(f"activation_scheme should be 'dynamic' or 'static', got {kind!r}")
    dtype, static = torch.float8_e4m3fn, kind == "static"
    inputs = Scheme(dtype, None) if static else Scheme(dtype, 1, columns)
    return [Group(("re:",), Scheme(dtype, rows, columns), inputs if activations else None, static)]


def read_compressed_tensors(config: Json, activations: bool) -> list[Group]:
    if config.get("transform_config"):
        raise UnsupportedError("checkpoints with a transform_config (rotations) are not supported")
    if (config.get("sparsity_config") or {}).get("format", "dense") != "dense":
        raise UnsupportedError("checkpoints that store their weights sparsely are not supported")
    groups = []
    for name, group in config["config_groups"].items():
        if isinstance(group, list):
            raise UnsupportedError(f"the group {name!r} names a preset, and does not spell it out")
        if activations and group.get("output_activations"):
            raise UnsupportedError(f"{name} quantizes outputs: load it with activations=False")
        if not group.get("weights"):
            continue
        for target in group["targets"]:
            if target.startswith("re:"):
                re.compile(target[3:])
        weights = read_scheme(group["weights"], f"the weights of {name}")
        inputs, static = None, False
        if activations and (arguments := group.get("input_activations")):
            inputs = read_scheme(arguments, f"the inputs of {name}")
            static = not arguments.get("dynamic")
            if inputs.rows not in (None, 1) or (static and not inputs.per_tensor):
                raise UnsupportedError(
                    f"the inputs of {name} have {'static' if static else 'dynamic'} scales per "
                    f"{arguments['strategy']}: load it with activations=False"
                )
        groups.append(Group(tuple(group["targets"]), weights, inputs, static))
    return groups


def read_scheme(arguments: Json, what: str) -> Scheme:
    bits, kind = arguments.get("num_bits", 8), arguments.get("type", "int")
    if bits != 8 or kind not in ELEMENTS:
        raise UnsupportedError(f"{what} are {bits}-bit {kind}: only 8-bit int and float are read")
    if not arguments.get("symmetric", True):
        raise UnsupportedError(f"{what} are asymmetric: zero points are not supported")
    if arguments.get("actorder") in ("group", "dynamic", True):
        raise UnsupportedError(f"{what} have their columns reordered, which is not supported")
    dtype = ELEMENTS[kind]
    match arguments["strategy"]:
        case "tensor":
            return Scheme(dtype, None)
        case "channel" | "token":
            return Scheme(dtype)
        case "group":
            scheme = Scheme(dtype, 1, block_size(arguments["group_size"]))
            mx = kind == "float" and str(arguments.get("scale_dtype")).endswith("uint8")
            return replace(scheme, mx="round_up") if mx and scheme.columns == MX_BLOCK else scheme
        case "block":
            block = arguments["block_structure"]
            rows, columns = map(int, block.split("x")) if isinstance(block, str) else block
            return Scheme(dtype, block_size(rows), block_size(columns))
        case other:
            raise UnsupportedError(f"{what} have scales per {other!r}, which is not supported")


def group_of(groups: list[Group], names: Iterable[str], layer: nn.Module) -> Group | None:
    """The layer's group. As in compressed-tensors, a name beats a pattern, which beats a class."""
    targets = {target: group for group in groups for target in group.targets}
    patterns = sorted(target for target in targets if target.startswith("re:"))
    candidates = [
        *names,
        *(pattern for pattern in patterns for name in names if re.match(pattern[3:], name)),
        *(base.__name__ for base in type(layer).__mro__),
    ]
    return next((targets[target] for target in candidates if target in targets), None)


def write_scheme(scheme: Scheme, row: str, dynamic: bool) -> dict[str, Any]:
    kind = "float" if scheme.dtype.is_floating_point else "int"
    arguments = {"num_bits": 8, "type": kind, "symmetric": True, "dynamic": dynamic}
    if not scheme.blocked:
        return arguments | {"strategy": "tensor" if scheme.per_tensor else row}
    if scheme.rows != 1:
        return arguments | {"strategy": "block", "block_structure": [scheme.rows, scheme.columns]}
    mx = {"scale_dtype": "torch.uint8"} if scheme.mx else {}
    return arguments | {"strategy": "group", "group_size": scheme.columns} | mx


def _hides_its_transposes(model: nn.Module) -> bool:
    """Whether from_pretrained would take the codes of `Conv1D` layers for float weights.

    compressed-tensors skips those layers. Their codes are stored transposed, so loading fails with
    a shape error, unless all of them are square.
    """
    weights = [getattr(x, "quantized", None) for x in model.modules() if hasattr(x, "nf")]
    shapes = [weight.codes.shape for weight in weights if isinstance(weight, Weight)]
    return bool(shapes) and all(rows == columns for rows, columns in shapes)


def write(model: nn.Module) -> dict[str, Any]:
    """The model's quantized layers, in the terms of compressed-tensors."""
    targets = defaultdict(list)
    for name, layer in model.named_modules(remove_duplicate=False):
        if isinstance(weight := getattr(layer, "quantized", None), Weight):
            inputs: Any = layer.activations
            static = inputs is not None and inputs.scale is not None
            targets[weight.scheme, inputs and inputs.scheme, static].append(name)
    groups = {
        f"group_{number}": {
            "targets": names,
            "format": "mxfp8-quantized" if weights.mx else "naive-quantized",
            "weights": write_scheme(weights, "channel", dynamic=False),
            "input_activations": inputs and write_scheme(inputs, "token", dynamic=not static),
        }
        for number, ((weights, inputs, static), names) in enumerate(targets.items())
    }
    if _hides_its_transposes(model):
        for group in groups.values():
            group["format"] = "transposed-quantized"  # which compressed-tensors refuses
    formats = {str(group["format"]) for group in groups.values()}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "config_groups": groups,
        "ignore": [],
    }
