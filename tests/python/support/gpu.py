"""A GPU for the tests: the real one if there is one, and else tests/cpp/emulator.

The emulation runs the same generated source, through the same runtime, on tensors of the CPU.
"""

import contextlib
import ctypes
import re
from pathlib import Path
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental import proxy_tensor

from fusewright._torch import cuda

ARCHITECTURES = ["cuda:sm_80", "cuda:sm_90a"]
EMULATOR = Path(__file__).parents[3] / "build/dev/tests/cpp/emulator/libcuda.so.1"
IS_REAL = torch.cuda.is_available()

_NVRTC, _OWN_TARGET = cuda.nvrtc, cuda.own_target
_CPU, _CUDA = 0, 1  # c10::DeviceType


@contextlib.contextmanager
def gpu():
    """New tensors are on it. On Hopper, "cuda" means sm_90a."""
    with _device(), patch.object(cuda, "own_target", _fullest_target):
        yield


def _fullest_target(device):
    return _OWN_TARGET(device).replace("sm_90", "sm_90a")


@contextlib.contextmanager
def _device():
    if IS_REAL:
        with torch.device("cuda"), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            yield
        return
    ctypes.CDLL(str(EMULATOR))
    with patch.multiple(cuda, capability=lambda _: 90, nvrtc=lambda: str(EMULATOR)):
        yield


@contextlib.contextmanager
def fake_cuda_tensors():
    """Indexing needs a device guard, which a CPU build lacks for CUDA. It borrows the CPU's."""
    c10 = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libc10.so"))
    guards = (ctypes.c_void_p * 2).in_dll(c10, "_ZN3c104impl26device_guard_impl_registryE")
    own = guards[_CUDA]
    guards[_CUDA] = own or guards[_CPU]
    try:
        # Tracing would compute with small constants, on the real device.
        with FakeTensorMode(), patch.object(proxy_tensor, "CONSTANT_NUMEL_LIMIT", -1):
            yield
    finally:
        guards[_CUDA] = own


def with_real_nvrtc():
    return patch.object(cuda, "nvrtc", _NVRTC)


def assert_no_spills(kernels):
    for kernel in kernels:
        notes = re.findall(r"^// cuda:sm_\w+: (.*)", kernel.code, re.M)
        assert notes
        for note in notes:
            assert re.fullmatch(r"\d+ registers, 0 bytes spilled", note), (kernel.ops, note)
