"""Products of 8-bit matrices: the ordinary matmul, between casts and scales that fuse into it."""

import torch

from fusewright._importer.registry import Result, aten, lowers
from fusewright._importer.tensor import Tensor


@lowers(aten._int_mm.default)
def integer_matmul(out: Result, a: Tensor, b: Tensor) -> Tensor:
    return a.cast(torch.int32) @ b.cast(torch.int32)
