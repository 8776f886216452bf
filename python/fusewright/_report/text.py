"""A report as text. The page shares its wording."""

import re
import textwrap
from collections import Counter
from collections.abc import Mapping

from fusewright._report.findings import Findings
from fusewright._report.parts import Change, Kernel

# Clean-up rewrites, which are counted but not listed.
_ROUTINE = {"drop_unused", "fold_constants", "merge_duplicates"}
_LONGEST_GRAPH = 60  # lines


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(name if n == 1 else f"{name} x{n}" for name, n in counts.items()) or "none"


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def timing(kernel: Kernel) -> str:
    if kernel.seconds is None:
        return ""
    share = "" if kernel.share_of_peak is None else f", {kernel.share_of_peak:.0%} of the peak"
    return duration(kernel.seconds) + share


def summary(report: Findings) -> dict[str, str]:
    lines = {
        "graphs": str(len(report.graphs)),
        "ops": f"{len(report.ops_before)} imported, {len(report.ops_after)} after the passes",
        "rewrites": tally(report.rewrites),
        "kernels": tally(Counter(kernel.kind for kernel in report.kernels)),
        "fallbacks": tally(Counter(report.fallbacks)),
        "peak memory": f"{report.peak_memory:,} bytes",
        "compile time": ", ".join(f"{stage} {duration(s)}" for stage, s in report.seconds.items()),
    }
    if report._peak_rate is not None:
        total = max((span.end for span in report._spans), default=0.0)
        lines["run time"] = f"{duration(total)}; the peak is {report._peak_rate / 1e9:.0f} GFLOP/s"
    return lines


def heading(kernel: Kernel) -> str:
    """Its kind, and a contraction's arithmetic."""
    return (
        f"{kernel.kind} in {' or '.join(kernel.arithmetic)}" if kernel.arithmetic else kernel.kind
    )


def describe_change(change: Change, count: int) -> str:
    place = f", at {change.source}" if change.source else ""
    return f"{change.op} {change.type}{'' if count == 1 else f' x{count}'}{place}"


def render_text(report: Findings) -> str:
    parts = ["\n".join(f"{name + ':':<14}{value}" for name, value in summary(report).items())]
    for before, after in zip(report.graphs_before, report.graphs, strict=True):
        parts += [
            _graph("before the passes", before, "graphs_before"),
            _graph("after the passes", after, "graphs"),
        ]
    changes = Counter(change for change in report.changes if change.name not in _ROUTINE)
    parts.append("\n".join(f"{c.name}: {describe_change(c, n)}" for c, n in changes.items()))
    return "\n\n".join(filter(None, [*parts, render_kernels(report)]))


def render_kernels(report: Findings) -> str:
    parts = [_kernel(report, number) for number in range(len(report.kernels))]
    parts += dict.fromkeys(report.remarks)
    parts += [f"in PyTorch, {text}" for text in dict.fromkeys(report._reasons)]
    return "\n\n".join(parts)


def _graph(title: str, text: str, field: str) -> str:
    lines = [line for line in text.splitlines() if not line.startswith("@")]
    if len(lines) > _LONGEST_GRAPH:
        return f"{title}: {len(lines)} lines, in report.{field}"
    return f"{title}:\n" + textwrap.indent(re.sub(r" @\d+", "", "\n".join(lines)), "  ")


def _kernel(report: Findings, number: int) -> str:
    kernel = report.kernels[number]
    lines = [
        timing(kernel),
        *(f"at {line}" for line in kernel.source.splitlines()),
        *(
            f"not fused with kernel {b.producer}, which passes it {b.type}: {b.reason}"
            for b in report.boundaries
            if b.consumer == number
        ),
    ]
    title = f"kernel {number}, {heading(kernel)}: {tally(Counter(kernel.ops))}"
    return "\n  ".join([title, *filter(None, lines)])
