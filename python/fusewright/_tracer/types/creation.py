"""Ops that are told their result's shape."""

import math
from typing import Any

import torch

from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Shape, Size
from fusewright._native import Expr, less_equal
from fusewright._tracer.layouts import TensorType, dense, order_of
from fusewright._tracer.types.registry import Call, types


@types(
    aten.empty.memory_format,
    aten.full.default,
    aten.new_empty.default,
    aten.new_full.default,
    aten.new_ones.default,
    aten.new_zeros.default,
    aten.ones.default,
    aten.zeros.default,
)
def filled(
    call: Call, *args: Any, memory_format: torch.memory_format | None = None, **placement: Any
) -> Any:
    shape = call.require_sizes(call.named()["size"])
    order = order_of(memory_format, len(shape)) if memory_format else ()
    return call.new(shape, order, size=(2,) * len(shape))


@types(aten.rand.default, aten.randn.default, aten.randint.default, aten.randint.low)
def random(call: Call, *args: Any, dtype: torch.dtype | None = None, **placement: Any) -> Any:
    usual = torch.int64 if "high" in call.named() else torch.get_default_dtype()
    return dense(dtype or usual, call.require_sizes(call.named()["size"]), call.device)


@types(aten.empty_strided.default, aten.new_empty_strided.default)
def strided(call: Call, *args: Any, **placement: Any) -> TensorType:
    shape, strides = args[-2:]
    found: TensorType = call.new(call.require_sizes(shape), size=(), stride=())
    return found._replace(strides=strides)


@types(aten.empty_permuted.default)
def permuted(call: Call, shape: Shape, order: Any, **placement: Any) -> Any:
    return call.new(call.require_sizes(shape), order, size=(), physical_layout=())


@types(aten.eye.default, aten.eye.m)
def eye(call: Call, rows: Size, columns: Size | None = None, **placement: Any) -> Any:
    return call.new(call.require_sizes([rows, rows if columns is None else columns]))


@types(aten.scalar_tensor.default)
def scalar(call: Call, value: object, **placement: Any) -> Any:
    return call.new(())


@types(aten.arange.default, aten.arange.start, aten.arange.start_step)
def arange(call: Call, *args: Any, **placement: Any) -> Any:
    bounds = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
    given = zip(call.named(), args, strict=False)
    tiny = {name: 1.0 if isinstance(x, float) or x is torch.SymFloat else 1 for name, x in given}
    start, end, step = (int(x) if isinstance(x, float) and x.is_integer() else x for x in bounds)
    if all(isinstance(x, int | Expr) for x in (start, end, step)):
        call.require(step != 0, "the step is zero")
        sign = 1 if call.symbols.choose(less_equal(1, step)) else -1
        length = -((start - end) * sign // (step * sign))
        call.require(less_equal(0, (end - start) * sign), "the bounds disagree with the step")
    elif all(isinstance(x, int | float) for x in bounds) and placement.get("dtype") != torch.int64:
        length = math.ceil((end - start) / step)
        call.require((end - start) * step >= 0, "the bounds disagree with the step")
    else:
        return None
    return call.new([length], (), **tiny)
