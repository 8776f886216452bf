"""The backward ops of common layers, whose decompositions would be slow to trace."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import torch

from fusewright._lowerings.aten.indexing import as_index
from fusewright._lowerings.aten.norms import affine, all_but, in_groups
from fusewright._lowerings.aten.reductions import axes_of, mean
from fusewright._lowerings.registry import Result, aten, lowers, pointwise
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Operand, Tensor, apply, exp, sqrt, where
from fusewright._native import INDEXED

# The gradients of a normalization's input, weight and bias.
NormGradients: TypeAlias = tuple[Tensor, Tensor, Tensor]


@lowers(aten._softmax_backward_data.default)
def softmax_gradient(out: Result, grad: Tensor, y: Tensor, dim: int, dtype: object) -> Tensor:
    grad, y = grad.widen(), y.widen()
    return y * (grad - (grad * y).reduce("sum", axes_of(y, dim)))


@lowers(aten._log_softmax_backward_data.default)
def log_softmax_gradient(out: Result, grad: Tensor, y: Tensor, dim: int, dtype: object) -> Tensor:
    grad, y = grad.widen(), y.widen()
    return grad - exp(y) * grad.reduce("sum", axes_of(y, dim))


@pointwise(aten.gelu_backward.default, wide=True)
def gelu_gradient(grad: Tensor, x: Tensor, *, approximate: str = "none") -> Tensor:
    slope = math.sqrt(2 / math.pi)
    if approximate == "tanh":
        step = apply("tanh", slope * (x + 0.044715 * (x * x * x)))
        rise = (1 - step * step) * (slope * (1 + 3 * 0.044715 * (x * x)))
    else:
        step = apply("erf", x * math.sqrt(0.5))
        rise = slope * exp(-0.5 * (x * x))
    return grad * (0.5 * (1 + step) + 0.5 * x * rise)


@pointwise(aten.silu_backward.default, wide=True)
def silu_gradient(grad: Tensor, x: Tensor) -> Tensor:
    gate = 1 / (1 + exp(-x))
    return grad * gate * (1 + x * (1 - gate))


@lowers(aten.embedding_dense_backward.default)
def embedding_gradient(
    out: Result, grad: Tensor, ids: Tensor, rows: Size, padding: Size, by_frequency: bool
) -> Tensor:
    ids = as_index(ids).flatten()
    grad = grad.reshape([ids.shape[0], out.shape[1]])
    if by_frequency:
        ones = out.emitter.full(ids.shape, 1, torch.int64)
        none = out.emitter.full([rows], 0, torch.int64)
        frequency = none.scatter(ones, [ids], [INDEXED], combine="sum").take(0, ids)
        grad = grad.widen() * (1 / frequency.cast(grad.widen().dtype)).unsqueeze(1)
    row = ids.unsqueeze(1).broadcast_to(grad.shape)
    if padding != -1:
        grad = where(row.eq(padding), 0, grad)
    return out.promote(0).scatter(grad, [row], [INDEXED, 1], combine="sum")


def _through_statistics(grad: Tensor, normal: Tensor, axes: Sequence[int]) -> Tensor:
    """The input's gradient, including the terms that flow through the mean and the variance."""
    return grad - mean(grad, axes) - normal * mean(grad * normal, axes)


def _of_weight_and_bias(grad: Tensor, normal: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    return (grad * normal).reduce("sum", axes), grad.reduce("sum", axes)


@lowers(aten.native_layer_norm_backward.default)
def layer_norm_gradients(
    out: Result,
    grad: Tensor,
    x: Tensor,
    shape: Sequence[Size],
    center: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    wanted: Sequence[bool],
) -> NormGradients:
    first = x.rank - len(shape)
    grad, scale = grad.widen().reshape(x.shape), scale.widen()
    normal = (x.widen() - center.widen()) * scale
    for_x = _through_statistics(affine(grad, weight, None, first), normal, range(first, x.rank))
    return for_x * scale, *_of_weight_and_bias(grad, normal, range(first))


@lowers(aten.native_group_norm_backward.default)
def group_norm_gradients(
    out: Result,
    grad: Tensor,
    x: Tensor,
    center: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    wanted: Sequence[bool],
) -> NormGradients:
    grad = grad.widen().reshape(x.shape)
    center, scale = (statistic.widen().along(0, 4) for statistic in (center, scale))
    normal = (in_groups(x.widen(), groups) - center) * scale
    for_x = _through_statistics(in_groups(affine(grad, weight, None, 1), groups), normal, (2, 3))
    return for_x * scale, *_of_weight_and_bias(grad, normal.reshape(x.shape), all_but(x, 1))


@lowers(aten.native_batch_norm_backward.default)
def batch_norm_gradients(
    out: Result,
    grad: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_var: Tensor,
    center: Tensor,
    scale: Tensor,
    training: bool,
    eps: Operand,
    wanted: Sequence[bool],
) -> NormGradients:
    if not training:
        center, scale = running_mean, 1 / sqrt(running_var.widen() + eps)
    center, scale = (statistic.widen().along(1, x.rank) for statistic in (center, scale))
    grad, axes = grad.widen().reshape(x.shape), all_but(x, 1)
    normal = (x.widen() - center) * scale
    for_x = _through_statistics(grad, normal, axes) if training else grad
    return affine(for_x * scale, weight, None, 1), *_of_weight_and_bias(grad, normal, axes)


@lowers(aten._weight_norm_interface_backward.default)
def weight_norm_gradients(
    out: Result, grad: Tensor, v: Tensor, length: Tensor, norm: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    length, norm = (x.widen().flatten().along(v.axis(dim), v.rank) for x in (length, norm))
    grad, direction = grad.widen(), v.widen() / norm
    for_length = (grad * direction).reduce("sum", all_but(v, dim))
    return (grad - direction * for_length) * (length / norm), for_length
