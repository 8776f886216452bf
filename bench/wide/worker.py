"""The process that measures the rows. If one of them kills it, the next row gets another."""

import multiprocessing
import os
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

from bench.wide import rows
from bench.wide.measure import described, measure
from bench.wide.result import Result

# ATen and Inductor read the first, oneDNN the second, and MKL the third.
HELD_TO_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Worker:
    def __init__(self, settings: Namespace) -> None:
        if settings.target == "avx2":
            os.environ |= HELD_TO_AVX2
        self._settings = settings
        self._process = self._start()

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *error: object) -> None:
        self._process.shutdown()

    def measure(self, name: str, family: str, borrowed: dict[str, float]) -> Result:
        try:
            return self._process.submit(_measure, name, borrowed, self._settings).result()
        except Exception as error:
            if isinstance(error, BrokenProcessPool):
                self._process = self._start()
            return Result(name, family, failures={"the row": described(error)})

    def _start(self) -> ProcessPoolExecutor:
        spawn = multiprocessing.get_context("spawn")
        return ProcessPoolExecutor(1, spawn, torch.set_num_threads, (self._settings.threads,))


def _measure(name: str, borrowed: dict[str, float], settings: Namespace) -> Result:
    return measure(rows.by_name()[name], borrowed, settings)
