"""Quantizing a float model: checking the options, and giving each chosen layer its operands."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fusewright._base.errors import InvalidInputError
from fusewright._quantize import four_bit, selection, smoothing
from fusewright._quantize.experts import convert_experts, float_stacks
from fusewright._quantize.feedback import packed, round_matrix
from fusewright._quantize.layers import QuantizedLayer, convert, float_matrix, is_linear
from fusewright._quantize.observers import OBSERVERS, observe
from fusewright._quantize.packed import PackedWeight
from fusewright._quantize.probe import Probe, probe
from fusewright._quantize.recording import record
from fusewright._quantize.scheme import MX_BLOCK, Rounding, Scheme, scale_for
from fusewright._quantize.selection import Choice, Group, Skip
from fusewright._quantize.tensors import Activations, Weight
from fusewright._torch.ops.rotation import BLOCKS
from fusewright._torch.private import without_autocast

FORMATS = {"fp8": torch.float8_e4m3fn, "mxfp8": torch.float8_e4m3fn, "int8": torch.int8}
GRANULARITIES = {"tensor": (None, None), "channel": (1, None), "block": (128, 128)}


def check_choice(option: str, value: Any, choices: Iterable[str], more: str = "") -> None:
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InvalidInputError(f"{option} should be one of {listed}{more}, got {value!r}")


def weight_scheme(format: str, granularity: Any, mx_rounding: Rounding) -> Scheme:
    check_choice("format", format, [*FORMATS, "int4"])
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


def check_four_bit_options(**options: Any) -> None:
    defaults = {"granularity": None, "mx_rounding": "round_up", "observer": "minmax"}
    for name, value in options.items():
        if value != defaults[name]:
            raise InvalidInputError(f"{name} is not for the format 'int4', got {value!r}")


def choose_layers(
    model: nn.Module, skip: Skip, is_chosen: Choice
) -> tuple[list[Group], dict[nn.Module, str]]:
    """The groups to quantize, with sound weights; and what an error calls each module."""
    if not isinstance(model, nn.Module):
        raise InvalidInputError(f"model should be a torch.nn.Module, got {type(model).__name__}")
    names = {m: f"layer {name!r}" if name else "the layer" for name, m in model.named_modules()}
    skipped = selection.skipped_modules(model, skip, is_chosen)
    for module, name in names.items():
        if isinstance(module, QuantizedLayer) and is_linear(module) and module not in skipped:
            raise InvalidInputError(
                f"{name} is already quantized: skip it, or start from the float model"
            )
    groups = selection.tied_groups(model, skipped, is_chosen)
    if not groups:
        raise InvalidInputError(f"this {type(model).__name__} has no linear layer to quantize")
    for first, *_ in groups:
        for weight in float_stacks(first).values() or [first.get_parameter("weight")]:
            check_weight(weight, names[first])
    return groups, names


def check_weight(weight: Tensor, name: str) -> None:
    if weight.is_meta:
        raise InvalidInputError(f"the weight of {name} is on the meta device, and has no values")
    if weight.element_size() == 1:
        raise InvalidInputError(f"the weight of {name} is already {weight.dtype}")
    if not torch.stack(weight.detach().aminmax()).float().isfinite().all():
        raise InvalidInputError(f"the weight of {name} is not finite: it holds NaN or infinity")


def rotated_weight(group: Group, probes: Mapping[nn.Module, Probe]) -> Weight | None:
    """None for a weight that is only looked up, or whose rows no block divides."""
    matrix = float_matrix(group[0])
    assert matrix is not None
    block = math.gcd(getattr(group[0], "in_channels", matrix.shape[1]), max(BLOCKS))
    if block not in BLOCKS or all(isinstance(layer, nn.Embedding) for layer in group):
        return None
    scheme = Scheme(torch.int8, rotation=block)
    if (seen := next((probes[layer] for layer in group if layer in probes), None)) is None:
        return Weight.quantize(matrix, scheme)
    # With column scales of its own, each reader of a shared input would round it for itself.
    inputs = seen.rows()
    columns = None if seen.is_shared else smoothing.column_scale(matrix, inputs.norm(dim=0))
    return Weight.quantize(matrix, scheme, column_scale=columns, inputs=inputs)


def rotated_stacks(experts: nn.Module) -> dict[str, PackedWeight]:
    """Only packed products can be routed, so these have a scale for each group of a row."""
    stacks = float_stacks(experts).items()
    return {name: packed(x, 8, *round_matrix(x.flatten(0, 1), 8, None)) for name, x in stacks}


def plain_weight(group: Group, scheme: Scheme, by_default: bool) -> Weight:
    """`by_default`: the caller chose no granularity."""
    matrix = float_matrix(group[0])
    assert matrix is not None
    if not selection.is_tied_head(group):
        return Weight.quantize(matrix, scheme)
    # A head's errors go straight into the logits. Measured on GPT-2 and SmolLM2-135M, the KL
    # divergence that the head alone adds is 1.4% and 1.5% in FP8, 4.6% and 0.1% in int8 with a
    # scale for each row, and 0.3% for both in int8 with a scale for each column.
    if by_default:
        return Weight.quantize(matrix, Scheme(torch.int8, len(matrix), 1))
    # With power-of-two scales, the component that all rows share gets the same FP8 rounding error,
    # which the softmax cancels. With other scales, GPT-2's perplexity doubles.
    return Weight.quantize(matrix, scheme, powers_of_two=scheme.dtype.is_floating_point)


def quantize_to_8_bits(
    model: nn.Module,
    scheme: Scheme,
    by_default: bool,
    skip: Skip,
    activations: bool,
    calibration: Iterable[Any] | None,
    observer: str,
) -> None:
    rotates = scheme.dtype == torch.int8 and by_default and activations and calibration is None

    def is_chosen(module: nn.Module) -> bool:
        is_more = selection.is_large_embedding(module) or selection.is_faster_in_int8(module)
        return is_linear(module) or (rotates and (is_more or bool(float_stacks(module))))

    # All that can fail comes before the first change to the model.
    groups, names = choose_layers(model, skip, is_chosen)
    stacks = {group[0]: rotated_stacks(group[0]) for group in groups if float_stacks(group[0])}
    groups = [group for group in groups if group[0] not in stacks]
    linear = {layer: names[layer] for group in groups for layer in group if is_linear(layer)}
    probes = probe(model, linear) if rotates else {}
    with without_autocast():
        weights = [
            (rotates and rotated_weight(group, probes)) or plain_weight(group, scheme, by_default)
            for group in groups
        ]
    ranges = {} if calibration is None else observe(model, linear, calibration, observer)

    for experts, own in stacks.items():
        convert_experts(experts, own)
    for group, weight in zip(groups, weights, strict=True):
        for layer in group:
            inputs = None
            if layer in ranges:
                static = Scheme(scheme.dtype, None)
                largest = weight.codes.new_tensor([ranges[layer]], dtype=torch.float32)
                inputs = Activations(static, scale_for(largest, static))
            elif activations and not isinstance(layer, nn.Embedding):
                inputs = Activations(Scheme(scheme.dtype))
            convert(layer, weight, inputs, tied=layer is not group[0])
    record(model)


def quantize_to_4_bits(model: nn.Module, skip: Skip, calibration: Iterable[Any] | None) -> None:
    def is_chosen(module: nn.Module) -> bool:
        return (
            is_linear(module) or selection.is_large_embedding(module) or bool(float_stacks(module))
        )

    groups, names = choose_layers(model, skip, is_chosen)
    rounded = four_bit.round_weights(model, groups, names, calibration)
    for group, weights in zip(groups, rounded, strict=True):
        if (weight := weights.get("weight")) is None:
            convert_experts(group[0], weights)
            continue
        for layer in group:
            inputs = weight.activations() if is_linear(layer) else None
            convert(layer, weight, inputs, tied=layer is not group[0])
    record(model)
