"""Ops that reduce, or shorten, some axes."""

from typing import Any

from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Size
from fusewright._native import less_equal
from fusewright._tracer.layouts import TensorType
from fusewright._tracer.types.registry import Call, types

_CHOOSING = (
    *(aten.amax.default, aten.argmax.default, aten.max.default, aten.max.dim),
    *(aten.amin.default, aten.argmin.default, aten.min.default, aten.min.dim),
    aten.aminmax.default,
)


@types(
    *_CHOOSING,
    *(aten.all.default, aten.all.dim, aten.any.default, aten.any.dim),
    *(aten.count_nonzero.default, aten.logsumexp.default, aten.linalg_vector_norm.default),
    *(aten.mean.default, aten.mean.dim, aten.nansum.default),
    *(aten.prod.default, aten.prod.dim_int, aten.sum.default, aten.sum.dim_IntList),
    *(aten.std.correction, aten.std_mean.correction, aten.var.correction, aten.var_mean.correction),
)
def reduction(call: Call, x: TensorType, *args: Any, **kwargs: Any) -> Any:
    given = call.named()
    dims = (given["dim"],) if isinstance(given.get("dim"), int) else given.get("dim")
    axes = {x.axis(dim) for dim in dims} if dims else set(range(x.rank))
    for axis in axes if call.op in _CHOOSING and x.rank else ():
        call.require(less_equal(1, x.shape[axis]), "there are no elements to choose from")
    keeps = given.get("keepdim")
    shape = [1 if i in axes else n for i, n in enumerate(x.shape) if keeps or i not in axes]
    return call.new(shape, correction=0) if "correction" in str(call.op) else call.new(shape)


@types(aten.topk.default)
def topk(call: Call, x: TensorType, k: Size, dim: int = -1, *how: bool) -> Any:
    shape = list(x.shape or [1])
    call.require(less_equal(0, k) & less_equal(k, shape[x.axis(dim)]), "k is out of range")
    shape[x.axis(dim)] = k
    return call.new(shape if x.rank else (), k=1)
