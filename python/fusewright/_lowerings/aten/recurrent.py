"""A recurrent layer's steps, in loops that serve any length."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch

from fusewright._lowerings.expectations import expect
from fusewright._lowerings.regions import Collector, repeat
from fusewright._lowerings.registry import Item, Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, apply, concat, exp, maximum
from fusewright._native import less_equal, proves_le
from fusewright._torch.ops.recurrence import GATES, RECURRENCE, Cells

# A round of a loop costs some microseconds in allocations, which this many steps share.
_UNROLLED = 8
# With loops nested this deep, a step copies a number of rows that grows as the length's cube root.
_DEPTH = 3
_FEW_ROUNDS = 8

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

    def last_state(self, state: Sequence[Tensor], operands: Sequence[Tensor]) -> Sequence[Tensor]:
        """Without the outputs, nothing has to be collected."""

        def body(first: Size, steps: int, number: Size, *given: Tensor) -> list[Tensor]:
            split = given[: len(state)], given[len(state) :]
            return self.unrolled(first + number * steps, steps, *split)[1:]

        rounds, rest = self.length // _UNROLLED, self.length % _UNROLLED
        state = repeat(rounds, partial(body, 0, _UNROLLED), state, operands)
        return repeat(rest, partial(body, self.length - rest, 1), state, operands)

    def looped(
        self,
        first: Size,
        rounds: Size,
        steps: int,
        state: Sequence[Tensor],
        operands: Sequence[Tensor],
    ) -> list[Tensor]:
        """Like `unrolled`, for this many rounds of `steps` steps."""

        def body(number: Size, *given: Tensor) -> list[Tensor]:
            return self.unrolled(
                first + number * steps, steps, given[: len(state)], given[len(state) :]
            )

        collector = Collector(
            body, lambda number, _: number * steps, state[0].shape, state[0].dtype
        )
        if proves_le(rounds, _FEW_ROUNDS):
            return collector.run(rounds, 1, 1, state, operands)
        root = apply("pow", state[0].emitter.tensor(rounds, torch.float32), 1 / _DEPTH)
        fan_out = maximum(apply("ceil", root), _FEW_ROUNDS).item(low=_FEW_ROUNDS)
        return collector.run(rounds, fan_out, _DEPTH, state, operands)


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
) -> list[Item]:
    expect(out, all(x.dtype == weight.dtype for x in (projected, *state)), "its dtypes differ")
    length = projected.shape[0]
    out.emitter.require(less_equal(1, length), "the sequence is empty")
    bias = out.emitter.full(weight.shape[:1], 0, weight.dtype) if bias is None else bias
    operands = [projected, weight, bias, *([] if projection is None else [projection])]
    layer = _Layer(cell, reverse, length)

    if 0 in out.unused:
        return [None, *layer.last_state(state, operands)]
    if isinstance(length, int) and length <= 2 * _UNROLLED:
        outputs, *state = layer.unrolled(0, length, state, operands)
    else:
        rest = length % _UNROLLED
        most, *state = layer.looped(0, length // _UNROLLED, _UNROLLED, state, operands)
        if isinstance(rest, int):
            last, *state = layer.unrolled(length - rest, rest, state, operands)
        else:
            last, *state = layer.looped(length - rest, rest, 1, state, operands)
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
    is_usual = mode == _ONEDNN_LSTM and 3 in out.unused and not (batch_sizes or batch_first)
    expect(out, is_usual and x.dtype == of_input.dtype, "there is no kernel for this form of it")
    length, batch, features = x.shape
    projected = x.reshape([length * batch, features]) @ of_input.permute([1, 0])
    if has_biases:
        projected = projected + input_bias
    projected = projected.reshape([length, batch, 4 * width])
    state = [part.reshape([batch, width]) for part in (hidden, memory)]
    bias = state_bias if has_biases else None
    return [*recurrence(out, "lstm", projected, state, of_state, bias, None, reverse), None]
