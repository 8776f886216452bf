"""PyTorch's dtypes as the graph IR knows them, and numbers in them."""

import ctypes
import functools
import math
import sys

import torch

from fusewright._base.dtypes import LONG_NAMES
from fusewright._torch.declined import Declined
from fusewright._torch.device import CPU

DTYPES: dict[str, torch.dtype] = {short: getattr(torch, long) for short, long in LONG_NAMES.items()}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


def why_opaque(
    tensor: torch.Tensor, device: torch.device = CPU.torch_device, *, as_pairs: bool = False
) -> str | None:
    """Why kernels on that device cannot read this tensor, or None if they can.

    With `as_pairs`, the caller hands them a complex tensor as pairs of real numbers.
    """
    if device.type != "cpu" and tensor.device != device:
        return f"it has a tensor on {tensor.device}, but the kernels run on {device}"
    if device.type == "cpu" and tensor.device.type == "cuda":
        return 'CUDA tensors are compiled only with target="cuda"'
    if tensor.device.type != device.type:
        return f"there are no kernels for the device {tensor.device.type}"
    if tensor.layout != torch.strided or tensor.is_nested:
        return "there are no kernels for sparse or nested tensors"
    if (tensor.dtype.to_real() if as_pairs else tensor.dtype) not in DTYPE_NAMES:
        return f"there are no kernels for {tensor.dtype}"
    return None


def is_complex(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.is_complex()


def to_pairs(z: torch.Tensor, is_conj: bool = False) -> torch.Tensor:
    """A real view of `z`, or with `is_conj` of its conjugate, which is what memory then holds."""
    return torch.view_as_real((z.conj() if is_conj else z).resolve_conj().resolve_neg())


def from_pairs(pairs: torch.Tensor, is_conj: bool) -> torch.Tensor:
    """The inverse of `to_pairs`. Autograd must not take the result for a view."""
    z = torch.view_as_complex(pairs)
    return (z.conj() if is_conj else z).detach()


def compute_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def is_float8(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize == 1


@functools.cache
def saturates(dtype: torch.dtype) -> bool:
    """Whether a cast clamps to the dtype's largest value. That depends on PyTorch's release."""
    return is_float8(dtype) and bool(
        torch.tensor(math.inf, device="cpu").to(dtype).float().isfinite()
    )


@functools.cache
def lowest_boundary_is_midway() -> bool:
    """Whether casts round to nearest between E8M0's two least values. Older PyTorch rounds up."""
    near_least = torch.tensor(1.25 * 2.0**-127, dtype=torch.float32, device="cpu")
    return not near_least.to(torch.float8_e8m0fnu).view(torch.uint8)


def encode(number: float, dtype: torch.dtype) -> bytes:
    """The bytes of a number converted to a compute type. Integers wrap."""
    if isinstance(number, complex):
        raise Declined("there are no kernels for complex numbers")
    if dtype == torch.float32:
        return bytes(ctypes.c_float(number))
    if dtype == torch.float64:
        return bytes(ctypes.c_double(number))
    if dtype == torch.bool:
        return bytes([bool(number)])
    if not math.isfinite(number):
        raise Declined(f"{number} is not a value of {dtype}")
    return (int(number) & ((1 << 8 * dtype.itemsize) - 1)).to_bytes(dtype.itemsize, sys.byteorder)


def raw_bytes(tensor: torch.Tensor) -> bytes:
    """The tensor's elements in row-major order."""
    dense = tensor.cpu().resolve_neg().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes)


def require_in_range(number: object, dtype: torch.dtype) -> None:
    """Some ops reject a number that overflows their dtype. PyTorch is left to say so."""
    if dtype == torch.bool or not isinstance(number, int | float) or not math.isfinite(number):
        return
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    if not limits.min <= number <= limits.max:
        raise Declined(f"{number} overflows {dtype}")
