"""Quantizing a float model: which layers, and with which scheme."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import nn

from fusewright._base.errors import InvalidInputError
from fusewright._quantize.layers import QuantizedLayer, convert, float_matrix, is_linear
from fusewright._quantize.observers import OBSERVERS, observe
from fusewright._quantize.recording import record
from fusewright._quantize.scheme import MX_BLOCK, Rounding, Scheme, scale_for
from fusewright._quantize.tensors import Activations, Weight

Skip = str | Iterable[str] | Callable[[str, nn.Module], bool]

FORMATS = {"fp8": torch.float8_e4m3fn, "mxfp8": torch.float8_e4m3fn, "int8": torch.int8}
GRANULARITIES = {"tensor": (None, None), "channel": (1, None), "block": (128, 128)}


def check_choice(option: str, value: Any, choices: Iterable[str], more: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InvalidInputError(f"{option} should be one of {listed}{more}, got {value!r}")


def weight_scheme(format: str, granularity: Any, mx_rounding: Rounding) -> Scheme:
    check_choice("format", format, FORMATS)
    check_choice("mx_rounding", mx_rounding, ("round_up", "ocp"))
    if format == "mxfp8":
        if granularity not in (None, "block", (1, MX_BLOCK)):
            raise InvalidInputError(
                f"mxfp8 has a scale per {MX_BLOCK} elements, got granularity={granularity!r}"
            )
        return Scheme(FORMATS[format], 1, MX_BLOCK, mx_rounding)
    if mx_rounding != "round_up":
        raise InvalidInputError(f"mx_rounding is only for 'mxfp8', got the format {format!r}")
    match granularity:
        case None:
            return Scheme(FORMATS[format])
        case (int(rows), int(columns)) if rows > 0 and columns > 0:
            return Scheme(FORMATS[format], rows, columns)
    check_choice("granularity", granularity, GRANULARITIES, " or a block's (rows, columns)")
    return Scheme(FORMATS[format], *GRANULARITIES[granularity])


def check_activation_options(activations: Any, calibration: Any, observer: Any) -> None:
    check_choice("observer", observer, OBSERVERS)
    if not isinstance(activations, bool):
        raise InvalidInputError(f"activations should be True or False, got {activations!r}")
    if calibration is not None and not activations:
        raise InvalidInputError("calibration finds scales for inputs, so it needs activations=True")
    if calibration is None and observer != "minmax":
        raise InvalidInputError(f"observer={observer!r} needs calibration batches to observe")


def skipped_modules(model: nn.Module, skip: Skip) -> set[nn.Module]:
    modules = list(model.named_modules(remove_duplicate=False))
    if callable(skip):
        layers = [(n, m) for n, m in modules if is_linear(m) or isinstance(m, nn.Embedding)]
        return {layer for name, layer in layers if skip(name, layer)}
    skipped: set[nn.Module] = set()
    for pattern in skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]:
        if not isinstance(pattern, str):
            raise InvalidInputError(f"skip should be names or a function, got {pattern!r}")
        matches = {m for name, m in modules if fnmatchcase(f".{name}.", f"*.{pattern}.*")}
        if not matches:
            raise InvalidInputError(f"skip has {pattern!r}, which matches no module of the model")
        skipped |= matches
    return skipped


def tied_groups(model: nn.Module, skipped: set[nn.Module]) -> list[list[nn.Module]]:
    """For each weight to quantize, the layers that share it, in the model's order.

    A tied weight stays in float unless every layer that shares it can be converted.
    """
    holders = defaultdict(list)
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None:
                holders[parameter].append((name, module))

    def can_convert(name: str, module: nn.Module) -> bool:
        # A subclass with its own forward may compute anything, and may write to its weight.
        custom = isinstance(module, nn.Linear) and type(module).forward is not nn.Linear.forward
        if name != "weight" or module in skipped or custom:
            return False
        matrix = float_matrix(module)
        return matrix is not None and matrix.numel() > 0

    return [
        [module for _, module in group]
        for group in holders.values()
        if all(can_convert(*holder) for holder in group)
        and any(is_linear(module) for _, module in group)
        and len({isinstance(module, nn.Linear | nn.Embedding) for _, module in group}) == 1
    ]


def quantize_weight(group: list[nn.Module], name: str, scheme: Scheme, by_default: bool) -> Weight:
    """`by_default`: the caller chose no granularity."""
    matrix = float_matrix(group[0])
    assert matrix is not None
    if matrix.is_meta:
        raise InvalidInputError(f"the weight of {name} is on the meta device, and has no values")
    if matrix.element_size() == 1:
        raise InvalidInputError(f"the weight of {name} is already {matrix.dtype}")
    if not torch.stack(matrix.detach().aminmax()).float().isfinite().all():
        raise InvalidInputError(f"the weight of {name} is not finite: it holds NaN or infinity")
    if not any(isinstance(layer, nn.Embedding) for layer in group):
        return Weight.quantize(matrix, scheme, powers_of_two=False)
    # A head's errors go straight into the logits. Measured on GPT-2 and SmolLM2-135M, the KL
    # divergence that the head alone adds is 1.4% and 1.5% in FP8, 4.6% and 0.1% in int8 with a
    # scale for each row, and 0.3% for both in int8 with a scale for each column.
    if by_default:
        return Weight.quantize(matrix, Scheme(torch.int8, len(matrix), 1), powers_of_two=False)
    # With power-of-two scales, the component that all rows share gets the same FP8 rounding error,
    # which the softmax cancels. With other scales, GPT-2's perplexity doubles.
    return Weight.quantize(matrix, scheme, powers_of_two=scheme.dtype.is_floating_point)


def quantize_model(
    model: nn.Module,
    scheme: Scheme,
    by_default: bool,
    skip: Skip,
    activations: bool,
    calibration: Iterable[Any] | None,
    observer: str,
) -> None:
    if not isinstance(model, nn.Module):
        raise InvalidInputError(f"model should be a torch.nn.Module, got {type(model).__name__}")
    names = {m: f"layer {name!r}" if name else "the layer" for name, m in model.named_modules()}
    skipped = skipped_modules(model, skip)
    for module, name in names.items():
        if isinstance(module, QuantizedLayer) and is_linear(module) and module not in skipped:
            raise InvalidInputError(
                f"{name} is already quantized: skip it, or start from the float model"
            )
    groups = tied_groups(model, skipped)
    if not groups:
        raise InvalidInputError(f"this {type(model).__name__} has no linear layer to quantize")

    # All that can fail comes before the first change to the model.
    weights = [quantize_weight(group, names[group[0]], scheme, by_default) for group in groups]
    linear = {layer: names[layer] for group in groups for layer in group if is_linear(layer)}
    ranges = {} if calibration is None else observe(model, linear, calibration, observer)

    for group, weight in zip(groups, weights, strict=True):
        for layer in group:
            inputs = None
            if layer in ranges:
                static = Scheme(scheme.dtype, None)
                largest = weight.codes.new_tensor([ranges[layer]], dtype=torch.float32)
                inputs = Activations(static, scale_for(largest, static))
            elif activations and layer in linear:
                inputs = Activations(Scheme(scheme.dtype))
            convert(layer, weight, inputs, tied=layer is not group[0])
    record(model)
