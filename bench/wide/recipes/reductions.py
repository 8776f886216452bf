"""Reductions, scans, norms and losses."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.wide.recipe import FULL_FLOATS, NUMBERS, Gradient, Recipe
from bench.wide.recipes.inputs import images, matrix, two_matrices, vector
from bench.wide.variant import Variant, indices, mask

forward = partial(Recipe, gradient=Gradient.NONE)
trained = partial(Recipe, gradient=Gradient.ALWAYS)


def _near_one(v: Variant) -> list[Tensor]:
    return [v.uniform(0.99, 1.01, *v.matrix())]


def _distinct(v: Variant) -> list[Tensor]:
    return [v.distinct(*v.matrix())]


def _points(v: Variant) -> list[Tensor]:
    return [v.normal(v.count() // 4, 3)]


def _rare(v: Variant) -> list[Tensor]:
    return [torch.rand(v.matrix()) < 1e-3]


REDUCTIONS = [
    Recipe("sum_all", lambda x: x.sum(), lambda v: [v.uniform(-1, 1.001, v.count())]),
    Recipe("sum_rows", lambda x: x.sum(1), matrix, dtypes=NUMBERS),
    Recipe("sum_outer_axis", lambda x: x.sum(0), matrix, dtypes=NUMBERS),
    Recipe("sum_short_axis", lambda x: x.sum(1), _points),
    Recipe("sum_short_outer_axis", lambda x: x.sum(0), lambda v: [v.normal(4, v.count() // 4)]),
    Recipe("mean_of_points", lambda x: x.mean(0), _points),
    Recipe("mean_of_channels", lambda x: x.mean((0, 2, 3)), images, channels_last=True),
    Recipe("nansum", lambda x: x.nansum(1), matrix),
    Recipe("prod", lambda x: x.prod(1), _near_one, dtypes=FULL_FLOATS),
    Recipe("amax", lambda x: x.amax(1), matrix),
    Recipe("amin_outer_axis", lambda x: x.amin(0), matrix),
    Recipe("max_with_indices", lambda x: tuple(x.max(1)), _distinct, dtypes=FULL_FLOATS),
    Recipe("min_all", lambda x: x.min(), vector),
    forward("argmax", lambda x: x.argmax(1), matrix),
    forward("argmin_channels", lambda x: x.argmin(1), images, channels_last=True),
    forward("aminmax", lambda x: tuple(x.aminmax()), matrix),
    forward("any_and_all", lambda x: (x.any(1), (~x).all(0)), _rare, dtypes=(torch.bool,)),
    forward("count_nonzero", lambda x: x.count_nonzero(1), matrix),
    Recipe("var", lambda x: x.var(1), matrix),
    Recipe("std_outer_axis", lambda x: x.std(0), matrix),
    Recipe("var_mean", lambda x: torch.var_mean(x, (2, 3)), images, channels_last=True),
    Recipe("logsumexp", lambda x: x.logsumexp(1), matrix),
    Recipe("vector_norm", lambda x: torch.linalg.vector_norm(x, dim=1), matrix),
    Recipe("dist", lambda x, y: torch.dist(x, y, 1), two_matrices, dtypes=FULL_FLOATS),
]

SCANS = [
    Recipe("logcumsumexp", lambda x: x.logcumsumexp(1), matrix, dtypes=FULL_FLOATS),
    Recipe("cumsum_rows", lambda x: x.cumsum(1), matrix, dtypes=NUMBERS),
    Recipe("cumsum_long_row", lambda x: x.cumsum(0), vector, dtypes=(*FULL_FLOATS, torch.int64)),
    Recipe("cumsum_outer_axis", lambda x: x.cumsum(0), matrix, dtypes=FULL_FLOATS),
    Recipe("cumprod", lambda x: x.cumprod(1), _near_one, dtypes=FULL_FLOATS),
    Recipe("cummax", lambda x: tuple(x.cummax(1)), matrix),
    Recipe("cummin_long_row", lambda x: tuple(x.cummin(0)), vector),
]


def _affine_rows(v: Variant) -> list[Tensor]:
    return [*matrix(v), v.weight(v.matrix()[1]), v.weight(v.matrix()[1])]


def _affine_channels(v: Variant) -> list[Tensor]:
    return [*images(v), v.weight(v.images()[1]), v.weight(v.images()[1])]


def _with_statistics(v: Variant) -> list[Tensor]:
    mean, variance = torch.rand(2, v.images()[1]).to(v.dtype) + 0.5
    return [*_affine_channels(v), mean.clone(), variance.clone()]


def _batch_norm(training: bool, x: Tensor, w: Tensor, b: Tensor, *statistics: Tensor) -> Tensor:
    return F.batch_norm(x, *statistics, w, b, training)


def _group_norm(x: Tensor, w: Tensor, b: Tensor) -> Tensor:
    return F.group_norm(x, 1 if w.shape[0] % 8 else 8, w, b)


NORMS = [
    trained("softmax", lambda x: x.softmax(1), matrix),
    trained("log_softmax", lambda x: x.log_softmax(1), matrix),
    Recipe("softmax_channels", lambda x: x.softmax(1), images, channels_last=True),
    Recipe("softmax_short_axis", lambda x: x.softmax(1), lambda v: [v.normal(v.count() // 8, 8)]),
    trained("layer_norm", lambda x, w, b: F.layer_norm(x, w.shape, w, b), _affine_rows),
    Recipe("rms_norm", lambda x, w: F.rms_norm(x, w.shape, w), lambda v: _affine_rows(v)[:2]),
    trained("group_norm", _group_norm, _affine_channels, channels_last=True),
    Recipe("instance_norm", F.instance_norm, images, channels_last=True),
    Recipe("batch_norm", partial(_batch_norm, False), _with_statistics, channels_last=True),
    trained(
        "batch_norm_training",
        partial(_batch_norm, True),
        _with_statistics,
        channels_last=True,
        mutates=True,
    ),
    trained(
        "weight_norm",
        lambda w, g: torch._weight_norm(w, g, 0),
        lambda v: [*matrix(v), v.normal(v.matrix()[0], 1)],
    ),
    Recipe("renorm", lambda x: x.renorm(2, 0, 1.0), matrix),
]


def _classes(v: Variant) -> list[Tensor]:
    rows, classes = v.length(8, 256, 256), v.length(100, 1000, 32000)
    return [v.normal(rows, classes), indices(classes, rows)]


def _pixel_classes(v: Variant) -> list[Tensor]:
    batch, classes, height, width = v.images()
    return [*images(v), indices(classes, batch, height, width)]


def _labels(v: Variant) -> list[Tensor]:
    return [v.uniform(0.01, 0.99, *v.matrix()), mask(*v.matrix()).to(v.dtype)]


LOSSES = [
    trained("cross_entropy", F.cross_entropy, _classes),
    trained("cross_entropy_2d", F.cross_entropy, _pixel_classes, dtypes=FULL_FLOATS),
    Recipe("binary_cross_entropy", F.binary_cross_entropy, _labels, dtypes=FULL_FLOATS),
    Recipe("bce_with_logits", F.binary_cross_entropy_with_logits, _labels),
]
