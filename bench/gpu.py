"""The CUDA back end beside eager, which calls cuBLAS, and Inductor. All run in one process."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from bench.engines import HALF_ERRORS, check_answer
from bench.race import lead_of, seconds_of, take_turns
from bench.suite import BERT
from bench.table import print_header, print_row, verdict
from bench.timing import Timing, time_calls
from bench.workloads import Program

CALLS_PER_WAIT = 20
REPLAYED = "reduce-overhead"
ENGINES: dict[str, Callable[[Any], Any]] = {
    "eager": lambda fn: fn,
    "inductor": torch.compile,
    REPLAYED: partial(torch.compile, mode=REPLAYED),
    "fusewright": partial(
        torch.compile, backend="fusewright", options={"target": "cuda", "fallback": False}
    ),
}


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable[[], Program]
    goal: float
    rivals: tuple[str, ...] = ("eager", "inductor", REPLAYED)


def _layer(m: int, k: int, n: int) -> Program:
    args = torch.randn(m, k), torch.randn(k, n) / k**0.5, torch.randn(n)
    return lambda x, w, b: (x @ w).relu() + b, args


ROWS = [
    *(Row(f"layer-4096x{k}x4096", partial(_layer, 4096, k, 4096), 1.2) for k in (64, 256, 512)),
    Row("layer-4096x4096x4096", partial(_layer, 4096, 4096, 4096), 1),
    Row("bert-1x128", BERT.build, 1.2, (REPLAYED,)),
]


def _placed(x: Any, dtype: torch.dtype) -> Any:
    """A module, a tensor or a plain function, on the GPU and with its floats in that dtype."""
    if isinstance(x, torch.Tensor) and not x.is_floating_point():
        return x.cuda()
    return x.cuda().to(dtype) if hasattr(x, "cuda") else x


def _turn(call: Callable[[], Any], duration: float) -> Timing:
    """Calls queue up as they would in a loop, and the clock stops when the GPU has caught up."""

    def batch() -> None:
        for _ in range(CALLS_PER_WAIT):
            call()
        torch.cuda.synchronize()

    return Timing(*(seconds / CALLS_PER_WAIT for seconds in time_calls(batch, duration)))


def measure(row: Row, rounds: int) -> None:
    """Answers are checked against eager's in float32, on the same rounded values."""
    torch.compiler.reset()
    torch.manual_seed(0)
    fn, args = row.build()
    fn, *args = (_placed(_placed(x, torch.half), torch.float) for x in (fn, *args))
    expected = fn(*args).cpu().numpy()
    fn, *args = (_placed(x, torch.half) for x in (fn, *args))
    turns = {}
    for name, compile_ in ENGINES.items():
        call = partial(compile_(fn), *args)
        for _ in range(3):  # the later calls are replayed
            check_answer(name, call().float().cpu().numpy(), expected, HALF_ERRORS["float16"])
        turns[name] = partial(_turn, call)
    timings = take_turns(turns, rounds)
    lead = lead_of(timings, "fusewright", row.rivals)
    times = (f"{seconds_of(timings, name) * 1e6:.1f}" for name in ENGINES)
    print_row(row.name, *times, f"{lead:.2f}x", verdict(f"{row.goal}x", lead >= row.goal))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu")
    parser.add_argument("--only", metavar="NAME", default="", help="the rows whose names start so")
    parser.add_argument("--rounds", type=int, default=15, help="turns that each engine takes")
    settings = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    rows = [row for row in ROWS if row.name.startswith(settings.only)]
    if not rows:
        parser.error(f"no row starts with {settings.only!r}")

    torch.set_grad_enabled(False)
    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}\n")
    print_header("float16, microseconds", *ENGINES, "lead", "goal")
    for row in rows:
        measure(row, settings.rounds)


if __name__ == "__main__":
    main()
