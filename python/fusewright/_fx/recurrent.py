"""`nn.LSTM`, `nn.GRU` and `nn.RNN`: a matmul and a recurrence for each layer and direction."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fusewright._lowerings.registry import aten
from fusewright._torch.ops.recurrence import RECURRENCE


def _layers(
    cell: str,
    x: Tensor,
    initial: Tensor | Sequence[Tensor],
    parameters: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    initial = [initial] if isinstance(initial, Tensor) else initial
    directions = 1 + bidirectional
    each = len(parameters) // (layers * directions)
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for layer in range(layers):
        if layer and dropout and training:
            x = F.dropout(x, dropout)
        outputs = []
        for direction in range(directions):
            number = layer * directions + direction
            of_input, of_state, *others = parameters[number * each : (number + 1) * each]
            input_bias, state_bias = others[:2] if has_biases else (None, None)
            projection = others[-1] if each % 2 else None
            projected = F.linear(x.contiguous(), of_input, input_bias)
            state = [part[number] for part in initial]
            y, *final = RECURRENCE(
                cell, projected, state, of_state, state_bias, projection, direction == 1
            )
            outputs.append(y)
            finals.append(final)
        x = torch.cat(outputs, 2) if bidirectional else outputs[0]
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*finals, strict=True))


RECURRENT_LAYERS: dict[Any, Callable[..., Any]] = {
    aten.lstm.input: partial(_layers, "lstm"),
    aten.gru.input: partial(_layers, "gru"),
    aten.rnn_tanh.input: partial(_layers, "tanh"),
    aten.rnn_relu.input: partial(_layers, "relu"),
}
