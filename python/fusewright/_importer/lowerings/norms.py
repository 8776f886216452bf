"""Softmax and the normalizations, as plain compositions: fusion makes one kernel of each."""

import math
from collections.abc import Sequence

from fusewright._importer.lowerings.reductions import axes_of, mean
from fusewright._importer.registry import Result, aten, lowers
from fusewright._importer.sizes import Size, product
from fusewright._importer.tensor import Operand, Tensor, exp, log, sqrt, where


def _softmax(x: Tensor, peak: Tensor, axes: Sequence[int]) -> Tensor:
    weights = exp(x - peak)
    return weights * (1 / weights.reduce("sum", axes))


@lowers(aten._softmax.default)
def softmax(out: Result, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x, axes = x.widen(), axes_of(x, dim)
    return _softmax(x, x.reduce("reduce_max", axes), axes)


@lowers(aten._safe_softmax.default)
def safe_softmax(out: Result, x: Tensor, dim: int, dtype: object = None) -> Tensor:
    x, axes = x.cast(out.dtype).widen(), axes_of(x, dim)
    peak = x.reduce("reduce_max", axes)
    return where(peak.eq(-math.inf), 0, _softmax(x, peak, axes))


@lowers(aten._log_softmax.default)
def log_softmax(out: Result, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    x, axes = x.widen(), axes_of(x, dim)
    shifted = x - x.reduce("reduce_max", axes)
    return shifted - log(exp(shifted).reduce("sum", axes))


def _standardize(x: Tensor, axes: Sequence[int], eps: Operand) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean, and the reciprocal of the standard deviation."""
    x = x.widen()
    center = mean(x, axes)
    deviation = x - center
    scale = 1 / sqrt(mean(deviation * deviation, axes) + eps)
    return deviation * scale, center, scale


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int) -> Tensor:
    if weight is not None:
        x = x * weight.widen().along(axis, x.rank)
    if bias is not None:
        x = x + bias.widen().along(axis, x.rank)
    return x


@lowers(aten.native_layer_norm.default)
def layer_norm(
    out: Result,
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: Operand,
) -> tuple[Tensor, ...]:
    first = x.rank - len(shape)
    normal, center, scale = _standardize(x, range(first, x.rank), eps)
    return _affine(normal, weight, bias, first), center, scale


@lowers(aten.native_group_norm.default)
def group_norm(
    out: Result,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: Operand,
) -> tuple[Tensor, ...]:
    grouped = x.reshape([x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:])])
    normal, center, scale = _standardize(grouped, (2, 3), eps)
    return _affine(normal.reshape(x.shape), weight, bias, 1), center, scale


@lowers(aten._native_batch_norm_legit.no_stats)
def batch_norm_from_batch(
    out: Result,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: Operand,
    eps: Operand,
) -> tuple[Tensor, ...]:
    normal, center, scale = _standardize(x, (0, *range(2, x.rank)), eps)
    return _affine(normal, weight, bias, 1), center, scale


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm_from_statistics(
    out: Result,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    momentum: Operand,
    eps: Operand,
) -> tuple[Tensor, ...]:
    center, variance = (
        statistic.widen().along(1, x.rank) for statistic in (running_mean, running_var)
    )
    normal = (x.widen() - center) * (1 / sqrt(variance + eps))
    nothing_saved = (out.emitter.full(shape, 0, x.dtype) for shape in out.shapes[1:])
    return _affine(normal, weight, bias, 1), *nothing_saved
