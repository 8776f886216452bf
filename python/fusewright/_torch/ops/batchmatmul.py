"""`transpose_quant_batchmatmul`, as the plain PyTorch that tracing breaks it down to."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fusewright._torch.ops import checks, hifloat8
from fusewright._torch.ops.checks import MX_BLOCK
from fusewright._torch.private import without_autocast

_NAME = "transpose_quant_batchmatmul"
_LIBRARY = torch.library.Library("fusewright", "FRAGMENT")
_LIBRARY.define(
    f"{_NAME}(Tensor x1, Tensor x2, ScalarType dtype, *, Tensor? bias=None, Tensor? x1_scale=None,"
    " Tensor? x2_scale=None, int[]? group_sizes=None, int[] perm_x1=[1, 0, 2],"
    " int[] perm_x2=[0, 1, 2], int[] perm_y=[1, 0, 2], int batch_split_factor=1,"
    " str? x1_dtype=None, str? x2_dtype=None, Tensor? out_scale=None) -> Tensor"
)


def _formula(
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
    checks.operand_types(x1, x2, x1_dtype, x2_dtype)
    sizes = checks.sizes(x1, x2, perm_x1, perm_x2)
    checks.result(sizes, dtype, bias, perm_y, batch_split_factor, out_scale)
    is_mx = checks.scales(sizes, x1_scale, x2_scale, group_sizes, perm_x1, perm_x2)

    widen = Tensor.int if x1.dtype == torch.int8 and not is_mx else _values
    a, b = widen(x1).permute(*perm_x1), widen(x2).permute(*perm_x2)
    if is_mx and x1_scale is not None and x2_scale is not None:
        a = a * _for_each_element(x1_scale.permute(*perm_x1, 3), 2, sizes.k)
        b = b * _for_each_element(x2_scale.permute(*perm_x2, 3), 1, sizes.k)
    with without_autocast():
        y = torch.bmm(a, b)
    if bias is not None:
        y = y + bias if y.dtype == bias.dtype else y.float() + bias.float()
    y = y.float()
    if not is_mx:
        y = y if x2_scale is None else y * x2_scale
        y = y if x1_scale is None else y * x1_scale[:, None]

    y = y.permute(*perm_y)
    if out_scale is not None:
        y = (y * out_scale.reshape(sizes.b, sizes.n)).nan_to_num(0).clamp(-128, 127)
    y = y.to(dtype)
    if out_scale is not None or batch_split_factor != 1:
        y = y.reshape(sizes.m, batch_split_factor, sizes.b // batch_split_factor * sizes.n)
    return (y if batch_split_factor == 1 else y.transpose(0, 1)).contiguous()


def _values(x: Tensor) -> Tensor:
    values: Tensor = hifloat8.DECODE(x) if x.dtype == torch.uint8 else x.float()
    return values


def _for_each_element(scale: Tensor, axis: int, k: int) -> Tensor:
    """Expand MX scales, which come in pairs along `axis`, to one for each element."""
    blocks = scale.view(torch.float8_e8m0fnu).float().movedim(3, axis + 1).flatten(axis, axis + 1)
    return blocks.repeat_interleave(MX_BLOCK, axis).narrow(axis, 0, k)


def pack(x2: Tensor, perm_x2: Sequence[int]) -> Tensor:
    """The same weight with K contiguous in memory.

    Dot-product instructions then read its bytes in place, one scale serves a whole vector, and
    GEMV can stream it.
    """
    checks.matrices("x2", x2, "perm_x2", perm_x2, [0, 1, 2])
    b, k, n = perm_x2
    order = [b, n, k]
    return x2.permute(order).contiguous().permute([order.index(axis) for axis in range(3)])


_LIBRARY.impl(_NAME, _formula, "CompositeImplicitAutograd")
OP = torch.ops.fusewright.transpose_quant_batchmatmul.default
