"""What a report holds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from fusewright import _native
from fusewright._base.fallback import Fallback
from fusewright._report.parts import Boundary, Change, Kernel, Span


@dataclass(repr=False)
class Findings:
    """The data of a report, for all graphs of the call: graph breaks make several."""

    kernels: list[Kernel] = field(default_factory=list)
    boundaries: list[Boundary] = field(default_factory=list)
    ops_before: list[str] = field(default_factory=list)
    """The primitives, as imported."""
    ops_after: list[str] = field(default_factory=list)
    """The primitives, after the passes."""
    graphs_before: list[str] = field(default_factory=list)
    graphs: list[str] = field(default_factory=list)
    """The graph IR, after the passes."""
    changes: list[Change] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    """The ops that run in PyTorch."""
    remarks: list[str] = field(default_factory=list)
    """Why a pass did not act, such as why padding was kept."""
    peak_memory: int = 0
    """The peak bytes of temporaries and outputs in any one graph."""
    seconds: dict[str, float] = field(default_factory=dict)
    """The time that each stage of the compiler took."""
    _reasons: list[str] = field(default_factory=list)
    _spans: list[Span] = field(default_factory=list)
    _peak_rate: float | None = None

    @property
    def rewrites(self) -> dict[str, int]:
        """How many changes each pass or rule made, without those that made none."""
        return dict(sorted(Counter(change.name for change in self.changes).items()))

    def _add(self, report: _native.Report, fallbacks: Sequence[Fallback]) -> int:
        """Add one graph's findings, and return the index of its first kernel."""
        first = len(self.kernels)
        for kernel in report.kernels:
            lines = "\n".join(dict.fromkeys(filter(None, map(_line, kernel.source))))
            arithmetic = tuple(kernel.arithmetic)
            self.kernels.append(
                Kernel(kernel.kind, kernel.ops, lines, kernel.code, arithmetic, kernel.operations)
            )
        self.boundaries += [
            Boundary(first + b.producer, first + b.consumer, b.type, b.reason)
            for b in report.boundaries
        ]
        self.changes += [Change(r.name, r.op, r.type, _line(r.source)) for r in report.log]
        self.remarks += report.remarks
        self.ops_before += report.ops_before
        self.ops_after += report.ops_after
        self.graphs_before.append(report.graph_before)
        self.graphs.append(report.graph_after)
        self.peak_memory = max(self.peak_memory, report.peak_bytes)
        for stage, seconds in report.seconds:
            self._add_time(stage, seconds)
        self.fallbacks += [fallback.source.op for fallback in fallbacks]
        self._reasons += map(str, fallbacks)
        return first

    def _add_time(self, stage: str, seconds: float) -> None:
        self.seconds[stage] = self.seconds.get(stage, 0.0) + seconds

    def _add_profile(self, first: int, spans: Sequence[Span], peak_rate: float) -> None:
        """Add one graph's profile, whose spans are sorted from 0 and use its own kernel indices."""
        offset = max((span.end for span in self._spans), default=0.0)
        seconds: dict[int, float] = {}
        reached: dict[int, float] = {}
        for kernel, thread, start, end in spans:
            self._spans.append(Span(first + kernel, thread, offset + start, offset + end))
            covered = reached.get(kernel, 0.0)
            seconds[kernel] = seconds.get(kernel, 0.0) + max(end - max(start, covered), 0.0)
            reached[kernel] = max(covered, end)
        for number, time in seconds.items():
            old = self.kernels[first + number]
            share = old.operations / time / peak_rate if old.operations and time else None
            self.kernels[first + number] = replace(old, seconds=time, share_of_peak=share)


def _line(source: _native.SourceLine) -> str:
    return str(source) if source.file else ""
