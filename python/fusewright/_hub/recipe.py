"""A model that is ready to trace, and the means to check the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from fusewright._hub.traceable import traceable

Tensors: TypeAlias = dict[str, Tensor]


class OnePass(nn.Module):
    """Names a model's inputs explicitly, because export has no dynamic shapes for **kwargs."""

    def __init__(self, model: Any, compute: Callable[[Any, Tensors], Tensors]) -> None:
        super().__init__()
        self.model, self._compute = model.eval(), compute

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        pixel_values: Tensor | None = None,
    ) -> Tensors:
        inputs = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "token_type_ids": token_type_ids,
            "pixel_values": pixel_values,
        }
        return self._compute(self.model, {name: x for name, x in inputs.items() if x is not None})


@dataclass(frozen=True)
class Inputs:
    example: dict[str, Any]
    axes: dict[int, Any]
    """The `Dim`s, which the inputs share."""
    own_axes: dict[str, Any] = field(default_factory=dict)
    """Those of the inputs that do not."""


@dataclass(frozen=True)
class Trial:
    """One call of the exported program."""

    inputs: Tensors
    expected: Callable[[], Tensors]
    """The library's results. A call that only fills the KV cache has none."""


@dataclass(frozen=True)
class Reference:
    """The library's own pipeline from raw input to output, which the exported file must match."""

    name: str
    trials: Sequence[Trial]
    """Run in order. Some have sizes of 1, because tracing assumes sizes of at least 2."""
    longest: int | None = None
    """The length in tokens of the trials' longest text."""
    per_token: bool = False
    """Whether the outputs have a row for each token. Padded rows are not compared."""
    suspect: str | None = None
    """A preprocessing step that the file lacks: the likely cause of a mismatch."""
    rounding: float = 0.0
    """The relative error that the file's narrow cache may add."""


@dataclass(frozen=True)
class Recipe:
    module: nn.Module
    inputs: Inputs
    reference: Reference
    metadata: dict[str, str]
    tokenizer: str | None = None
    """The text of a tokenizer.json."""

    @torch.no_grad()
    def trace(self) -> ExportedProgram:
        example = self.inputs.example
        shapes = dict.fromkeys(example, self.inputs.axes) | self.inputs.own_axes
        with traceable(self.module):
            return torch.export.export(
                self.module, (), example, dynamic_shapes=shapes, strict=False
            )
