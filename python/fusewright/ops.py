"""Operators on 8-bit tensors.

Each is a `torch.library` op: it works eagerly, and under `torch.compile` and `torch.export` it
fuses with its neighbours. Importing this module also registers the ops of quantized layers.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fusewright._torch.ops import batchmatmul as _batchmatmul
from fusewright._torch.ops import hifloat8 as _hifloat8
from fusewright._torch.ops import packed_matmul as _packed_matmul  # noqa: F401

__all__ = ["from_hifloat8", "pack_weight", "to_hifloat8", "transpose_quant_batchmatmul"]


def transpose_quant_batchmatmul(
    x1: Tensor,
    x2: Tensor,
    dtype: torch.dtype,
    *,
    bias: Tensor | None = None,
    x1_scale: Tensor | None = None,
    x2_scale: Tensor | None = None,
    group_sizes: Sequence[int] | None = None,
    perm_x1: Sequence[int] = (1, 0, 2),
    perm_x2: Sequence[int] = (0, 1, 2),
    perm_y: Sequence[int] = (1, 0, 2),
    batch_split_factor: int = 1,
    x1_dtype: str | None = None,
    x2_dtype: str | None = None,
    out_scale: Tensor | None = None,
) -> Tensor:
    """Multiply `x1.permute(perm_x1)`, a [B, M, K], by `x2.permute(perm_x2)`, a [B, K, N].

    The result is scaled, permuted by `perm_y` and contiguous. See docs/quantization.md.
    """
    result: Tensor = _batchmatmul.OP(
        x1,
        x2,
        dtype,
        bias=bias,
        x1_scale=x1_scale,
        x2_scale=x2_scale,
        group_sizes=group_sizes,
        perm_x1=perm_x1,
        perm_x2=perm_x2,
        perm_y=perm_y,
        batch_split_factor=batch_split_factor,
        x1_dtype=x1_dtype,
        x2_dtype=x2_dtype,
        out_scale=out_scale,
    )
    return result


def pack_weight(x2: Tensor, perm_x2: Sequence[int] = (0, 1, 2)) -> Tensor:
    """The same weight, with K innermost in memory."""
    return _batchmatmul.pack(x2, perm_x2)


def to_hifloat8(x: Tensor) -> Tensor:
    """The HiFloat8 codes of floats, as uint8. Ties round away from zero."""
    codes: Tensor = _hifloat8.ENCODE(x)
    return codes


def from_hifloat8(codes: Tensor) -> Tensor:
    """The float32 values of HiFloat8 codes."""
    values: Tensor = _hifloat8.DECODE(codes)
    return values
