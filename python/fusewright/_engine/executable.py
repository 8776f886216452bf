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


def glance(tensors: list[torch.Tensor]) -> list[int]:
    """For each, a hash of its address and of a few of its elements."""
    return _torch(CPU.device).glance(tensors)


def load(
    compilation: _native.Compilation,
    size_names: Sequence[str] = (),
    device: torch.device = CPU.device,
) -> _native.Executable:
    return _native.Executable(compilation, _torch(device), size_names, device.index or 0)
