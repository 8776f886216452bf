"""The entries of a report."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Kernel:
    kind: str
    """One of "map", "rows", "matmul", "attention", "scatter", "repeat" and "sort"."""
    ops: list[str]
    """The primitives that it computes."""
    source: str
    """The user's lines that they come from."""
    code: str = field(repr=False)
    """Its loops, as kernel IR."""
    arithmetic: tuple[str, ...] = ()
    """What a contraction multiplies, such as "f32" or "i16 pairs": several if sizes choose."""
    operations: int | None = None
    """Its operation count at the example's sizes, unless that depends on data."""
    seconds: float | None = None
    """With `profile=True`, how long any thread was at work on it."""
    share_of_peak: float | None = None
    """With `profile=True`, its operations per second over the peak float32 FMA rate."""


@dataclass(frozen=True)
class Change:
    """One rewrite."""

    name: str
    """The name of the pass or the rule."""
    op: str
    type: str
    """The type of the value that was replaced."""
    source: str


@dataclass(frozen=True)
class Boundary:
    """Why two kernels that pass a value were not fused."""

    producer: int
    consumer: int
    """`producer` and `consumer` are indices into the report's kernels."""
    type: str
    reason: str


class Span(NamedTuple):
    """A stretch of one thread's work on one kernel, in seconds."""

    kernel: int
    thread: int
    start: float
    end: float
