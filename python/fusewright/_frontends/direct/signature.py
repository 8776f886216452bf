"""`Dim`, `DTypeVar` and `Tensor`: the vocabulary of typed signatures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, TypeGuard

from fusewright._base.errors import InvalidInputError
from fusewright._base.torch_release import require_torch

if TYPE_CHECKING:
    import torch


class _Arithmetic:
    """Arithmetic that builds `a * dim + b`, which the runtime can solve for `dim`."""

    @property
    def formula(self) -> Formula:
        raise NotImplementedError

    def __add__(self, other: int) -> Formula:
        return self._then(1, other)

    def __sub__(self, other: int) -> Formula:
        return self._then(1, -other if is_int(other) else other)

    def __mul__(self, other: int) -> Formula:
        return self._then(other, 0)

    __radd__, __rmul__ = __add__, __mul__

    def _then(self, scale: int, shift: int) -> Formula:
        if not (is_int(scale) and is_int(shift) and scale > 0):
            raise InvalidInputError(
                f"a size made from {self.formula} must be a * {self.formula.dim.name} + b, "
                "for ints a and b with a > 0"
            )
        own = self.formula
        return Formula(own.dim, own.scale * scale, own.shift * scale + shift)


@dataclass(frozen=True)
class Dim(_Arithmetic):
    """A size that each call may choose, from `min` to `max` inclusive.

    Wherever it appears in one signature, it is the same size.
    """

    name: str
    _: KW_ONLY
    min: int = 0
    max: int | None = None

    def __post_init__(self) -> None:
        _check_name("Dim", self.name)
        if not is_int(self.min) or self.min < 0:
            raise InvalidInputError(f"{self.name} has min={self.min!r}, expected an int from 0 up")
        if self.max is not None and (not is_int(self.max) or self.max < self.min):
            raise InvalidInputError(
                f"{self.name} has max={self.max!r}, expected None or an int from {self.min} up"
            )

    @property
    def formula(self) -> Formula:
        return Formula(self, 1, 0)


@dataclass(frozen=True, repr=False)
class Formula(_Arithmetic):
    dim: Dim
    scale: int
    shift: int

    @property
    def formula(self) -> Formula:
        return self

    def __repr__(self) -> str:
        factor = f"{self.scale} * " if self.scale != 1 else ""
        term = f" {'+' if self.shift > 0 else '-'} {abs(self.shift)}" if self.shift else ""
        return factor + self.dim.name + term


@dataclass(frozen=True, init=False)
class DTypeVar:
    """One of several dtypes. Each gets an overload, and the call's arguments pick one."""

    name: str
    dtypes: tuple[torch.dtype, ...]

    def __init__(self, name: str, *dtypes: torch.dtype) -> None:
        _check_name("DTypeVar", name)
        if not dtypes or not all(map(_is_dtype, dtypes)):
            raise InvalidInputError(f"{name} has {list(dtypes)}, expected one or more torch dtypes")
        object.__setattr__(self, "name", name)
        object.__setattr__(self, "dtypes", tuple(dict.fromkeys(dtypes)))


@dataclass(frozen=True, repr=False)
class Tensor:
    """The annotation of a tensor argument. An int in the shape is a fixed size."""

    shape: Sequence[int | Dim | Formula]
    dtype: torch.dtype | DTypeVar

    def __post_init__(self) -> None:
        if not isinstance(self.shape, list | tuple):
            raise InvalidInputError(f"the shape is {self.shape!r}, expected a list of sizes")
        for axis, size in enumerate(self.shape):
            if not (isinstance(size, Dim | Formula) or (is_int(size) and size >= 0)):
                raise InvalidInputError(
                    f"dimension {axis} is {size!r}, expected a Dim or an int from 0 up"
                )
        if not (isinstance(self.dtype, DTypeVar) or _is_dtype(self.dtype)):
            raise InvalidInputError(
                f"the dtype is {self.dtype!r}, expected a torch dtype or a DTypeVar"
            )
        object.__setattr__(self, "shape", tuple(self.shape))

    def __repr__(self) -> str:
        shape = [size if isinstance(size, int) else size.formula for size in self.shape]
        dtype = self.dtype.name if isinstance(self.dtype, DTypeVar) else self.dtype
        return f"Tensor({shape}, {dtype})"


def is_int(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def _is_dtype(value: object) -> bool:
    require_torch("a typed signature")
    import torch

    return isinstance(value, torch.dtype)


def _check_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise InvalidInputError(f"a {kind} is named {name!r}, expected an identifier")
