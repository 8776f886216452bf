"""What a loaded program needs of PyTorch. It imports this with its first tensor.

These private names belong with those of `_torch/private.py`, which is in a higher layer.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import _C
from torch.utils._python_dispatch import _disable_current_modes

from fusewright import _native
from fusewright._base.dtypes import LONG_NAMES

_FAKE_AND_PROXY = _C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY
_count_modes = _C._len_torch_dispatch_stack
_is_jit_tracing: Callable[[], bool] = _C._is_tracing


def is_being_recorded() -> bool:
    """Whether a tracer other than Dynamo is active. It would see only a call's allocations."""
    if _count_modes():
        modes = map(_C._get_dispatch_stack_at, range(_count_modes()))
        return any(map(_C._get_dispatch_mode, _FAKE_AND_PROXY)) or any(
            getattr(mode, "records_ops", False) for mode in modes
        )
    return _is_jit_tracing()


def disable_current_modes() -> AbstractContextManager[object]:
    """PyTorch's own imports sympy, even if there is no mode to disable."""
    has_modes = _count_modes() or torch._ops._len_torch_dispatch_stack_pre_dispatch()
    return _disable_current_modes() if has_modes else nullcontext()


@functools.cache
def native_torch() -> _native.Torch:
    """What the bindings need in order to read and allocate tensors on the CPU.

    The allocator is Inductor's, which goes past the argument parser and the dispatcher.
    """
    empty = _C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
    dtypes = {short: getattr(torch, long) for short, long in LONG_NAMES.items()}
    with disable_current_modes():
        return _native.Torch(torch, torch.empty(0, device="cpu"), empty, dtypes)
