"""The part of a recurrent layer that runs step by step, as one op for any length.

PyTorch's own tracing unrolls `nn.LSTM`, `nn.GRU` and `nn.RNN`, which fixes the length.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

T = TypeVar("T", bound=Any)


@dataclass(frozen=True)
class Cells(Generic[T]):
    """One step of each kind of layer, for any type of tensor that has these functions."""

    sigmoid: Callable[[T], T]
    tanh: Callable[[T], T]
    relu: Callable[[T], T]

    def step(self, cell: str, xs: Sequence[T], hs: Sequence[T], state: Sequence[T]) -> list[T]:
        """The next state, from each gate's projection of the input and of the hidden state."""
        if cell == "gru":
            reset, keep = (self.sigmoid(x + h) for x, h in zip(xs[:2], hs[:2], strict=True))
            new = self.tanh(xs[2] + reset * hs[2])
            return [(state[0] - new) * keep + new]
        gates = [x + h for x, h in zip(xs, hs, strict=True)]
        if cell == "lstm":
            admit, keep, new, emit = gates
            memory = self.sigmoid(keep) * state[1] + self.sigmoid(admit) * self.tanh(new)
            return [self.sigmoid(emit) * self.tanh(memory), memory]
        return [(self.tanh if cell == "tanh" else self.relu)(gates[0])]


GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}


def _recurrence(
    cell: str,
    projected: Tensor,
    state: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    reverse: bool,
) -> list[Tensor]:
    """From the projected inputs, [step, batch, gate], to every output and the last state."""
    cells, outputs = Cells[Tensor](torch.sigmoid, torch.tanh, torch.relu), []
    for x in projected.flip(0) if reverse else projected:
        h = F.linear(state[0], weight, bias)
        state = cells.step(cell, x.chunk(GATES[cell], 1), h.chunk(GATES[cell], 1), state)
        if projection is not None:
            state[0] = F.linear(state[0], projection)
        outputs.append(state[0])
    return [torch.stack(outputs[::-1] if reverse else outputs), *(x.contiguous() for x in state)]


def _types(cell: str, projected: Tensor, state: list[Tensor], *others: object) -> list[Tensor]:
    outputs = projected.new_empty([projected.shape[0], *state[0].shape])
    return [outputs, *(projected.new_empty(x.shape) for x in state)]


torch.library.custom_op("fusewright::_recurrence", _recurrence, mutates_args=()).register_fake(
    _types
)

RECURRENCE = torch.ops.fusewright._recurrence.default
