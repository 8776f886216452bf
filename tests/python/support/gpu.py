"""A GPU for the tests: the real one if there is one, and else tests/cpp/emulator.

The emulation runs the same generated source, through the same runtime, on tensors of the CPU.
"""

import contextlib
import ctypes
import re
from pathlib import Path
from unittest.mock import patch

import torch

from fusewright._torch import cuda

ARCHITECTURES = ["cuda:sm_80", "cuda:sm_90"]
EMULATOR = Path(__file__).parents[3] / "build/dev/tests/cpp/emulator/libcuda.so.1"
IS_REAL = torch.cuda.is_available()

_NVRTC = cuda.nvrtc


@contextlib.contextmanager
def gpu():
    """New tensors are on it."""
    if IS_REAL:
        with torch.device("cuda"), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
        return
    ctypes.CDLL(str(EMULATOR))
    with patch.multiple(
        cuda, capability=lambda _: 80, current_stream=lambda _: 0, nvrtc=lambda: str(EMULATOR)
    ):
        yield


def with_real_nvrtc():
    return patch.object(cuda, "nvrtc", _NVRTC)


def assert_no_spills(kernels):
    for kernel in kernels:
        notes = re.findall(r"^// cuda:sm_\d+: (.*)", kernel.code, re.M)
        assert notes
        for note in notes:
            assert re.fullmatch(r"\d+ registers, 0 bytes spilled", note), (kernel.ops, note)
