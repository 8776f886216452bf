"""The machine's float32 FMA peak, measured now."""

import ctypes
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.engines import Timing, time_calls

STEPS = 2_000_000  # a few milliseconds, like the calls that it is compared with


class Peak:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        with tempfile.TemporaryDirectory() as folder:
            library = Path(folder, "peak.so")
            flags = "-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"
            source = Path(__file__).with_suffix(".c")
            subprocess.run(["cc", *flags, source, "-o", library], check=True)
            self._code = ctypes.CDLL(str(library))
        self._code.run.argtypes = ctypes.c_int64, ctypes.c_float, ctypes.c_float
        self._code.flop_per_step.restype = ctypes.c_int64

    def time(self, duration: float) -> Timing:
        """For one FLOP. Each thread times itself, so starting and joining them costs nothing."""
        flop = STEPS * self._code.flop_per_step()

        def one_thread(_: int) -> Timing:
            return time_calls(lambda: self._code.run(STEPS, 0.5, 1.0), duration)

        with ThreadPoolExecutor(self._threads) as pool:
            timings = list(pool.map(one_thread, range(self._threads)))
        return Timing(*(1 / sum(flop / s for s in each) for each in zip(*timings, strict=True)))
