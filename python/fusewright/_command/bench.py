"""Time a .fw file, on arrays from files or on generated ones."""

import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable

import numpy as np

import fusewright
from fusewright._base.errors import InvalidInputError
from fusewright._base.progress import step
from fusewright._command import flags
from fusewright._command.ports import read_inputs
from fusewright._command.report import Report, table, type_text
from fusewright._command.samples import choose_sizes, make_inputs
from fusewright._loaded.describe import describe

_SECONDS = 2
_FEWEST_CALLS = 5
_PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}


def declare(parser: ArgumentParser) -> None:
    flags.declare_call(parser)
    parser.add_argument("--entry", metavar="NAME", help="by default the file's first")
    parser.add_argument(
        "--dim",
        type=_dimension,
        action="append",
        default=[],
        metavar="NAME=SIZE",
        help="a size of the made-up inputs; by default 1, or the least allowed",
    )
    parser.add_argument(
        "--calls",
        type=flags.at_least(1),
        metavar="N",
        help=f"how many to time; by default those that fit in {_SECONDS} seconds",
    )


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    if not size.isdecimal():
        raise ArgumentTypeError(f"got {text!r}, expected a name and a size, such as batch=8")
    return name, int(size)


def execute(settings: Namespace) -> Report:
    if settings.inputs and settings.dim:
        raise InvalidInputError("--dim is for made-up inputs, but files were given")
    start = time.perf_counter()
    program = fusewright.load(
        settings.program, threads=settings.threads, check_weights=settings.check_weights
    )
    load = time.perf_counter() - start
    name = settings.entry or next(iter(program.entries))
    if (entry := program.entries.get(name)) is None:
        known = ", ".join(program.entries)
        raise InvalidInputError(f"there is no entry {name!r}; the entries are {known}")

    if settings.inputs:
        inputs = read_inputs(settings.inputs, entry.inputs)
    else:
        described = describe(settings.program, check_weights=False)["entries"][name]
        sizes = choose_sizes(described["dimensions"], entry.inputs, dict(settings.dim))
        inputs = make_inputs(entry.inputs, sizes)

    def time_call() -> float:
        program.reset()  # or a KV cache would fill up
        start = time.perf_counter()
        entry._run_flat(inputs)
        return time.perf_counter() - start

    with step("timing"):
        first, later = time_call(), _repeat(time_call, settings.calls)
    seconds = {"load": load, "first_call": first}
    seconds |= {name: float(np.percentile(later, rank)) for name, rank in _PERCENTILES.items()}

    named = {port.name: x for port, x in zip(entry.inputs, inputs, strict=True)}
    data = {
        "target": program.target,
        "inputs": [{"name": n, "dtype": x.dtype.name, "shape": x.shape} for n, x in named.items()],
        "calls": len(later),
        **{f"{name}_ms": 1e3 * value for name, value in seconds.items()},
    }
    rows = [
        *((name, type_text(x.dtype, x.shape)) for name, x in named.items()),
        ("target", program.target),
        ("calls", str(len(later))),
        *((name.replace("_", " "), f"{1e3 * value:.3f} ms") for name, value in seconds.items()),
    ]
    return Report(data, table(rows))


def _repeat(time_call: Callable[[], float], count: int | None) -> list[float]:
    if count:
        return [time_call() for _ in range(count)]
    times: list[float] = []
    deadline = time.perf_counter() + _SECONDS
    while len(times) < _FEWEST_CALLS or time.perf_counter() < deadline:
        times.append(time_call())
    return times
