"""Tensors that touch a forbidden page, so that a kernel which steps past them crashes."""

import ctypes
import mmap
from contextlib import AbstractContextManager
from functools import partial
from unittest.mock import patch

import torch

from fusewright import _native
from fusewright._engine import executable
from fusewright._torch.dtypes import DTYPES

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_ON_THE_CPU = torch.empty(0)  # made now, since under tracing it would be fake


def guarded_empty(shape, strides, dtype, *, at_end: bool) -> torch.Tensor:
    """With a forbidden page at one end. Every byte starts as 0xff, which makes a float NaN."""
    if 0 in shape:
        return torch.empty_strided(shape, strides, dtype=dtype)
    count = 1 + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))
    size, page = count * dtype.itemsize, mmap.PAGESIZE
    room = -(-size // page) * page
    memory = mmap.mmap(-1, room + 2 * page)
    memory[page:-page] = b"\xff" * room
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    assert _protect(start, page, 0) == _protect(start + page + room, page, 0) == 0
    offset = page + (room - size if at_end else 0)
    flat = torch.frombuffer(memory, dtype=dtype, count=count, offset=offset)
    return flat.new_empty(0).set_(flat.untyped_storage(), 0, shape, strides)


def guarded_like(x: torch.Tensor, at_end: bool) -> torch.Tensor:
    return guarded_empty(x.shape, x.stride(), x.dtype, at_end=at_end)


def guarding(at_end: bool) -> AbstractContextManager[object]:
    """What is compiled meanwhile guards all that it allocates."""
    host = _native.Torch(torch, _ON_THE_CPU, partial(guarded_empty, at_end=at_end), DTYPES)
    return patch.object(executable, "native_torch", lambda: host)
