"""Compares an engine's answer with eager's."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from bench.engines import HALF_ERRORS, MAX_RELATIVE_ERROR
from bench.wide.recipe import Recipe

TOLERANCES = {torch.float16: HALF_ERRORS["float16"], torch.bfloat16: HALF_ERRORS["bfloat16"]}


def answer_of(call: Callable[[], Any]) -> list[Tensor]:
    return [torch.as_tensor(leaf).detach().clone() for leaf in tree_leaves(call())]


def difference(
    recipe: Recipe,
    actual: list[Tensor],
    expected: list[Tensor],
    in_float64: Callable[[], list[Tensor]],
) -> str | None:
    """Eager's long sums drift, so a result that is close to its float64 one is right too."""
    if (ours := _types(actual)) != (theirs := _types(expected)):
        return f"the results are {ours}, expected {theirs}"
    if recipe.random:
        return None
    for number, (a, e) in enumerate(zip(actual, expected, strict=True)):
        share = _share_that_differs(a, e)
        if (
            share > recipe.outliers
            and _share_that_differs(a, in_float64()[number]) > recipe.outliers
        ):
            return f"{share:.2g} of the elements of result {number} differ from eager's"
    return None


def _types(answer: list[Tensor]) -> list[str]:
    return [f"{x.dtype}{list(x.shape)}" for x in answer]


def _share_that_differs(actual: Tensor, expected: Tensor) -> float:
    """By more than the tolerance times the largest element."""
    if actual.shape != expected.shape:
        return 1.0
    if actual.numel() == 0 or torch.equal(actual, expected):
        return 0.0
    if actual.is_floating_point():
        scale = float(expected.nan_to_num(0, 0, 0).abs().max())
        most = scale * TOLERANCES.get(actual.dtype, MAX_RELATIVE_ERROR)
        close = torch.isclose(actual.float(), expected.float(), 0, most, equal_nan=True)
    else:
        close = actual == expected
    return int((~close).sum()) / close.numel()
