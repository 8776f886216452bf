"""A model that is ready to trace, and the means to check the result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from torch import Tensor, nn

from fusewright import _native
from fusewright._frontends.direct.tracing import trace_for_export
from fusewright._hub.traceable import traceable
from fusewright._loaded.program import LoadedProgram
from fusewright._program.source import Source

Tensors: TypeAlias = dict[str, Tensor]


class OnePass(nn.Module):
    """Calls a model as `compute` says."""

    def __init__(self, model: Any, compute: Callable[[Any, Tensors], Tensors]) -> None:
        super().__init__()
        self.model, self._compute = model.eval(), compute

    def forward(self, **inputs: Tensor) -> Tensors:
        return self._compute(self.model, inputs)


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
    call: Callable[[LoadedProgram, Any], Tensors] = lambda program, inputs: program(**inputs)
    """Another function may run another entry, or start from raw input."""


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
    rounding: float = 0.0
    """The relative error that the file's narrow cache, or a near tie in the model, may add."""


@dataclass(frozen=True)
class Entry:
    module: nn.Module
    inputs: Inputs

    def trace(self) -> Source:
        example = self.inputs.example
        with traceable(self.module):
            dims = dict.fromkeys(example, self.inputs.axes) | self.inputs.own_axes
            return trace_for_export(self.module, example, dims)


@dataclass(frozen=True)
class Recipe:
    """Its module and its inputs make the file's first entry."""

    module: nn.Module
    inputs: Inputs
    reference: Reference
    metadata: dict[str, str]
    tokenizer: str | None = None
    """The text of a tokenizer.json."""
    assets: Mapping[str, bytes] = field(default_factory=dict)
    name: str = _native.MAIN_ENTRY
    """Of the first entry."""
    more_entries: Mapping[str, Entry] = field(default_factory=dict)

    @property
    def whole(self) -> nn.Module:
        """A module that holds every entry's weights."""
        others = [entry.module for entry in self.more_entries.values()]
        return nn.ModuleList([self.module, *others]) if others else self.module

    def trace(self) -> dict[str, Source]:
        entries = {self.name: Entry(self.module, self.inputs), **self.more_entries}
        return {name: entry.trace() for name, entry in entries.items()}
