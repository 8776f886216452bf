"""A compilation, loaded to run on PyTorch's tensors."""

import functools
from collections.abc import Sequence

import torch

from fusewright import _native
from fusewright._torch import cuda
from fusewright._torch.device import CPU
from fusewright._torch.dtypes import DTYPES
from fusewright._torch.private import disable_current_modes


@functools.cache
def _torch(device: torch.device) -> _native.Torch:
    with disable_current_modes(), torch.inference_mode(False):
        empties = {
            name: torch.empty(0, dtype=dtype, device=device) for name, dtype in DTYPES.items()
        }
    return _native.Torch(torch, empties["u8"], empties, lambda: cuda.current_stream(device))


def native_torch() -> _native.Torch:
    """What the bindings need in order to read and allocate tensors on the CPU."""
    return _torch(CPU.torch_device)


def load(
    compilation: _native.Compilation,
    size_names: Sequence[str] = (),
    device: torch.device = CPU.torch_device,
) -> _native.Executable:
    return _native.Executable(compilation, _torch(device), size_names, device.index or 0)
