"""Whether PyTorch is tracing the calling thread. A loaded program imports it with its first tensor.

These private names belong with those of `_torch/private.py`, which is in a higher layer.
"""

from collections.abc import Callable

from torch import _C

_FAKE_AND_PROXY = _C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY
_count_modes = _C._len_torch_dispatch_stack
_is_jit_tracing: Callable[[], bool] = _C._is_tracing


def is_being_recorded() -> bool:
    """Whether a tracer other than Dynamo is active. It would see only a call's allocations."""
    if _count_modes():
        return any(map(_C._get_dispatch_mode, _FAKE_AND_PROXY))
    return _is_jit_tracing()
