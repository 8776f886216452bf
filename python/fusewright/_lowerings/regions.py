"""Loops and branches for lowerings. A body is a function of tensors, and becomes a region.

It sees the sizes of the graph around it, but only the tensors that it is given.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from fusewright._lowerings.shapes import Size, contiguous_strides
from fusewright._lowerings.tensor import Emitter, Tensor
from fusewright._native import Condition, indicator, less_equal
from fusewright._torch.dtypes import DTYPE_NAMES

Body: TypeAlias = Callable[..., Sequence[Tensor]]


def _enter(operands: Sequence[Tensor]) -> tuple[Emitter, list[Tensor]]:
    """A new region, and the operands as it sees them."""
    outer = operands[0].emitter
    inner = outer.nested()
    for symbol in outer.sizes.symbols:
        inner.graph.add_size_input(symbol)
    inputs = []
    for x in operands:
        value = inner.builder.input(DTYPE_NAMES[x.dtype], x.shape, contiguous_strides(x.shape), "")
        inputs.append(Tensor(inner, value, x.dtype))
    return inner, inputs


def _leave(inner: Emitter, results: Sequence[Tensor]) -> None:
    for x in results:
        inner.graph.add_output(x.value, contiguous_strides(x.shape))


def _passed(operands: Sequence[Tensor]) -> tuple[list[int], list[tuple[Size, ...]], list[Size]]:
    strides = [contiguous_strides(x.shape) for x in operands]
    return [x.value for x in operands], strides, [*operands[0].emitter.sizes.symbols]


def _results(outer: Emitter, call: int, models: Sequence[Tensor]) -> list[Tensor]:
    results = []
    for number, x in enumerate(models):
        layout = x.shape, contiguous_strides(x.shape)
        value = outer.builder.result(call, number, DTYPE_NAMES[x.dtype], *layout)
        results.append(Tensor(outer, value, x.dtype))
    return results


def repeat(
    count: Size, body: Body, carried: Sequence[Tensor], constant: Sequence[Tensor] = ()
) -> list[Tensor]:
    """`carried = body(i, *carried, *constant)` for each size `i` below `count`.

    Each round writes all that it carries anew.
    """
    outer = carried[0].emitter
    carried = [outer.tensor(0, torch.int64), *carried]
    operands = [*carried, *constant]

    test, (counter, *_) = _enter(operands)
    test.graph.add_size_output(indicator(less_equal(counter.item(low=0) + 1, count)))
    inner, (counter, *others) = _enter(operands)
    _leave(inner, [counter + 1, *body(counter.item(low=0), *others)])

    call = outer.builder.loop(test.graph, inner.graph, *_passed(operands))
    return _results(outer, call, carried)[1:]


def either(
    condition: Condition, if_true: Body, if_false: Body, operands: Sequence[Tensor]
) -> list[Tensor]:
    """Run one of two bodies, whose results must have the same types."""
    outer, graphs = operands[0].emitter, []
    for body in (if_true, if_false):
        inner, inputs = _enter(operands)
        results = body(*inputs)
        _leave(inner, results)
        graphs.append(inner.graph)
    call = outer.builder.branch(condition, graphs[0], graphs[1], *_passed(operands), [])
    return _results(outer, call, results)
