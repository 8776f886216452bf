"""Latency once compiled.

Machines are noisy, so the engines take turns in short rounds, a ratio is formed within each round,
and the median over the rounds is reported.
"""

import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from statistics import median

from bench.engines import Engine, check_answer
from bench.peak import Peak
from bench.table import print_row, verdict
from bench.workloads import Encoder, Matmul, Workload

ENGINES = "eager", "inductor", "fusewright"
TURN_SECONDS = 0.15
PAUSE_SECONDS = 0.05  # for the last engine's threads to stop spinning

Turn = Callable[[float], float]
Round = dict[str, float]


def models(workloads: Sequence[Encoder], settings: Namespace) -> None:
    print_row("milliseconds for a call", *ENGINES, "speed-up", "range", "goal")
    for workload, rounds in _race(workloads, settings, {}):
        ratios = [min(r["eager"], r["inductor"]) / r["fusewright"] for r in rounds]
        goal = workload.goal
        print_row(
            workload.name,
            *(f"{median(r[engine] for r in rounds) * 1e3:.2f}" for engine in ENGINES),
            f"{median(ratios):.2f}x",
            f"{min(ratios):.2f}-{max(ratios):.2f}",
            verdict(f"{goal}x", median(ratios) >= goal) if goal else "",
        )


def matmuls(workloads: Sequence[Matmul], settings: Namespace) -> None:
    print_row("share of the FMA peak", *ENGINES, "peak GFLOP/s", "range", "goal")
    peak = {"peak": Peak(settings.threads).flop_per_second}
    for workload, rounds in _race(workloads, settings, peak):
        shares = {e: [workload.flop / r[e] / r["peak"] for r in rounds] for e in ENGINES}
        ours = shares["fusewright"]
        print_row(
            workload.name,
            *(f"{median(shares[engine]):.1%}" for engine in ENGINES),
            f"{median(r['peak'] for r in rounds) / 1e9:.0f}",
            f"{min(ours):.0%}-{max(ours):.0%}",
            verdict(f"{workload.goal:.0%}", median(ours) >= workload.goal),
        )


def _race(
    workloads: Sequence[Workload], settings: Namespace, others: dict[str, Turn]
) -> Iterator[tuple[Workload, list[Round]]]:
    with ExitStack() as stack:
        engines = [stack.enter_context(Engine(name, settings.threads)) for name in ENGINES]
        turns = {engine.name: engine.time for engine in engines} | others
        for workload in workloads:
            answers = {engine.name: engine.load(workload)[0] for engine in engines}
            for name, answer in answers.items():
                check_answer(name, answer, answers["eager"])
            yield workload, [_round(turns, number) for number in range(settings.rounds)]


def _round(turns: dict[str, Turn], number: int) -> Round:
    names = list(turns)
    first = number % len(names)
    results = {}
    for name in names[first:] + names[:first]:
        time.sleep(PAUSE_SECONDS)
        results[name] = turns[name](TURN_SECONDS)
    return results
