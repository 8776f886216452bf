"""The binary cross-entropy of probabilities. PyTorch's decomposition does not check them."""

from fusewright._importer.expectations import expect
from fusewright._importer.lowerings.reductions import mean
from fusewright._importer.registry import Result, aten, lowers
from fusewright._importer.tensor import Tensor, apply, log, maximum

_NO_REDUCTION, _MEAN = 0, 1

_LOWEST_LOGARITHM = -100


@lowers(aten.binary_cross_entropy.default)
def binary_cross_entropy(
    out: Result, x: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = _MEAN
) -> Tensor:
    expect(out, x.dtype == target.dtype, "its input and its target differ in dtype")
    x, target = x.widen(), target.widen().reshape(x.shape)
    are_probabilities = (x >= 0) & (x <= 1) & (target >= 0) & (target <= 1)
    expect(out, are_probabilities, "its input and its target must lie between 0 and 1")
    if_true, if_false = (maximum(y, _LOWEST_LOGARITHM) for y in (log(x), apply("log1p", -x)))
    losses = (target - 1) * if_false - target * if_true
    if weight is not None:
        losses = losses * weight.cast(x.dtype)
    if reduction == _NO_REDUCTION:
        return losses
    axes = range(x.rank)
    return mean(losses, axes) if reduction == _MEAN else losses.reduce("sum", axes)
