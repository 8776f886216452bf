"""A recipe is a function and a way to make its inputs. With a variant, it is a row."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from bench.wide.variant import SIZES, Variant

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
FULL_FLOATS = (torch.float32, torch.float64)
FLOAT32 = (torch.float32,)
INTEGERS = (torch.int64, torch.int32)
NUMBERS = (*FLOATS, torch.int64)

Inputs = Callable[[Variant], Sequence[Tensor]]


class Gradient(Enum):
    NONE = auto()
    SAMPLED = auto()
    ALWAYS = auto()
    """The gradient has kernels of its own, so every run has a row for it."""


@dataclass(frozen=True)
class Recipe:
    name: str
    function: Callable[..., Any]
    inputs: Inputs
    _: KW_ONLY
    dtypes: Sequence[torch.dtype] = FLOATS
    """The first is the usual one."""
    gradient: Gradient = Gradient.SAMPLED
    channels_last: bool = False
    """Whether it has such a variant."""
    sizes: Sequence[str] = SIZES
    random: bool = False
    mutates: bool = False
    outliers: float = 0.0
    """The share of its results that a rounding error may send to the other side of a threshold."""
    free_axes: Sequence[int] = (0,)
    """The first input's axes that a typed signature leaves open in the dynamic variant."""


@dataclass(frozen=True)
class Row:
    family: str
    recipe: Recipe
    variant: Variant

    @property
    def name(self) -> str:
        """Such as `sin:cache:odd:bfloat16:backward`. What is usual goes unsaid."""
        v, recipe = self.variant, self.recipe
        parts = {
            recipe.name: True,
            v.size: len(recipe.sizes) > 1,
            "odd": v.odd,
            str(v.dtype).removeprefix("torch."): v.dtype != recipe.dtypes[0],
            "nhwc": v.channels_last,
            "dynamic": v.dynamic,
            "backward": v.backward,
        }
        return ":".join(part for part, applies in parts.items() if applies)

    def call(self, function: Callable[..., Any], inputs: Sequence[Tensor]) -> Callable[[], Any]:
        """What is timed: `function`, which stands for the recipe's, and perhaps its gradient."""
        if not self.variant.backward:
            return lambda: function(*inputs)
        leaves = [x for x in inputs if x.requires_grad]
        generator = torch.Generator().manual_seed(1)  # not the inputs' seed
        seeds = [
            torch.empty_like(y).copy_(torch.randn(y.shape, generator=generator))
            for y in _differentiable(self.recipe.function(*inputs))
        ]

        def forward_and_backward() -> Any:
            results = function(*inputs)
            return results, torch.autograd.grad(_differentiable(results), leaves, seeds)

        return forward_and_backward


def _differentiable(results: Any) -> list[Tensor]:
    return [y for y in ([results] if isinstance(results, Tensor) else results) if y.requires_grad]
