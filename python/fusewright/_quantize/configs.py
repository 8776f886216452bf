"""A `quantization_config`: reads several tools', and writes compressed-tensors'."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import nn

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.formats.integers import Integers
from fusewright._quantize.formats.native import Form
from fusewright._quantize.packed import PackedWeight
from fusewright._quantize.scheme import MX_BLOCK, Scheme
from fusewright._quantize.tensors import Weight

Json = Mapping[str, Any]

ELEMENTS = {"float": torch.float8_e4m3fn, "int": torch.int8}
EVERY_LAYER = ("re:",)
# Strategies of our own. compressed-tensors refuses them, where it would misread the codes.
PACKED, ROTATED = "fusewright-packed", "fusewright-rotated"


@dataclass(frozen=True)
class Group:
    """Layers that are quantized alike. Each target is a name, "re:" and a pattern, or a class."""

    targets: tuple[str, ...]
    weights: Scheme | Integers | Form
    inputs: Scheme | None = None
    static: bool = False

    @property
    def is_int8_by_rows(self) -> bool:
        scheme = self.weights
        return isinstance(scheme, Scheme) and replace(scheme, rotation=None) == Scheme(torch.int8)


def read(config: Json, activations: bool) -> list[Group]:
    """Parse the config. Its lists of float layers are ignored, since the tensors' dtypes tell."""
    readers = {
        "awq": read_awq,
        "compressed-tensors": read_compressed_tensors,
        "fp8": read_fp8,
        "gptq": read_gptq,
        "mxfp8": read_mxfp8,
    }
    try:
        method = config["quant_method"]
        if method not in readers:
            listed = ", ".join(map(repr, readers))
            raise UnsupportedError(f"quant_method should be one of {listed}, got {method!r}")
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
    weights = Scheme(dtype, rows, columns)
    return [Group(EVERY_LAYER, weights, inputs if activations else None, static)]


def read_mxfp8(config: Json, activations: bool) -> list[Group]:
    if list(block := config.get("weight_block_size") or (1, MX_BLOCK)) != [1, MX_BLOCK]:
        raise UnsupportedError(f"mxfp8 has blocks of [1, {MX_BLOCK}], got {block}")
    if (kind := config.get("activation_scheme", "dynamic")) != "dynamic":
        raise UnsupportedError(f"activation_scheme should be 'dynamic' for mxfp8, got {kind!r}")
    scheme = Scheme(torch.float8_e4m3fn, 1, MX_BLOCK, "round_up")
    return [Group(EVERY_LAYER, scheme, scheme if activations else None)]


def group_size(config: Json) -> int | None:
    return None if (size := config.get("group_size", 128)) == -1 else block_size(size)


def read_gptq(config: Json, activations: bool) -> list[Group]:
    layout = config.get("checkpoint_format") or config.get("format") or "gptq"
    if layout not in ("gptq", "gptq_v2"):
        raise UnsupportedError(f"GPTQ's format should be 'gptq' or 'gptq_v2', got {layout!r}")
    weights = Integers(layout, config["bits"], group_size(config), config.get("sym", True))
    return [Group(EVERY_LAYER, weights)]


def read_awq(config: Json, activations: bool) -> list[Group]:
    layout, bits = (config.get("version") or config.get("format") or "gemm"), config.get("bits", 4)
    if (layout.lower(), bits) != ("gemm", 4):
        raise UnsupportedError(f"AWQ should be 'gemm' with 4 bits, got {layout!r} with {bits}")
    return [Group(EVERY_LAYER, Integers("awq", bits, group_size(config)))]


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
        weights = read_weights(group["weights"], f"the weights of {name}")
        inputs, static = None, False
        arguments = None if isinstance(weights, Integers) else group.get("input_activations")
        if activations and arguments:
            inputs = read_scheme(arguments, f"the inputs of {name}")
            static = not arguments.get("dynamic")
            if inputs.rows not in (None, 1) or (static and not inputs.per_tensor):
                raise UnsupportedError(
                    f"the inputs of {name} have {'static' if static else 'dynamic'} scales per "
                    f"{arguments['strategy']}: load it with activations=False"
                )
        groups.append(Group(tuple(group["targets"]), weights, inputs, static))
    return groups


def read_weights(arguments: Json, what: str) -> Scheme | Integers | Form:
    strategy, bits = arguments["strategy"], arguments.get("num_bits", 8)
    if strategy == PACKED:
        group = block_size(arguments["group_size"])
        return Form(bits, group, float(arguments["zero"]), bool(arguments["rotated"]))
    if strategy == ROTATED:
        scheme = read_scheme({**arguments, "strategy": arguments["scales"]}, what)
        return replace(scheme, rotation=block_size(arguments["rotation"]))
    symmetric = arguments.get("symmetric", True)
    is_reordered = arguments.get("actorder") in ("group", "dynamic", True)
    if arguments.get("type", "int") != "int" or (bits == 8 and symmetric and not is_reordered):
        return read_scheme(arguments, what)
    if strategy not in ("channel", "group"):
        raise UnsupportedError(f"{what} have scales per {strategy!r}, expected a channel or group")
    size = block_size(arguments["group_size"]) if strategy == "group" else None
    return Integers("compressed-tensors", bits, size, symmetric)


def read_scheme(arguments: Json, what: str) -> Scheme:
    bits, kind = arguments.get("num_bits", 8), arguments.get("type", "int")
    if bits != 8 or kind not in ELEMENTS:
        raise UnsupportedError(f"{what} are {bits}-bit {kind}, which is not supported")
    if not arguments.get("symmetric", True):
        raise UnsupportedError(f"{what} are asymmetric: zero points are not supported")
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


def write_weights(form: Scheme | Form) -> dict[str, Any]:
    if isinstance(form, Form):
        return {"type": "int", "strategy": PACKED, **asdict(form)}
    arguments = write_scheme(form, "channel", dynamic=False)
    if form.rotation:
        arguments |= {"strategy": ROTATED, "scales": arguments["strategy"]}
        arguments["rotation"] = form.rotation
    return arguments


def _format(form: Scheme | Form) -> str:
    if isinstance(form, Form):
        return PACKED
    return ROTATED if form.rotation else "mxfp8-quantized" if form.mx else "naive-quantized"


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
        if isinstance(weight := getattr(layer, "quantized", None), Weight | PackedWeight):
            form = weight.scheme if isinstance(weight, Weight) else Form.of(weight.scheme)
            inputs: Any = layer.activations
            static = inputs is not None and inputs.scale is not None
            targets[form, inputs and inputs.scheme, static].append(name)
    groups = {
        f"group_{number}": {
            "targets": names,
            "format": _format(weights),
            "weights": write_weights(weights),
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
