"""What a process measures of itself: one engine's turn, and its memory."""

import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple


class Timing(NamedTuple):
    """Seconds for a call, over one turn."""

    median: float
    least: float


def time_calls(call: Callable[[], Any], duration: float) -> Timing:
    call()  # wakes the threads and fills the caches
    times: list[float] = []
    deadline = time.perf_counter() + duration
    while (start := time.perf_counter()) < deadline or len(times) < 3:
        call()
        times.append(time.perf_counter() - start)
    return Timing(statistics.median(times), min(times))


def seconds_without_a_core() -> float:
    """How long this process's threads have waited to run, as they do on a busy machine."""
    total = 0
    for path in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            total += int(path.read_text().split()[1])
    return total * 1e-9


def peak_bytes() -> int:
    # `ru_maxrss` would start from the parent's.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024
