"""Engines side by side.

Machines are noisy, so the engines take turns in short rounds, a ratio is formed within each round,
and the median over the rounds is reported.
"""

import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from statistics import median

from bench.engines import Engine, answers_of, check_answer
from bench.timing import Timing
from bench.workloads import Workload

TURN_SECONDS = 0.15
PAUSE_SECONDS = 0.05  # for the last engine's threads to stop spinning

Turn = Callable[[float], Timing]
Round = dict[str, Timing]


def race(
    workloads: Sequence[Workload],
    settings: Namespace,
    names: Sequence[str],
    others: dict[str, Turn],
    most_error: float | None = None,
) -> Iterator[tuple[Workload, list[Round]]]:
    """Checks each engine's answer against eager's, and times them with the `others`."""
    with ExitStack() as stack:
        started = dict.fromkeys(["eager", *names])
        engines = [stack.enter_context(Engine(name, settings.threads)) for name in started]
        turns = {engine.name: engine.time for engine in engines if engine.name in names} | others
        for workload in workloads:
            answers = answers_of(engines, workload)
            for name, answer in answers.items():
                check_answer(name, answer, answers["eager"], most_error)
            yield workload, take_turns(turns, settings.rounds)


def take_turns(turns: dict[str, Turn], rounds: int) -> list[Round]:
    return [_round(turns, number) for number in range(rounds)]


def seconds_of(rounds: Sequence[Round], engine: str) -> float:
    return median(r[engine].median for r in rounds)


def lead_of(rounds: Sequence[Round], engine: str, rivals: Iterable[str]) -> float:
    """How many times as fast as the fastest of the rivals."""
    fastest = min(rivals, key=lambda rival: seconds_of(rounds, rival))
    return median(r[fastest].median / r[engine].median for r in rounds)


def share_of(rounds: Sequence[Round], engine: str, units: int, limit: str = "limit") -> float:
    """Of a limit whose timings are for one unit."""
    return median(units * r[limit].median / r[engine].median for r in rounds)


def limit_of(rounds: Sequence[Round], limit: str = "limit") -> str:
    """In billions of units a second."""
    return f"{1e-9 / seconds_of(rounds, limit):.0f}"


def _round(turns: dict[str, Turn], number: int) -> Round:
    names = list(turns)
    first = number % len(names)
    results = {}
    for name in names[first:] + names[:first]:
        time.sleep(PAUSE_SECONDS)
        results[name] = turns[name](TURN_SECONDS)
    return results
