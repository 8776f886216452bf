"""The machine's limits, measured now: the peaks of its multiply-adds, and the memory bandwidth."""

import ctypes
import functools
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from bench.timing import Timing, time_calls

BYTES_BEYOND_CACHES = 2**29
STEPS = 2_000_000  # a few milliseconds, like the calls that it is compared with


@functools.cache
def _code() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
        subprocess.run(["cc", *flags, Path(__file__).with_suffix(".c"), "-o", library], check=True)
        code = ctypes.CDLL(str(library))
    code.run.argtypes = ctypes.c_int64, ctypes.c_float, ctypes.c_float
    code.flop_per_step.restype = ctypes.c_int64
    code.read_all.argtypes = ctypes.c_void_p, ctypes.c_int64
    return code


def _together(calls: list[Callable[[], object]], units: int, duration: float) -> Timing:
    """For one unit. Each thread times itself, so starting and joining them costs nothing."""
    with ThreadPoolExecutor(len(calls)) as pool:
        timings = list(pool.map(lambda call: time_calls(call, duration), calls))
    return Timing(*(1 / sum(units / s for s in each) for each in zip(*timings, strict=True)))


def flop_timer(threads: int) -> Callable[[float], Timing]:
    call = functools.partial(_code().run, STEPS, 0.5, 1.0)
    return functools.partial(_together, [call] * threads, STEPS * _code().flop_per_step())


def dot_timer(threads: int, loop: str) -> Callable[[float], Timing] | None:
    """For one of peak.c's loops of narrow products, if this CPU has its instruction."""
    if (run := getattr(_code(), loop, None)) is None:
        return None
    call = functools.partial(run, ctypes.c_int64(STEPS))
    return functools.partial(_together, [call] * threads, STEPS * _code().flop_per_step() * call())


def byte_timer(threads: int, total_bytes: int) -> Callable[[float], Timing]:
    parts = torch.ones(threads, total_bytes // threads, dtype=torch.uint8)
    calls = [lambda part=part: _code().read_all(part.data_ptr(), len(part)) for part in parts]
    return functools.partial(_together, calls, parts.shape[1])
