"""Binary cross-entropy. PyTorch's decompositions check no probability, and round at each step."""

import torch

from fusewright._lowerings.aten.activations import log_sigmoid
from fusewright._lowerings.aten.reductions import mean
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.tensor import Tensor, apply, log, maximum

_NO_REDUCTION, _MEAN = 0, 1

_LOWEST_LOGARITHM = -100


def _total(losses: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    if weight is not None:
        losses = losses * weight.cast(losses.dtype)
    if reduction == _NO_REDUCTION:
        return losses
    axes = range(losses.rank)
    return mean(losses, axes) if reduction == _MEAN else losses.reduce("sum", axes)


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    out: Result, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    expect(out, x.dtype == target.dtype, "its input and its target differ in dtype")
    x, target = x.widen(), target.widen().reshape(x.shape)
    are_probabilities = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    expect(out, are_probabilities, "its input and its target must lie between 0 and 1")
    if_true, if_false = (maximum(y, _LOWEST_LOGARITHM) for y in (log(x), apply("log1p", -x)))
    return _total((target - 1) * if_false - target * if_true, weight, reduction)


@lowers(aten.binary_cross_entropy_with_logits.default)
def binary_cross_entropy_with_logits(
    out: Result,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    weight_if_true: Tensor | None = None,
    reduction: int = _MEAN,
) -> Tensor:
    expect(out, out.dtype.is_floating_point, "its target must be a float")
    dtype = torch.promote_types(x.widen().dtype, target.widen().dtype)
    x, target = x.cast(dtype), target.cast(dtype)
    if_true, _ = log_sigmoid(out, x)
    if weight_if_true is not None:
        if_true = if_true * ((weight_if_true.cast(dtype) - 1) * target + 1)
    return _total((1 - target) * x - if_true, weight, reduction)
