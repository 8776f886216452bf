"""Whether PyTorch is tracing the calling thread. A loaded program imports it with its first tensor.

These private names belong with those of `_torch/private.py`, which lies in a later layer.
"""

from torch import _C

_FAKE_AND_PROXY = _C._TorchDispatchModeKey.FAKE, _C._TorchDispatchModeKey.PROXY


def is_being_recorded() -> bool:
    """By any tracer but Dynamo. It would see nothing of a native call but its allocations."""
    if _C._len_torch_dispatch_stack():
        return any(map(_C._get_dispatch_mode, _FAKE_AND_PROXY))
    return bool(_C._is_tracing())
