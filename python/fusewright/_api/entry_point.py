"""What `torch.compile` imports to find the back end, before it traces anything.

PyTorch traces the fake-quantize ops by running them on zeros, which fails for dynamic shapes. So
this registers the fake implementations that it lacks. Eager calls are not affected.
"""

import torch

import fusewright._torch.compile_lock  # noqa: F401  # so that a fork waits for the first trace too
from fusewright._api.compiling import backend
from fusewright._torch.private import DispatchKey

__all__ = ["backend"]

_aten = torch.ops.aten


def _values_and_mask(x: torch.Tensor, *_: object) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


for _op in (
    _aten.fake_quantize_per_tensor_affine_cachemask.default,
    _aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams.default,
    _aten.fake_quantize_per_channel_affine_cachemask.default,
):
    if not _op.has_kernel_for_dispatch_key(DispatchKey.Meta):
        torch.library.register_fake(_op, _values_and_mask)

_gradient = _aten.fake_quantize_per_channel_affine_cachemask_backward.default
if DispatchKey.CompositeImplicitAutograd not in _gradient.py_kernels:
    _gradient.py_impl(DispatchKey.CompositeImplicitAutograd)(torch.mul)
