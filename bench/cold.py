"""The first call in a fresh process, against `aot_eager`, which only traces."""

import os
import tempfile
from argparse import Namespace
from collections.abc import Sequence
from statistics import median
from unittest.mock import patch

import numpy as np

from bench.engines import Engine, check_answer
from bench.table import print_header, print_row, verdict
from bench.workloads import Encoder


def first_calls(workloads: Sequence[Encoder], settings: Namespace) -> None:
    print_header(
        "seconds for a first call", "aot_eager", "inductor", "fusewright", "added", "range", "goal"
    )
    for workload in workloads:
        _compare(workload, settings)


def _compare(workload: Encoder, settings: Namespace) -> None:
    expected, _ = _first_call("eager", workload, settings.threads)

    def seconds(engine: str) -> float:
        answer, elapsed = _first_call(engine, workload, settings.threads)
        check_answer(engine, answer, expected)
        return elapsed

    # Tracing time is noisy, so the two alternate. Inductor is too far off to need that.
    pairs = [(seconds("aot_eager"), seconds("fusewright")) for _ in range(settings.cold_runs)]
    added = [ours - tracing for tracing, ours in pairs]
    print_row(
        workload.name,
        f"{median(tracing for tracing, _ in pairs):.2f}",
        f"{seconds('inductor'):.2f}",
        f"{median(ours for _, ours in pairs):.2f}",
        f"{median(added):+.2f}",
        f"{min(added):+.1f} to {max(added):+.1f}",
        verdict(f"+{workload.goal}", median(added) <= workload.goal),
    )


def _first_call(name: str, workload: Encoder, threads: int) -> tuple[np.ndarray, float]:
    with (
        tempfile.TemporaryDirectory() as empty_cache,
        patch.dict(
            os.environ, TORCHINDUCTOR_CACHE_DIR=empty_cache, FUSEWRIGHT_CACHE_DIR=empty_cache
        ),
        Engine(name, threads) as engine,
    ):
        return engine.load(workload)
