"""What a Program is made from, be it an export or a typed function."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from fusewright._fx.emitter import FxEmitter
from fusewright._program.arguments import Arguments
from fusewright._program.functional import Functional


class PythonGuards(Protocol):
    """Guards on the inputs' sizes that have no formula in the compiler, such as those on floats."""

    @property
    def guards(self) -> Iterable[object]: ...

    def check(self, inputs: Sequence[Any]) -> None: ...


@dataclass(frozen=True)
class Source:
    functional: Functional
    arguments: Arguments
    out_spec: Any
    """The pytree that the graph's outputs fill."""
    declare_dimensions: Callable[[FxEmitter], PythonGuards | None]
    """Gives the inputs' sizes their symbols, ahead of each import of the graph."""
    for_small_sizes: Callable[[Sequence[Any], Sequence[Mapping[int, int]]], Source] | None = None
    """If tracing took sizes for 2 or more: traces again for these leaves and dynamic sizes."""
