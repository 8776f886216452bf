"""A compilation, loaded to run on PyTorch's tensors."""

import functools
from collections.abc import Sequence

import torch

from fusewright import _native
from fusewright._loaded.pytorch import native_torch
from fusewright._torch.device import CPU
from fusewright._torch.dtypes import DTYPES
from fusewright._torch.private import disable_current_modes, empty_on_current_gpu


@functools.cache
def _torch_on_gpu(device: torch.device) -> _native.Torch:
    def empty(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        return empties[dtype].new_empty_strided(shape, strides)

    with disable_current_modes(), torch.inference_mode(False):
        empties = {dtype: torch.empty(0, dtype=dtype, device=device) for dtype in DTYPES.values()}
    is_always_current = torch.cuda.device_count() == 1
    allocate = empty_on_current_gpu() if is_always_current else empty
    return _native.Torch(torch, empties[torch.uint8], allocate, DTYPES)


def load(
    compilation: _native.Compilation,
    size_names: Sequence[str] = (),
    device: torch.device = CPU.torch_device,
) -> _native.Executable:
    host = native_torch() if device.type == "cpu" else _torch_on_gpu(device)
    return _native.Executable(compilation, host, size_names, device.index or 0)
