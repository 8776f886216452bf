"""The negative log-likelihood, which with a log-softmax is the cross-entropy."""

import torch

from fusewright._lowerings.expectations import expect, expect_shape
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, where
from fusewright._native import INDEXED

_NO_REDUCTION, _MEAN = 0, 1


def _class_axis(x: Tensor) -> int:
    return min(x.rank - 1, 1)


def _targets(
    out: Result, x: Tensor, target: Tensor, weight: Tensor | None, ignored: Size
) -> tuple[Tensor, Tensor, Tensor]:
    """Each target's validity mask, class and weight, shaped like `x` with a single class."""
    axis = _class_axis(x)
    expect(out, target.dtype in (torch.int64, torch.uint8), f"its targets are {target.dtype}")
    target = target.cast(torch.int64).reshape(x.resized(axis, 1))
    counts = target.ne(ignored)
    classes = where(counts, target, 0)
    if weight is None:
        return counts, classes, counts.cast(x.widen().dtype)
    expect(out, weight.dtype == x.dtype, "its weights and its input differ in dtype")
    expect_shape(out, weight.shape, [x.shape[axis]], "there must be one weight for each class")
    return counts, classes, where(counts, weight.widen().take(0, classes, index_error=True), 0)


@lowers(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    out: Result, x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: Size
) -> tuple[Tensor, Tensor]:
    """The loss, and the total weight of the targets that are not ignored."""
    counts, classes, weights = _targets(out, x, target, weight, ignored)
    axes = [INDEXED if axis == _class_axis(x) else axis for axis in range(x.rank)]
    chosen = x.widen().gather([classes], axes, index_error=True)
    losses = where(counts, -chosen * weights, 0)
    if reduction == _NO_REDUCTION and x.rank > 1:
        return losses, out.emitter.tensor(0, x.dtype)
    loss, total = (terms.reduce("sum", range(x.rank)) for terms in (losses, weights))
    return loss / total if reduction == _MEAN else loss, total


@lowers(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_gradient(
    out: Result,
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: Size,
    total: Tensor,
) -> Tensor:
    """An elementwise select, and no scatter, so that it fuses with the softmax's gradient."""
    counts, classes, weights = _targets(out, x, target, weight, ignored)
    grad = grad.widen().reshape(classes.shape if reduction == _NO_REDUCTION else ())
    if reduction == _MEAN:
        grad = grad / total.widen()
    is_target = out.emitter.positions(x.shape, _class_axis(x)).eq(classes)
    return where(is_target, where(counts, -grad * weights, 0), 0)
