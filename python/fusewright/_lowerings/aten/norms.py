"""Softmax and the normalizations, as plain compositions: fusion makes one kernel of each."""

import math
from collections.abc import Sequence

from fusewright._lowerings.aten.reductions import axes_of, moments
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Operand, Tensor, exp, log, sqrt, where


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


def _standardize(x: Tensor, axes: Sequence[int], eps: Operand) -> tuple[Tensor, ...]:
    """The result, the mean, the reciprocal of the standard deviation, and the variance."""
    x = x.widen()
    center, variance = moments(x, axes)
    scale = 1 / sqrt(variance + eps)
    return (x - center) * scale, center, scale, variance


def all_but(x: Tensor, dim: int) -> list[int]:
    return [axis for axis in range(x.rank) if axis != x.axis(dim)]


def in_groups(x: Tensor, groups: int) -> Tensor:
    return x.reshape([x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:])])


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None, axis: int) -> Tensor:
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
    normal, center, scale, _ = _standardize(x, range(first, x.rank), eps)
    return affine(normal, weight, bias, first), center, scale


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
    normal, center, scale, _ = _standardize(in_groups(x, groups), (2, 3), eps)
    return affine(normal.reshape(x.shape), weight, bias, 1), center, scale


@lowers(aten._weight_norm_interface.default)
def weight_norm(out: Result, v: Tensor, length: Tensor, dim: int = 0) -> tuple[Tensor, Tensor]:
    v = v.widen()
    norm = sqrt((v * v).reduce("sum", all_but(v, dim)))
    return v * (length.widen().reshape(norm.shape) / norm), norm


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
    normal, center, scale, _ = _standardize(x, all_but(x, 1), eps)
    return affine(normal, weight, bias, 1), center, scale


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
    nothing_saved = (out.emitter.full(shape, 0, x.dtype) for shape in out.shapes[1:3])
    return affine(normal, weight, bias, 1), *nothing_saved


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm_and_new_statistics(
    out: Result,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    training: bool,
    momentum: Operand,
    eps: Operand,
) -> tuple[Tensor, ...]:
    running = running_mean, running_var
    if not training:
        return *batch_norm_from_statistics(out, x, weight, bias, *running, momentum, eps), *running
    normal, center, scale, variance = _standardize(x, all_but(x, 1), eps)
    count = out.emitter.tensor(product(x.resized(1, 1)), variance.dtype)
    updated = (
        new * momentum + old.widen().along(1, x.rank) * (1 - momentum)
        for old, new in zip(running, (center, variance * (count / (count - 1))), strict=True)
    )
    return affine(normal, weight, bias, 1), center, scale, *updated
