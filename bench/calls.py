"""What one call costs when its kernel has next to nothing to do."""

import timeit
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch

import fusewright as fw
from bench.engines import check_answer
from bench.table import print_header, print_row, verdict

CALLS_IN_A_TURN = 2000

ROWS = fw.Dim("rows")
T = fw.DTypeVar("T", torch.float16, torch.float32)
Matrix, Vector = fw.Tensor([ROWS, 4], T), fw.Tensor([4], T)


@dataclass(frozen=True)
class SmallCall:
    name: str
    goal_us: float = 5


SMALL_CALLS = [SmallCall("call-typed")]


def layer(x: Matrix, w: Matrix, b: Vector) -> torch.Tensor:
    return (x * w).relu() + b


def small_calls(calls: Sequence[SmallCall], settings: Namespace) -> None:
    """The time includes the kernel's, and that of allocating the result."""
    arguments = torch.randn(2, 4), torch.randn(2, 4), torch.randn(4)
    engines = {
        "eager": layer,
        "torch.compile": torch.compile(layer, backend="fusewright"),
        "fw.compile": fw.compile(lambda x, w, b: layer(x, w, b)),
        "typed": fw.compile(layer),
    }
    for name, engine in engines.items():
        check_answer(name, engine(*arguments).numpy(), layer(*arguments).numpy())
    timers = [timeit.Timer(partial(engine, *arguments)) for engine in engines.values()]
    rounds = [[timer.timeit(CALLS_IN_A_TURN) for timer in timers] for _ in range(settings.rounds)]
    times = [median(turns) / CALLS_IN_A_TURN * 1e6 for turns in zip(*rounds, strict=True)]

    print_header("microseconds for a call", *engines, "goal")
    for call in calls:
        goal = verdict(str(call.goal_us), max(times[-2:]) < call.goal_us)
        print_row(call.name, *(f"{time:.2f}" for time in times), goal)
