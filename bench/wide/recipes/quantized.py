"""Quantization, and products of 8-bit numbers."""

from functools import partial

import torch
import torch.ao.quantization.fx._decomposed  # defines the `quantized_decomposed` ops
from torch import Tensor

import fusewright as fw
from bench.wide.recipe import FLOAT32, Gradient, Recipe
from bench.wide.recipes.inputs import matrix
from bench.wide.variant import Variant
from fusewright._torch.ops.packed_matmul import PACKED_MATMUL, pack, to_panels
from fusewright._torch.ops.rotation import rotate_input

ops = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)

quantized = partial(Recipe, dtypes=FLOAT32, gradient=Gradient.NONE, outliers=1e-3)


def _per_tensor(x: Tensor) -> Tensor:
    scale, zero = ops.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8)
    codes = ops.quantize_per_tensor.tensor(x, scale, zero, *INT8)
    return ops.dequantize_per_tensor.tensor(codes, scale, zero, *INT8)


def _per_token(x: Tensor) -> Tensor:
    scale, zero = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
    codes = ops.quantize_per_token(x, scale, zero, *INT8)
    return ops.dequantize_per_token(codes, scale, zero, *INT8, torch.float32)


def _symmetric_scales(x: Tensor) -> tuple[Tensor, ...]:
    whole = ops.choose_qparams_symmetric.tensor(x, -128, 127, 1e-7, torch.int8)
    # PyTorch's tracing gives this scale another dtype than eager does.
    return whole[0], ops.choose_qparams_per_token(x, torch.int8)[0].double()


def _per_channel(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    codes = ops.quantize_per_channel(x, scale, zero, 0, *INT8)
    return ops.dequantize_per_channel(codes, scale, zero, 0, *INT8)


def _per_group(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    codes = ops.quantize_per_channel_group(x, scale, zero, *INT8, 32)
    return ops.dequantize_per_channel_group(codes, scale, zero, *INT8, 32, torch.float32)


def _scales(*shape: int) -> list[Tensor]:
    return [torch.rand(shape) / 50 + 0.02, torch.zeros(shape, dtype=torch.int32)]


def _channels(v: Variant) -> list[Tensor]:
    return [*matrix(v), *_scales(v.matrix()[0])]


def _groups(v: Variant) -> list[Tensor]:
    rows, columns = v.matrix()
    return [v.normal(rows, columns // 32 * 32), *_scales(rows, columns // 32)]


def _factors(v: Variant) -> list[Tensor]:
    rows, width = v.length(24, 64, 128), v.length(64, 256, 1024)
    return [(torch.randn(n, width) * 16).to(v.dtype) for n in (rows, 2 * width)]


def _blocks(v: Variant) -> list[Tensor]:
    rows, columns = v.matrix()
    return [v.normal(rows, max(columns // 64, 1) * 64)]


def _packed(v: Variant) -> list[Tensor]:
    rows, groups = v.length(24, 64, 128), max(v.length(64, 256, 1024) // 64, 1)
    codes = torch.randint(16, (128 * groups, 64 * groups), dtype=torch.uint8)
    scales = to_panels(torch.rand(len(codes), groups) / 50)
    return [v.normal(rows, 64 * groups), to_panels(pack(codes, 4)), scales, scales * 7.5]


def _scaled_mm(a: Tensor, b: Tensor) -> Tensor:
    scale = torch.full((), 0.1)
    return torch._scaled_mm(a, b.t(), scale, scale, out_dtype=torch.float32)


QUANTIZED = [
    quantized("quantize_per_tensor", _per_tensor, matrix),
    quantized("quantize_per_token", _per_token, matrix),
    quantized("quantize_per_channel", _per_channel, _channels),
    quantized("quantize_per_group", _per_group, _groups),
    quantized("symmetric_scales", _symmetric_scales, matrix),
    quantized(
        "fake_quantize",
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.02, 0, -128, 127),
        matrix,
        gradient=Gradient.SAMPLED,
    ),
    quantized(
        "fake_quantize_channels",
        lambda x, scale, zero: torch.fake_quantize_per_channel_affine(x, scale, zero, 0, -128, 127),
        _channels,
    ),
    quantized(
        "hifloat8",
        lambda x: fw.ops.from_hifloat8(fw.ops.to_hifloat8(x)),
        lambda v: [v.normal(*v.matrix(cost=8))],
    ),
    quantized("int_mm", lambda a, b: torch._int_mm(a, b.t()), _factors, dtypes=(torch.int8,)),
    quantized("scaled_mm", _scaled_mm, _factors, dtypes=(torch.float8_e4m3fn,)),
    quantized("rotate", lambda x: rotate_input(x, 64), _blocks),
    quantized("packed_matmul", lambda *operands: PACKED_MATMUL(*operands, None, True), _packed),
]
