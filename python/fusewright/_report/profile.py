"""Timing a compiled graph's kernels, and measuring the machine's peak FLOP/s."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from fusewright import _native
from fusewright._engine.constants import Preparer
from fusewright._engine.executable import load
from fusewright._fx.importer import ImportedGraph
from fusewright._fx.nodes import mutates_input
from fusewright._report.parts import Span
from fusewright._torch.private import clone_preserve_strides

_RUNS = 9
_GAP = 1e-6  # a longer gap between two tasks counts as idle time


def peak_rate(target: str) -> float:
    """Float32 operations per second on all threads, in the best of a few runs."""
    compilation = _native.compile_peak(target)
    executable = load(compilation)
    runs = [_tidy(executable.trace([], [], [])) for _ in range(_RUNS)]
    return (compilation.report.kernels[0].operations or 0) / min(map(_duration, runs))


def profile(
    module: GraphModule,
    imported: ImportedGraph,
    compilation: _native.Compilation,
    arguments: Sequence[Any],
) -> list[Span]:
    """The median of a few runs, which change neither the inputs nor the random state."""
    executable = load(compilation)
    inputs = module.graph.find_nodes(op="placeholder")
    written = {node.args[0] for node in module.graph.nodes if mutates_input(node)}

    prepare = compilation.preparation and Preparer(compilation.preparation)
    constants = prepare([arguments[i] for i in imported.inputs.positions]) if prepare else []

    def run() -> list[Span]:
        pairs = zip(inputs, arguments, strict=True)
        copies = [clone_preserve_strides(x) if n in written else x for n, x in pairs]
        with torch.random.fork_rng(devices=[]):
            tensors, sizes = imported.inputs(copies)
            given = prepare.program_inputs(tensors, constants) if prepare else tensors
            return _tidy(executable.trace(given, sizes, imported.callees))

    return sorted((run() for _ in range(_RUNS)), key=_duration)[_RUNS // 2]


def _duration(spans: Sequence[Span]) -> float:
    return max((span.end for span in spans), default=0.0)


def _tidy(raw: Sequence[tuple[int, int, float, float]]) -> list[Span]:
    """Join a thread's consecutive tasks of one kernel, and sort by a clock that starts at 0."""
    origin = min((start for _, _, start, _ in raw), default=0.0)
    spans: list[Span] = []
    for kernel, thread, start, end in raw:
        if spans and spans[-1][:2] == (kernel, thread) and start - origin - spans[-1].end < _GAP:
            spans[-1] = spans[-1]._replace(end=end - origin)
        else:
            spans.append(Span(kernel, thread, start - origin, end - origin))
    return sorted(spans, key=lambda span: span.start)
