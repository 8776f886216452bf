"""The decorator that makes a function a row."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from bench.wide.recipe import FLOAT32, Gradient, Recipe

Function = TypeVar("Function", bound=Callable[..., Any])

PROGRAMS: list[Recipe] = []


def program(
    inputs: Callable[[], Sequence[Tensor]], **traits: Any
) -> Callable[[Function], Function]:
    """The traits are those of a `Recipe`."""

    def register(function: Function) -> Function:
        fixed = {"dtypes": FLOAT32, "gradient": Gradient.NONE, "sizes": ("cache",)}
        PROGRAMS.append(Recipe(function.__name__, function, lambda _: inputs(), **fixed | traits))
        return function

    return register


def weight(*shape: int) -> torch.nn.Parameter:
    values = torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5
    return torch.nn.Parameter(values, requires_grad=False)
