"""The table of lowerings: functions that build one ATen op from primitives.

A lowering takes a `Result`, then the op's arguments as its schema orders them. It returns a tensor,
or one for each result. The importer casts and reshapes these to the traced types, so a lowering may
leave a 16-bit result in float32, and reduced axes in place. Where a traced size depends on data,
the lowering's own shape defines it, and `Result.shape` has no answer.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import torch

from fusewright._lowerings.shapes import Shape
from fusewright._lowerings.tensor import Emitter, Operand, Tensor
from fusewright._native import Expr
from fusewright._torch.dtypes import compute_type

aten = torch.ops.aten

# One of several results. A function is called only if the graph uses that result. None stands for
# one that the lowering cannot give: the op falls back if it is used.
Item: TypeAlias = Tensor | Callable[[], Tensor] | None
Lowering: TypeAlias = Callable[..., Tensor | Sequence[Item]]
Formula = TypeVar("Formula", bound=Callable[..., Tensor])
AnyLowering = TypeVar("AnyLowering", bound=Lowering)

LOWERINGS: dict[object, Lowering] = {}


@dataclass(frozen=True)
class Result:
    """The traced types of an op's results, which decide type promotion and shapes."""

    emitter: Emitter
    traced: Sequence[torch.Tensor]
    unused: frozenset[int] = frozenset()
    """Those of several results that nothing reads. No pass drops a loop that computes one."""

    @property
    def dtype(self) -> torch.dtype:
        return self.traced[0].dtype

    @cached_property
    def shapes(self) -> list[Shape]:
        return [self.emitter.sizes.shape(fake.shape) for fake in self.traced]

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def promote(self, operand: Operand) -> Tensor:
        """The operand in the result's dtype and shape."""
        return self.emitter.full(self.shape, operand, self.dtype)

    def widen(self, operand: Operand) -> Tensor:
        """Like `promote`, but 16-bit floats become float32, and scalars keep that precision."""
        if isinstance(operand, Tensor) and operand.rank:
            operand = operand.cast(self.dtype)
        return self.emitter.full(self.shape, operand, compute_type(self.dtype))


def lowers(*ops: object) -> Callable[[AnyLowering], AnyLowering]:
    def register(lowering: AnyLowering) -> AnyLowering:
        LOWERINGS.update(dict.fromkeys(ops, lowering))
        return lowering

    return register


def pointwise(*ops: object, wide: bool = False) -> Callable[[Formula], Formula]:
    """Register a formula, whose positional operands are first promoted, or else widened."""
    prepare = Result.widen if wide else Result.promote

    def register(formula: Formula) -> Formula:
        @lowers(*ops)
        def lowering(out: Result, *args: Any, **kwargs: Any) -> Tensor:
            operands = [
                prepare(out, x) if isinstance(x, Tensor | Expr | int | float) else x for x in args
            ]
            return formula(*operands, **kwargs)

        return formula

    return register
