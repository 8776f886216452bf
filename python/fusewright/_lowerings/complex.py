"""A complex value, as two real tensors, and the table of the ops that read or make one.

The graph IR has no complex dtype. In memory a complex tensor is *pairs*: a real tensor with a last
axis of 2, as `torch.view_as_real` shows it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch

from fusewright._lowerings.registry import Result
from fusewright._lowerings.shapes import Shape
from fusewright._lowerings.tensor import Operand, Tensor, concat


@dataclass(frozen=True, eq=False)
class Complex:
    real: Tensor
    imag: Tensor
    source: Tensor | None = None
    """The pairs that the parts were sliced from, if they were."""

    @staticmethod
    def of_pairs(pairs: Tensor) -> Complex:
        last = pairs.rank - 1
        real, imag = (pairs.narrow(last, i, 1).reshape(pairs.shape[:-1]) for i in (0, 1))
        return Complex(real, imag, pairs)

    def pairs(self) -> Tensor:
        if self.source is not None:
            return self.source
        return concat([part.unsqueeze(part.rank) for part in self.parts], self.real.rank)

    @property
    def parts(self) -> tuple[Tensor, Tensor]:
        return self.real, self.imag

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        real, imag = map(function, self.parts)
        return self if real is self.real and imag is self.imag else Complex(real, imag)

    def conj(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __mul__(self, other: Complex) -> Complex:
        (a, b), (c, d) = self.parts, other.parts
        return Complex(a * c - b * d, a * d + b * c)


ComplexOperand: TypeAlias = Complex | Operand | complex
ComplexLowering = TypeVar("ComplexLowering", bound=Callable[..., Any])

COMPLEX_LOWERINGS: dict[object, Callable[..., Any]] = {}
"""As `LOWERINGS`, for an op with a complex operand or result. Its `Result` is a `PartResult`."""


class PartResult(Result):
    """The type of either part of a complex result."""

    @property
    def dtype(self) -> torch.dtype:
        return self.traced[0].dtype.to_real()


def lowers_complex(*ops: object) -> Callable[[ComplexLowering], ComplexLowering]:
    def register(lowering: ComplexLowering) -> ComplexLowering:
        COMPLEX_LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


def pair_strides(strides: Sequence[Any]) -> Shape:
    """The strides of the pairs of a complex tensor that has these strides."""
    return (*(2 * step for step in strides), 1)
