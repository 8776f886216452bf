"""What `explain` returns."""

import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from fusewright import _native
from fusewright._fallback import Fallback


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


@dataclass
class Report:
    """Covers every graph of the call: there are several if it has graph breaks."""

    kernels: list[Kernel] = field(default_factory=list)
    ops_before: list[str] = field(default_factory=list)
    """The primitives, as imported."""
    ops_after: list[str] = field(default_factory=list)
    """The primitives, after the passes."""
    rewrites: dict[str, int] = field(default_factory=dict)
    """How many changes each pass made."""
    fallbacks: list[str] = field(default_factory=list)
    """The ops that run in PyTorch."""
    graphs: list[str] = field(default_factory=list, repr=False)
    """The graph IR, after the passes."""
    seconds: dict[str, float] = field(default_factory=dict, repr=False)
    """The time that each stage of the compiler took."""
    _reasons: list[str] = field(default_factory=list, repr=False)

    def _add(self, report: _native.Report, fallbacks: Sequence[Fallback]) -> None:
        for kernel in report.kernels:
            lines = dict.fromkeys(str(source) for source in kernel.source if source.file)
            self.kernels.append(Kernel(kernel.kind, kernel.ops, "\n".join(lines), kernel.code))
        self.ops_before += report.ops_before
        self.ops_after += report.ops_after
        self.graphs.append(report.graph)
        for name, count in report.rewrites.items():
            self.rewrites[name] = self.rewrites.get(name, 0) + count
        for stage, seconds in report.seconds:
            self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds
        self.fallbacks += [fallback.source.op for fallback in fallbacks]
        self._reasons += map(str, fallbacks)

    def __str__(self) -> str:
        summary = [
            f"graphs:    {len(self.graphs)}",
            f"ops:       {len(self.ops_before)} imported, {len(self.ops_after)} after the passes",
            f"rewrites:  {_tally(self.rewrites) or 'none'}",
            f"kernels:   {_tally(Counter(kernel.kind for kernel in self.kernels)) or 'none'}",
            f"fallbacks: {_tally(Counter(self.fallbacks)) or 'none'}",
        ]
        kernels = [
            _paragraph(f"kernel {number}, {kernel.kind}: {_tally(Counter(kernel.ops))}", kernel)
            for number, kernel in enumerate(self.kernels)
        ]
        reasons = [f"in PyTorch, {text}" for text in dict.fromkeys(self._reasons)]
        return "\n\n".join(["\n".join(summary), *kernels, *reasons])


def _paragraph(title: str, kernel: Kernel) -> str:
    return f"{title}\n{textwrap.indent(kernel.source, '  at ')}".rstrip()


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(name if count == 1 else f"{name} x{count}" for name, count in counts.items())
