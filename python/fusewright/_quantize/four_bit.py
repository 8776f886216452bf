"""The weights of the format "int4": what each layer gets, and what its inputs tell about it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from fusewright._base.errors import InvalidInputError
from fusewright._base.progress import progress_bar
from fusewright._quantize import own_text, smoothing
from fusewright._quantize.experts import activate, float_stacks
from fusewright._quantize.feedback import Moments, packed, round_matrix
from fusewright._quantize.layers import float_matrix, is_linear
from fusewright._quantize.observers import Arguments, check_batches, input_rows, watch
from fusewright._quantize.packed import PackedWeight
from fusewright._quantize.selection import Group, heads_of, is_tied_head
from fusewright._torch.private import without_autocast

BITS = 4
HEAD_BITS = 6  # a head's errors go straight into the logits

Weights = dict[str, PackedWeight]  # by the name of the parameter


def round_weights(
    model: nn.Module,
    groups: Sequence[Group],
    names: Mapping[nn.Module, str],
    calibration: Iterable[Any] | None,
) -> list[Weights]:
    """Each group's weights. The model does not change.

    A layer is rounded as soon as the last batch reaches it. So with one batch, only one layer's
    moments are in memory at a time.
    """
    runner, batches = _batches(model, calibration)
    heads = heads_of(model)
    numbers = {layer: i for i, group in enumerate(groups) for layer in group}
    moments: dict[int, list[Moments]] = {}
    rounded: dict[int, Weights] = {}

    def finish(number: int) -> None:
        if number not in rounded:
            group = groups[number]
            is_head = is_tied_head(group) or group[0] in heads
            rounded[number] = _round(group, is_head, moments.pop(number, []))
            advance()

    def record(layer: nn.Module, arguments: Arguments) -> None:
        if (number := numbers[layer]) in rounded:
            return
        new = _moments(layer, arguments)
        if not all(each.products.isfinite().all() for each in new):
            raise InvalidInputError(f"in calibration, the input of {names[layer]} is not finite")
        if number in moments:
            new = [a + b for a, b in zip(moments[number], new, strict=True)]
        moments[number] = new

    def record_and_finish(layer: nn.Module, arguments: Arguments) -> None:
        record(layer, arguments)
        finish(numbers[layer])

    watched = [layer for layer in numbers if not isinstance(layer, nn.Embedding)]
    with torch.no_grad(), progress_bar("rounding weights", len(groups)) as advance:
        watch(runner, watched, batches[:-1], record)
        watch(runner, watched, batches[-1:], record_and_finish)
        with without_autocast():
            for number in range(len(groups)):
                finish(number)
    return [rounded[number] for number in range(len(groups))]


def _batches(model: nn.Module, calibration: Iterable[Any] | None) -> tuple[nn.Module, list[Any]]:
    """The module to run, and its batches."""
    if calibration is not None:
        check_batches(calibration)
        return model, list(calibration)
    if (writer := own_text.language_model(model)) is None:
        return model, []
    return writer, [own_text.as_batch(own_text.sample(writer))]


def _moments(layer: nn.Module, arguments: Arguments) -> list[Moments]:
    """Those of the layer's input. For experts, then those of each one's down projection."""
    rows = input_rows(arguments[0])
    if is_linear(layer):
        return [Moments.of(rows)]
    chosen = next(x for x in arguments if not x.is_floating_point())
    up, _ = float_stacks(layer).values()
    hidden = (
        activate(layer, rows[(chosen == expert).any(-1)].to(up.dtype) @ matrix.t(), expert)
        for expert, matrix in enumerate(up)
    )
    return [Moments.of(x) for x in (rows, *hidden)]


def _round(group: Group, is_head: bool, moments: Sequence[Moments | None]) -> Weights:
    of_input, *of_experts = moments or [None]
    if stacks := float_stacks(group[0]):
        (up_name, up), (down_name, down) = stacks.items()
        each = zip(down, of_experts or [None] * len(down), strict=True)
        downs = [round_matrix(matrix, BITS, own) for matrix, own in each]
        return {
            up_name: packed(up, BITS, *round_matrix(up.flatten(0, 1), BITS, of_input)),
            down_name: packed(down, BITS, *map(torch.cat, zip(*downs, strict=True))),
        }
    matrix = float_matrix(group[0])
    assert matrix is not None
    bits, columns = BITS, None
    if is_head:
        bits, sizes = HEAD_BITS, matrix.new_zeros(matrix.shape[1])  # which give scales of 1
        if of_input is not None:
            sizes = of_input.products.diagonal().sqrt()
        columns = smoothing.column_scale(matrix, sizes)
    codes, scales = round_matrix(matrix, bits, of_input, columns)
    return {"weight": packed(matrix, bits, codes, scales, columns)}
