"""The recipes for single ops, by family."""

from bench.wide.coverage import ALIASES, NO_WORK
from bench.wide.recipe import Recipe
from bench.wide.recipes import (
    elementwise,
    images,
    movement,
    ordering,
    pointwise,
    products,
    quantized,
    reductions,
    spectral,
)

_WRITTEN = {
    "elementwise": [*elementwise.ELEMENTWISE, *elementwise.FOREACH, *elementwise.CREATION],
    "random": elementwise.RANDOM,
    "reductions": reductions.REDUCTIONS,
    "scans": reductions.SCANS,
    "norms": [*reductions.NORMS, *reductions.LOSSES],
    "ordering": ordering.ORDERING,
    "layout": movement.LAYOUT,
    "indexing": movement.INDEXING,
    "convolution": images.CONVOLUTION,
    "pooling": images.POOLING,
    "resampling": images.RESAMPLING,
    "matmul": [*products.MATMUL, *products.DISTANCES, *products.RECURRENT],
    "attention": products.ATTENTION,
    "spectral": spectral.SPECTRAL,
    "quantized": quantized.QUANTIZED,
}
_NAMES = {recipe.name for recipes in _WRITTEN.values() for recipe in recipes}

FAMILIES: dict[str, list[Recipe]] = {
    "pointwise": pointwise.generated(left_out={*_NAMES, *ALIASES, *NO_WORK}),
    **_WRITTEN,
}
