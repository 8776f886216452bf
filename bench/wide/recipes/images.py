"""Convolution, pooling and resampling."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.wide.recipe import FLOAT32, FULL_FLOATS, Gradient, Inputs, Recipe
from bench.wide.recipes.inputs import few_images, images, photos, signals, volumes
from bench.wide.variant import Variant

ALWAYS = Gradient.ALWAYS

planar = partial(Recipe, channels_last=True, free_axes=(0, 2, 3))
solid = partial(Recipe, dtypes=FULL_FLOATS, gradient=ALWAYS)


def _filters(inputs: Inputs, *kernel: int, per_group: int = 0, outputs: int = 0) -> Inputs:
    """Adds a weight and a bias. By default there is one group, with as many outputs as inputs."""

    def with_filters(v: Variant) -> list[Tensor]:
        (x,) = inputs(v)
        count = outputs or x.shape[1]
        return [x, v.weight(count, per_group or x.shape[1], *kernel), v.weight(count)]

    return with_filters


def _groupable(v: Variant) -> list[Tensor]:
    batch, _, height, width = v.images(cost=4)
    return [v.normal(batch, 128, height, width)]


def _late_layer(v: Variant) -> list[Tensor]:
    return [v.normal(v.pick(1, 2, 16), v.length(64, 256, 512), 7, 7)]


def _stem(v: Variant) -> list[Tensor]:
    side = v.length(32, 224, 224)
    return [v.normal(v.pick(1, 1, 8), 3, side, side)]


def _short_signals(v: Variant) -> list[Tensor]:
    batch, channels, length = v.signals()
    return [v.normal(batch, channels, length // 2 | v.odd)]


def _small_volumes(v: Variant) -> list[Tensor]:
    return [v.normal(1, *v.volumes()[1:])]


def _convolution(name: str, inputs: Inputs, gradient: Gradient, **options: Any) -> Recipe:
    def convolve(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
        function = (F.conv1d, F.conv2d, F.conv3d)[x.dim() - 3]
        groups = int(x.shape[1]) // w.shape[1]
        return function(x, w, b, padding=w.shape[-1] // 2, groups=groups, **options)

    is_planar = "1d" not in name and "3d" not in name
    return (planar if is_planar else Recipe)(name, convolve, inputs, gradient=gradient, **HALF)


HALF: dict[str, Any] = {"dtypes": (torch.float32, torch.bfloat16)}
SAMPLED = Gradient.SAMPLED

CONVOLUTION = [
    _convolution("conv_3x3", _filters(few_images, 3, 3), ALWAYS),
    _convolution("conv_3x3_strided", _filters(few_images, 3, 3), ALWAYS, stride=2),
    _convolution("conv_3x3_dilated", _filters(few_images, 3, 3), SAMPLED, dilation=2),
    _convolution("conv_3x3_late", _filters(_late_layer, 3, 3), SAMPLED),
    _convolution("conv_1x1", _filters(few_images, 1, 1, outputs=256), ALWAYS),
    _convolution("conv_stem", _filters(_stem, 7, 7, outputs=64), SAMPLED, stride=2),
    _convolution("conv_grouped", _filters(_groupable, 3, 3, per_group=8), SAMPLED),
    _convolution("depthwise_3x3", _filters(images, 3, 3, per_group=1), ALWAYS),
    _convolution("depthwise_strided", _filters(images, 3, 3, per_group=1), SAMPLED, stride=2),
    _convolution("depthwise_7x7", _filters(few_images, 7, 7, per_group=1), SAMPLED),
    _convolution("conv_1d", _filters(_short_signals, 5), SAMPLED),
    _convolution("depthwise_1d", _filters(signals, 31, per_group=1), SAMPLED),
    _convolution("conv_3d", _filters(_small_volumes, 3, 3, 3), SAMPLED),
    planar(
        "conv_transposed",
        partial(F.conv_transpose2d, stride=2, padding=1),
        _filters(few_images, 4, 4),
        **HALF,
    ),
    Recipe(
        "conv_transposed_1d",
        partial(F.conv_transpose1d, stride=4, padding=2),
        _filters(_short_signals, 8),
        **HALF,
    ),
]


def _unpool_2d(x: Tensor) -> Tensor:
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[2:])


def _unpool_3d(x: Tensor) -> Tensor:
    return F.max_unpool3d(*F.max_pool3d(x, 2, return_indices=True), 2, output_size=x.shape[2:])


def _with_offsets(inputs: Inputs) -> Inputs:
    def with_offsets(v: Variant) -> list[Tensor]:
        (x,) = inputs(v)
        return [x, torch.rand(*x.shape[:2], x.dim() - 2, dtype=x.dtype)]

    return with_offsets


def _fractional(x: Tensor, offsets: Tensor) -> Tensor:
    pool = F.fractional_max_pool2d if x.dim() == 4 else F.fractional_max_pool3d
    return pool(x, 2, output_ratio=(0.6,) * (x.dim() - 2), _random_samples=offsets)


POOLING = [
    planar("max_pool", lambda x: F.max_pool2d(x, 3, 2, 1), images, gradient=ALWAYS),
    planar("avg_pool", lambda x: F.avg_pool2d(x, 2), images, gradient=ALWAYS),
    planar("avg_pool_3x3", lambda x: F.avg_pool2d(x, 3, 1, 1), images),
    planar("global_avg_pool", lambda x: F.adaptive_avg_pool2d(x, 1), images),
    planar("adaptive_avg_pool", lambda x: F.adaptive_avg_pool2d(x, 5), images, gradient=ALWAYS),
    planar("adaptive_max_pool", lambda x: F.adaptive_max_pool2d(x, 5), images, gradient=ALWAYS),
    planar("max_unpool", _unpool_2d, images),
    Recipe("max_pool_1d", lambda x: F.max_pool1d(x, 4), signals),
    solid("fractional_max_pool", _fractional, _with_offsets(images)),
    solid("fractional_max_pool_3d", _fractional, _with_offsets(volumes)),
    solid("max_pool_unpool_3d", _unpool_3d, volumes),
    solid("avg_pool_3d", lambda x: F.avg_pool3d(x, 2), volumes),
    solid("adaptive_avg_pool_3d", lambda x: F.adaptive_avg_pool3d(x, 3), volumes),
    solid("adaptive_max_pool_3d", lambda x: F.adaptive_max_pool3d(x, 3), volumes),
]


def _resize(mode: str, factor: float, antialias: bool = False) -> partial[Tensor]:
    return partial(F.interpolate, scale_factor=factor, mode=mode, antialias=antialias)


def _warped(inputs: Inputs) -> Inputs:
    """Adds a smooth grid, as a spatial transformer or an optical flow gives."""

    def with_grid(v: Variant) -> list[Tensor]:
        (x,) = inputs(v)
        axes = x.dim() - 2
        theta = torch.eye(axes, axes + 1) + 0.1 * torch.randn(len(x), axes, axes + 1)
        grid = F.affine_grid(theta, list(x.shape), align_corners=False)
        return [x, grid.to(v.dtype).requires_grad_(v.backward)]

    return with_grid


_grid_sample = partial(F.grid_sample, align_corners=False)
# The gradient with respect to the grid jumps where a point crosses from one cell to the next.
_SAMPLING: dict[str, Any] = {"dtypes": FULL_FLOATS, "gradient": ALWAYS, "outliers": 1e-3}

RESAMPLING = [
    planar("upsample_nearest", _resize("nearest", 2), few_images),
    planar("upsample_bilinear", _resize("bilinear", 2), few_images, gradient=ALWAYS),
    planar("resize_bilinear", _resize("bilinear", 0.7), photos),
    planar("resize_bicubic", _resize("bicubic", 0.7), photos),
    Recipe("upsample_trilinear", _resize("trilinear", 2), _small_volumes),
    *(
        planar(
            f"antialias_{mode}", _resize(mode, 0.4, True), photos, gradient=ALWAYS, dtypes=FLOAT32
        )
        for mode in ("bilinear", "bicubic", "lanczos")
    ),
    planar("grid_sample", _grid_sample, _warped(few_images), **_SAMPLING),
    planar("grid_sample_photos", _grid_sample, _warped(photos), dtypes=FULL_FLOATS, outliers=1e-3),
    Recipe("grid_sample_3d", _grid_sample, _warped(_small_volumes), **_SAMPLING),
]
