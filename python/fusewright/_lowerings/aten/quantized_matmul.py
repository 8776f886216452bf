"""Products of 8-bit matrices: the ordinary matmul, between casts and scales that fuse into it."""

from collections.abc import Sequence

import torch
from torch.nn.functional import ScalingType, SwizzleType

from fusewright._lowerings.aten.quantized import FP8, promoted
from fusewright._lowerings.expectations import expect, expect_shape
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import product
from fusewright._lowerings.tensor import Tensor

_SCALINGS = "as in PyTorch on a CPU, scales must be float32, per tensor or per row and column"


@lowers(aten._int_mm.default)
def integer_matmul(out: Result, a: Tensor, b: Tensor) -> Tensor:
    return a.cast(torch.int32) @ b.cast(torch.int32)


def _scaled_product(
    out: Result, a: Tensor, b: Tensor, scale_a: Tensor, scale_b: Tensor, *, per_tensor: bool
) -> Tensor:
    """Eager scales the operands. Scaling the product instead saves work, and roundings."""
    (rows, depth), columns = a.shape, b.shape[1]
    expect_shape(out, b.shape, [depth, columns], "the matrices cannot be multiplied")
    expect(out, scale_a.dtype == scale_b.dtype == torch.float32, _SCALINGS)
    result = a.cast(torch.float32) @ b.cast(torch.float32)
    for scale, shape in ((scale_b, [1, columns]), (scale_a, [rows, 1])):
        if per_tensor:
            expect_shape(out, [product(scale.shape)], [1], _SCALINGS)
        else:
            expect_shape(out, scale.shape, shape, _SCALINGS)
        result = result * scale.reshape(() if per_tensor else shape)
    return result


def _add_bias(out: Result, x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    shape = [1, x.shape[1]] if bias.rank == 2 else [x.shape[1]]
    expect_shape(out, bias.shape, shape, "the bias must be one row of the result")
    return promoted("add", x, bias.reshape(shape)).cast(x.dtype)


@lowers(aten._scaled_mm.default)
def scaled_matmul(
    out: Result,
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Tensor:
    per_tensor = product(scale_a.shape) == product(scale_b.shape) == 1
    result = _scaled_product(out, a, b, scale_a, scale_b, per_tensor=per_tensor)
    result = _add_bias(out, result, bias)
    if scale_result is None:
        return result
    reason = "scale_result must be a float32 scalar"
    expect(out, scale_result.dtype == torch.float32, reason)
    expect_shape(out, [product(scale_result.shape)], [1], reason)
    # Eager ignores `scale_result` unless `out_dtype` is FP8, though the default dtype is FP8 too.
    return result * (1 / scale_result.reshape(())) if out_dtype in FP8 else result


@lowers(aten._scaled_mm_v2.default)
def scaled_matmul_by_recipe(
    out: Result,
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    recipes_a: Sequence[int],
    swizzles_a: Sequence[int],
    scales_b: Sequence[Tensor],
    recipes_b: Sequence[int],
    swizzles_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: torch.dtype | None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    recipes = [*recipes_a, *recipes_b]
    per_tensor = recipes == [ScalingType.TensorWise.value] * 2
    expect(out, per_tensor or recipes == [ScalingType.RowWise.value] * 2, _SCALINGS)
    expect(out, len(scales_a) == len(scales_b) == 1, _SCALINGS)
    plain = {*swizzles_a, *swizzles_b} <= {SwizzleType.NO_SWIZZLE.value}
    expect(out, plain, "as in PyTorch on a CPU, scales must not be swizzled")
    usual = tuple(dim % 2 for dim in contraction_dim) in ((), (1, 0))
    expect(out, usual, "on a CPU, PyTorch contracts only dimensions 1 and 0")
    known = bias is None or bias.dtype in (torch.float32, torch.float16, torch.bfloat16)
    expect(out, known, "the bias must be float32, float16 or bfloat16")
    result = _scaled_product(out, a, b, scales_a[0], scales_b[0], per_tensor=per_tensor)
    return _add_bias(out, result, bias)
