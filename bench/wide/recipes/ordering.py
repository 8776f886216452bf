"""Sorting, selection and searching."""

from functools import partial

import torch
from torch import Tensor

from bench.wide.recipe import FULL_FLOATS, INTEGERS, Gradient, Recipe
from bench.wide.variant import Variant, indices

KEYS = (*FULL_FLOATS, torch.int64)

ordered = partial(Recipe, dtypes=KEYS)
forward = partial(Recipe, dtypes=KEYS, gradient=Gradient.NONE)
counted = partial(forward, dtypes=INTEGERS)


def _rows(v: Variant) -> list[Tensor]:
    return [v.distinct(*v.matrix(cost=8))]


def _long_row(v: Variant) -> list[Tensor]:
    return [v.distinct(v.count(cost=8))]


def _short_rows(v: Variant) -> list[Tensor]:
    return [v.distinct(v.count(cost=8) // 64, v.uneven(64))]


def _vocabulary(v: Variant) -> list[Tensor]:
    return [v.distinct(v.pick(1, 4, 32), v.length(8000, 32000, 128256))]


def _few_values(v: Variant) -> list[Tensor]:
    return [v.uniform(0, 100, v.count(cost=4))]


def _many_values(v: Variant) -> list[Tensor]:
    return [v.input(indices(v.count(cost=8), v.count(cost=8)))]


def _queries(v: Variant) -> list[Tensor]:
    return [v.normal(v.count(cost=8)), v.normal(v.length(16, 256, 65536)).sort().values]


ORDERING = [
    ordered("sort_rows", lambda x: tuple(x.sort()), _rows),
    ordered("sort_long_row", lambda x: tuple(x.sort()), _long_row),
    forward("argsort_short_rows", lambda x: x.argsort(descending=True), _short_rows),
    ordered("topk_vocabulary", lambda x: tuple(x.topk(50)), _vocabulary),
    ordered("topk_experts", lambda x: tuple(x.topk(2)), _short_rows),
    ordered("topk_long_row", lambda x: tuple(x.topk(1000)), _long_row),
    ordered("kthvalue", lambda x: tuple(x.kthvalue(30)), _rows),
    ordered("median_rows", lambda x: tuple(x.median(1)), _rows),
    ordered("median_all", lambda x: x.median(), _long_row),
    ordered("nanmedian", lambda x: tuple(x.nanmedian(0)), _rows),
    counted("mode", lambda x: x.mode().values, lambda v: [v.uniform(0, 20, *v.matrix(cost=8))]),
    counted("unique_few_values", lambda x: x.unique(return_counts=True), _few_values),
    counted("unique_many_values", lambda x: x.unique(return_inverse=True), _many_values),
    counted("unique_rows", lambda x: x.unique(dim=0), lambda v: [v.normal(v.matrix()[0] * 8, 3)]),
    counted(
        "unique_consecutive",
        lambda x: x.unique_consecutive(return_counts=True),
        lambda v: [v.uniform(0, 1.2, v.count(cost=4)).cumsum(0)],
    ),
    counted("bincount", torch.bincount, _few_values),
    forward("histc", lambda x: x.histc(64, 0, 128), _few_values, dtypes=FULL_FLOATS),
    forward("searchsorted", lambda x, edges: torch.searchsorted(edges, x), _queries),
    forward("bucketize", torch.bucketize, _queries),
    counted("isin", torch.isin, lambda v: [*_many_values(v), v.input(indices(4096, 100))]),
]
