"""Sizes and shapes as the compiler has them, and what a lowering may ask about traced ones."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Protocol, TypeAlias

import torch

from fusewright._native import Condition, Expr, equal

Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]
Traced: TypeAlias = int | torch.SymInt

ALWAYS = equal(0, 0)


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(operator.mul, sizes, 1)


def contiguous_strides(shape: Shape) -> Shape:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def dense_strides(shape: Shape, order: Sequence[int]) -> Shape:
    """Dense strides for axes that are laid out in this order, the outermost first."""
    strides = dict(zip(order, contiguous_strides(tuple(shape[i] for i in order)), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))


class TracedSizes(Protocol):
    """The link from a tracer's sizes to the compiler's. `_fx/sizes.py` documents each method."""

    symbols: list[Expr]

    def nested(self) -> "TracedSizes": ...
    def shape(self, sizes: Iterable[Traced]) -> Shape: ...
    def knows(self, size: Traced) -> bool: ...
    def traced_value(self, size: Size) -> int | None: ...
    def depends_on_data(self, size: Size) -> bool: ...
    def new_symbol(self, low: int | None, high: int | None = None, *, backed: bool) -> Expr: ...
    def define(self, expr: Any, value: Size) -> Condition: ...
