"""Running sums, products and extremes."""

from functools import partial

from fusewright._lowerings.aten.indexing import at_least_1d
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.tensor import Tensor, where
from fusewright._native import INDEXED


def _accumulate(op: str, out: Result, x: Tensor, dim: int, *, dtype: object = None) -> Tensor:
    return x.cast(out.dtype).scan(op, x.axis(dim)) if x.rank else x


lowers(aten.cumsum.default)(partial(_accumulate, "sum"))
lowers(aten.cumprod.default)(partial(_accumulate, "prod"))


def _extreme(op: str, out: Result, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """`cummax` or `cummin`. Among ties, and among NaNs, the last index wins."""
    x, axis = at_least_1d(x), x.axis(dim)
    leads = x.eq(x.scan(op, axis)) | x.isnan()
    index = where(leads, out.emitter.positions(x.shape, axis), 0).scan("reduce_max", axis)
    return x.gather([index], [INDEXED if i == axis else i for i in range(x.rank)]), index


lowers(aten.cummax.default)(partial(_extreme, "reduce_max"))
lowers(aten.cummin.default)(partial(_extreme, "reduce_min"))
