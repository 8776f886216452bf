"""The machine's float32 FMA peak, measured now."""

import ctypes
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.engines import median_seconds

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

    def flop_per_second(self, duration: float) -> float:
        """Each thread times itself, so that starting and joining them does not lower the peak."""

        def one_thread(_: int) -> float:
            seconds = median_seconds(lambda: self._code.run(STEPS, 0.5, 1.0), duration)
            return STEPS * self._code.flop_per_step() / seconds

        with ThreadPoolExecutor(self._threads) as pool:
            return sum(pool.map(one_thread, range(self._threads)))
