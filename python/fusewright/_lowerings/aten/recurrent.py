"""A recurrent layer's steps, in loops that serve any length.

A loop writes anew all that it carries, so collecting every step's output in one tensor would take
quadratic time. Instead the loops nest: each collects a few blocks of the one inside it, and a step
then copies a number of rows that grows only with the cube root of the length.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from fusewright._lowerings.aten.scattering import whole_slices
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.regions import repeat
from fusewright._lowerings.registry import Item, Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Tensor, apply, concat, exp, maximum
from fusewright._native import less_equal, size_min
from fusewright._torch.ops.recurrence import GATES, RECURRENCE, Cells

# A round of a loop costs some microseconds in allocations, which this many steps share.
_UNROLLED = 4
_DEEPEST = 3

_CELLS = Cells[Tensor](lambda x: 1 / (1 + exp(-x)), partial(apply, "tanh"), lambda x: maximum(x, 0))
_ONEDNN_LSTM = 2


@dataclass(frozen=True)
class _Layer:
    """Its methods take the state, then the operands: projected inputs, weight, bias, projection."""

    cell: str
    reverse: bool
    length: Size

    def step(
        self, number: Size, state: Sequence[Tensor], operands: Sequence[Tensor]
    ) -> list[Tensor]:
        projected, weight, bias, *projection = operands
        gates = GATES[self.cell]
        x = projected.narrow(0, self.length - 1 - number if self.reverse else number, 1)
        h = (state[0] @ weight.permute([1, 0])).widen() + bias.widen()
        x, width = x.widen().reshape(h.shape), h.shape[1] // gates
        xs, hs = ([y.narrow(1, gate * width, width) for gate in range(gates)] for y in (x, h))
        new = _CELLS.step(self.cell, xs, hs, [part.widen() for part in state])
        new = [part.cast(weight.dtype) for part in new]
        return [new[0] @ projection[0].permute([1, 0]), *new[1:]] if projection else new

    def unrolled(
        self, first: Size, count: int, state: Sequence[Tensor], operands: Sequence[Tensor]
    ) -> list[Tensor]:
        """The outputs of these steps, then the state after them."""
        outputs = [state[0].unsqueeze(0).narrow(0, 0, 0)]
        for number in range(count):
            state = self.step(first + number, state, operands)
            outputs.append(state[0].unsqueeze(0))
        return [concat(outputs, 0), *state]

    def looped(
        self,
        blocks: Sequence[Size],
        first: Size,
        count: Size,
        state: Sequence[Tensor],
        operands: Sequence[Tensor],
    ) -> list[Tensor]:
        """Like `unrolled`. `blocks` has the steps in a round of each loop, from the outermost.

        `count` must be a multiple of the last.
        """
        block, *inner = blocks

        def round_(number: Size, outputs: Tensor, *others: Tensor) -> list[Tensor]:
            given, done = (others[: len(state)], others[len(state) :]), number * block
            if inner:
                steps = size_min(block, count - done)
                new, *after = self.looped(inner, first + done, steps, *given)
            else:
                assert isinstance(block, int)
                new, *after = self.unrolled(first + done, block, *given)
            return [
                whole_slices(outputs, 0, outputs.emitter.iota(new.shape[0]) + done, new),
                *after,
            ]

        outputs = state[0].emitter.full([count, *state[0].shape], 0, state[0].dtype)
        return repeat(-(-count // block), round_, [outputs, *state], operands)


def _blocks(like: Tensor, length: Size) -> list[Size]:
    """The steps in a round of each loop, such that all loops have about as many rounds."""
    rounds: Size
    if isinstance(length, int):
        depth = 1 if length <= 32 * _UNROLLED else _DEEPEST
        rounds = max(math.ceil((length / _UNROLLED) ** (1 / depth)), 8)
    else:
        depth = _DEEPEST
        root = apply("pow", like.emitter.tensor(length // _UNROLLED, torch.float32), 1 / depth)
        rounds = maximum(apply("ceil", root), 8).item(low=8)
    return [_UNROLLED * product([rounds] * level) for level in reversed(range(depth))]


@lowers(RECURRENCE)
def recurrence(
    out: Result,
    cell: str,
    projected: Tensor,
    state: Sequence[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    reverse: bool,
) -> list[Tensor]:
    expect(out, all(x.dtype == weight.dtype for x in (projected, *state)), "its dtypes differ")
    length = projected.shape[0]
    out.emitter.require(less_equal(1, length), "the sequence is empty")
    bias = out.emitter.full(weight.shape[:1], 0, weight.dtype) if bias is None else bias
    operands = [projected, weight, bias, *([] if projection is None else [projection])]
    layer = _Layer(cell, reverse, length)

    if isinstance(length, int) and length <= 2 * _UNROLLED:
        outputs, *state = layer.unrolled(0, length, state, operands)
    else:
        rest = length % _UNROLLED
        most, *state = layer.looped(_blocks(weight, length), 0, length - rest, state, operands)
        if isinstance(rest, int):
            last, *state = layer.unrolled(length - rest, rest, state, operands)
        else:
            last, *state = layer.looped([1], length - rest, rest, state, operands)
        outputs = concat([most, last], 0).reshape([length, *state[0].shape])
    return [outputs.slice(0, length - 1, length, -1) if reverse else outputs, *state]


@lowers(aten.mkldnn_rnn_layer.default)
def onednn_layer(
    out: Result,
    x: Tensor,
    of_input: Tensor,
    of_state: Tensor,
    input_bias: Tensor,
    state_bias: Tensor,
    hidden: Tensor,
    memory: Tensor,
    reverse: bool,
    batch_sizes: Sequence[int],
    mode: int,
    width: int,
    layers: int,
    has_biases: bool,
    bidirectional: bool,
    batch_first: bool,
    training: bool,
) -> list[Item]:
    """One direction of an LSTM's layer. The last result is oneDNN's own, for its backward pass."""
    is_usual = mode == _ONEDNN_LSTM and not (batch_sizes or batch_first or training)
    expect(out, is_usual and x.dtype == of_input.dtype, "there is no kernel for this form of it")
    length, batch, features = x.shape
    projected = x.reshape([length * batch, features]) @ of_input.permute([1, 0])
    if has_biases:
        projected = projected + input_bias
    projected = projected.reshape([length, batch, 4 * width])
    state = [part.reshape([batch, width]) for part in (hidden, memory)]
    bias = state_bias if has_biases else None
    return [*recurrence(out, "lstm", projected, state, of_state, bias, None, reverse), None]
