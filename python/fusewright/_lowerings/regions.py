"""Loops and branches for lowerings. A body is a function of tensors, and becomes a region.

It sees the sizes of the graph around it, but only the tensors that it is given.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch

from fusewright._lowerings.shapes import Shape, Size, contiguous_strides, product
from fusewright._lowerings.tensor import Emitter, Tensor, concat
from fusewright._native import Condition, indicator, less_equal, size_min
from fusewright._torch.dtypes import DTYPE_NAMES

Body: TypeAlias = Callable[..., Sequence[Tensor]]


def _in_memory(x: Tensor) -> tuple[Tensor, Shape]:
    """What crosses into a region for `x`, and with which strides."""
    if x.permutes:
        return _in_memory(x.permutes[0])
    return x, contiguous_strides(x.shape) if x.strides is None else x.strides


def _received(inner: Emitter, x: Tensor) -> Tensor:
    if x.permutes:
        return _received(inner, x.permutes[0]).permute(x.permutes[1])
    _, strides = _in_memory(x)
    value = inner.builder.input(DTYPE_NAMES[x.dtype], x.shape, strides, "")
    received = Tensor(inner, value, x.dtype)
    received.strides = strides
    return received


def _enter(operands: Sequence[Tensor]) -> tuple[Emitter, list[Tensor]]:
    """A new region, and the operands as it sees them."""
    outer = operands[0].emitter
    inner = outer.nested()
    for symbol in outer.sizes.symbols:
        inner.graph.add_size_input(symbol)
    return inner, [_received(inner, x) for x in operands]


def _leave(inner: Emitter, results: Sequence[Tensor]) -> None:
    for x in results:
        inner.graph.add_output(x.value, contiguous_strides(x.shape))


def _passed(operands: Sequence[Tensor]) -> tuple[list[int], Sequence[Shape], list[Size]]:
    tensors, strides = zip(*map(_in_memory, operands), strict=True)
    return [x.value for x in tensors], strides, [*operands[0].emitter.sizes.symbols]


def _results(outer: Emitter, call: int, models: Sequence[Tensor]) -> list[Tensor]:
    results = []
    for number, x in enumerate(models):
        layout = x.shape, contiguous_strides(x.shape)
        value = outer.builder.result(call, number, DTYPE_NAMES[x.dtype], *layout)
        results.append(Tensor(outer, value, x.dtype))
    return results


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


def repeat(
    count: Size, body: Body, carried: Sequence[Tensor], constant: Sequence[Tensor] = ()
) -> list[Tensor]:
    """`carried = body(i, *carried, *constant)` for each size `i` below `count`.

    Each round writes anew all that it carries.
    """
    outer = carried[0].emitter
    # `derived` forgets the strides, since every round must have the same.
    carried = [x.derived(x.value) for x in carried]
    operands = [*carried, outer.tensor(0, torch.int64), *constant]

    test, given = _enter(operands)
    test.graph.add_size_output(indicator(less_equal(given[len(carried)].item(low=0) + 1, count)))
    inner, given = _enter(operands)
    counter = given.pop(len(carried))
    _leave(inner, [*body(counter.item(low=0), *given), counter + 1])

    call = outer.builder.loop(test.graph, inner.graph, *_passed(operands))
    return _results(outer, call, carried)


@dataclass(frozen=True)
class Collector:
    """A loop whose rounds each add rows to one tensor.

    Carrying that tensor through one loop would take quadratic time. So the loops nest, and each
    carries only a few blocks of the one inside it.
    """

    body: Body
    """As for `repeat`, but its first result is the round's rows."""
    first_row: Callable[[Size, Sequence[Tensor]], Size]
    """The rows of all the rounds before this one, given the constant operands."""
    row: Shape
    dtype: torch.dtype

    def run(
        self,
        count: Size,
        fan_out: Size,
        depth: int,
        carried: Sequence[Tensor],
        constant: Sequence[Tensor],
        first: Size = 0,
    ) -> list[Tensor]:
        """The rows, then what is carried. All loops but the outermost have `fan_out` rounds."""
        block = product([fan_out] * (depth - 1))
        start = self.first_row(first, constant)
        height = self.first_row(first + count, constant) - start

        def one_round(number: Size, rows: Tensor, *others: Tensor) -> list[Tensor]:
            state, given, done = others[: len(carried)], others[len(carried) :], number * block
            if depth > 1:
                rounds = size_min(block, count - done)
                new, *after = self.run(rounds, fan_out, depth - 1, state, given, first + done)
            else:
                new, *after = self.body(first + done, *others)
            above = self.first_row(first + done, given) - start
            below = above + new.shape[0]
            pieces = [rows.narrow(0, 0, above), new, rows.narrow(0, below, height - below)]
            return [concat(pieces, 0), *after]

        rows = constant[0].emitter.full([height, *self.row], 0, self.dtype)
        return repeat(-(-count // block), one_round, [rows, *carried], constant)
