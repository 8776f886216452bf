"""A value of the graph IR, with operators, so that lowerings read like mathematics.

Operators broadcast, and convert numbers to the tensors' dtype. They never promote tensors.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Self, TypeAlias

import torch

from fusewright import _native
from fusewright._lowerings.shapes import ALWAYS, Shape, Size, Traced, TracedSizes, product
from fusewright._native import INDEXED, Condition, Expr, equal, size_max
from fusewright._torch.device import CPU, Device
from fusewright._torch.dtypes import (
    DTYPE_NAMES,
    compute_type,
    encode,
    is_float8,
    lowest_boundary_is_midway,
    raw_bytes,
    saturates,
)


class Emitter:
    """Makes the tensors that have no operands, and the statements about sizes."""

    def __init__(
        self,
        sizes: TracedSizes,
        *,
        guarded: bool,
        device: Device = CPU,
        may_fall_back: bool = False,
    ) -> None:
        self.graph = _native.Graph()
        self.builder = (_native.CudaBuilder if device.is_gpu else _native.Builder)(self.graph)
        self.sizes = sizes
        self.device = device
        self.guarded = guarded
        """Whether Dynamo's guards check all that tracing assumed of the inputs' sizes."""
        self.may_fall_back = may_fall_back
        """Whether an op that has a kernel may be declined, where PyTorch's is faster."""
        self.keys: Iterator[Tensor] | None = None
        """A Philox key for each random op, in a graph that can take a seed."""

    def nested(self) -> Self:
        """The emitter of a region."""
        return type(self)(
            self.sizes.nested(),
            guarded=self.guarded,
            device=self.device,
            may_fall_back=self.may_fall_back,
        )

    def require(self, condition: Condition, reason: str = "") -> None:
        if condition is not ALWAYS:
            self.builder.check(condition, reason, False)

    def assume(self, condition: Condition) -> None:
        """Check at run time what tracing assumed, since it takes sizes for 2 or more."""
        if not self.guarded and condition is not ALWAYS:
            self.builder.check(condition, "its shape was worked out for other sizes", True)

    def define(self, traced: Traced, size: Size) -> None:
        """Give a size of PyTorch's its value, or check the one that it has."""
        if isinstance(traced, int):
            self.require(equal(traced, size))
        else:
            self.require(self.sizes.define(traced.node.expr, size))

    def tensor(self, operand: Operand, dtype: torch.dtype) -> Tensor:
        if isinstance(operand, Tensor):
            return operand.cast(dtype)
        if isinstance(operand, Expr):
            return Tensor(self, self.builder.size(operand), torch.int64).cast(dtype)
        wide = torch.float32 if is_float8(dtype) else compute_type(dtype)
        value = self.builder.constant(DTYPE_NAMES[wide], (), encode(operand, wide))
        return Tensor(self, value, wide).cast(dtype)

    def full(self, shape: Sequence[Size], fill: Operand, dtype: torch.dtype) -> Tensor:
        return self.tensor(fill, dtype).broadcast_to(shape)

    def iota(self, length: Size) -> Tensor:
        return Tensor(self, self.builder.iota(length), torch.int64)

    def positions(self, shape: Sequence[Size], axis: int) -> Tensor:
        """Each element's index along `axis`."""
        return self.iota(shape[axis]).along(axis, len(shape)).broadcast_to(shape)

    def constant(self, data: torch.Tensor) -> Tensor:
        value = self.builder.constant(DTYPE_NAMES[data.dtype], data.shape, raw_bytes(data))
        return Tensor(self, value, data.dtype)


class Tensor:
    __slots__ = ("dtype", "emitter", "is_number", "permutes", "shape", "strides", "value")

    def __init__(
        self, emitter: Emitter, value: int, dtype: torch.dtype, *, is_number: bool = False
    ) -> None:
        self.emitter = emitter
        self.value = value
        self.dtype = dtype
        self.shape: Shape = tuple(emitter.builder.shape(value))
        self.is_number = is_number
        """Whether the tensor stands for a Python float or bool that is known only at run time."""
        self.strides: Shape | None = None
        """An input's strides. With these, or as what it `permutes`, a region takes it uncopied."""
        self.permutes: tuple[Tensor, Sequence[int]] | None = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def builder(self) -> _native.Builder:
        return self.emitter.builder

    def derived(self, value: int, dtype: torch.dtype | None = None) -> Tensor:
        return Tensor(self.emitter, value, dtype or self.dtype)

    def axis(self, dim: int) -> int:
        """PyTorch's `dim`, which may count from the end, and treats rank 0 as rank 1."""
        return dim % max(self.rank, 1)

    def resized(self, axis: int, size: Size) -> Shape:
        return (*self.shape[:axis], size, *self.shape[axis + 1 :])

    def cast(self, dtype: torch.dtype) -> Tensor:
        if dtype == self.dtype and not self.is_number:
            return self
        if dtype == self.dtype:
            return self.derived(self.value)
        x = self
        if saturates(dtype):
            x = minimum(
                maximum(x.cast(torch.float32), torch.finfo(dtype).min), torch.finfo(dtype).max
            )
        if dtype == torch.float8_e8m0fnu and lowest_boundary_is_midway():
            x = x.cast(torch.float32)
            x = where(abs(x) < 1.5 * 2.0**-127, 0, x)
        return x.derived(x.builder.cast(x.value, DTYPE_NAMES[dtype]), dtype)

    def copy(self, reason: str) -> Tensor:
        return self.derived(self.builder.copy(self.value, reason))

    def widen(self) -> Tensor:
        return self.cast(compute_type(self.dtype))

    def bitcast(self, dtype: torch.dtype) -> Tensor:
        return self.derived(self.builder.bitcast(self.value, DTYPE_NAMES[dtype]), dtype)

    def reshape(self, shape: Sequence[Size]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        return self.derived(self.builder.reshape(self.value, shape))

    def flatten(self) -> Tensor:
        return self.reshape([product(self.shape)])

    def move_axis(self, source: int, destination: int) -> Tensor:
        others = [axis for axis in range(self.rank) if axis != source]
        return self.permute([*others[:destination], source, *others[destination:]])

    def unsqueeze(self, axis: int) -> Tensor:
        return self.reshape((*self.shape[:axis], 1, *self.shape[axis:]))

    def along(self, axis: int, rank: int) -> Tensor:
        """Reshape to `rank` axes, with its own from `axis` on and the others of size 1."""
        return self.reshape((1,) * axis + self.shape + (1,) * (rank - axis - self.rank))

    def permute(self, axes: Sequence[int]) -> Tensor:
        permuted = self.derived(self.builder.permute(self.value, axes))
        permuted.permutes = self, axes
        return permuted

    def broadcast_to(self, shape: Sequence[Size]) -> Tensor:
        x = self.along(len(shape) - self.rank, len(shape))
        for axis, (have, want) in enumerate(zip(x.shape, shape, strict=True)):
            if have not in (1, want):
                x = x._stretch(axis, want)
        if x.shape == tuple(shape):
            return x
        return x.derived(x.builder.broadcast(x.value, shape))

    def _stretch(self, axis: int, size: Size) -> Tensor:
        """Broadcast an axis that PyTorch's guards, unseen here, make either 1 or `size` long."""
        have = self.shape[axis]
        if self.emitter.sizes.traced_value(have) not in (1, None):
            return self.reshape(self.resized(axis, size))
        self.emitter.require(equal(have, 1) | equal(have, size), "the shapes do not broadcast")
        return self.take(axis, minimum(self.emitter.iota(size), have - 1))

    def narrow(self, axis: int, start: Size, length: Size, step: int = 1) -> Tensor:
        if (start, length, step) == (0, self.shape[axis], 1):
            return self
        return self.slice(axis, start, length, step)

    def slice(self, axis: int, start: Size, length: Size, step: int) -> Tensor:
        starts = [start if i == axis else 0 for i in range(self.rank)]
        steps = [step if i == axis else 1 for i in range(self.rank)]
        shape = self.resized(axis, length)
        return self.derived(self.builder.slice(self.value, starts, steps, shape))

    def windows(self, axis: int, size: Size, step: Size = 1, dilation: Size = 1) -> Tensor:
        """The axis then counts the windows that fit, and a new last axis runs through each."""
        return self.derived(self.builder.windows(self.value, axis, size, step, dilation))

    def pad(self, axis: int, before: Size, after: Size, fill: Operand = 0) -> Tensor:
        """A negative width cuts elements off."""
        cut_before, cut_after = size_max(-before, 0), size_max(-after, 0)
        kept = self.narrow(axis, cut_before, self.shape[axis] - cut_before - cut_after)
        first, last = (
            self.emitter.full(self.resized(axis, size_max(width, 0)), fill, self.dtype)
            for width in (before, after)
        )
        return concat([first, kept, last], axis)

    def gather(
        self,
        indices: Iterable[Tensor],
        axes: Sequence[int],
        *,
        wraps: bool = False,
        index_error: bool = False,
    ) -> Tensor:
        values = [index.value for index in indices]
        return self.derived(self.builder.gather(self.value, values, axes, wraps, index_error))

    def take(
        self, axis: int, index: Tensor, *, wraps: bool = False, index_error: bool = False
    ) -> Tensor:
        """Replace `axis` by the axes of `index`."""
        shape = (*self.shape[:axis], *index.shape, *self.shape[axis + 1 :])
        index_everywhere = index.cast(torch.int64).along(axis, len(shape)).broadcast_to(shape)
        axes = [*range(axis), INDEXED, *range(axis + index.rank, len(shape))]
        return self.gather([index_everywhere], axes, wraps=wraps, index_error=index_error)

    def scatter(
        self,
        updates: Tensor,
        indices: Iterable[Tensor],
        axes: Sequence[int],
        *,
        combine: str | None = None,
        wraps: bool = False,
    ) -> Tensor:
        values = [index.value for index in indices]
        source = updates.cast(self.dtype).value
        reduction = combine and self._reduction(combine)
        return self.derived(
            self.builder.scatter(self.value, source, values, axes, reduction, wraps)
        )

    def scan(self, op: str, axis: int) -> Tensor:
        """Each element becomes the reduction of those up to it."""
        return self.derived(self.builder.scan(self._reduction(op), self.value, axis))

    def _reduction(self, op: str) -> str:
        of_bools = {"sum": "reduce_max", "prod": "reduce_min"}
        return of_bools.get(op, op) if self.dtype == torch.bool else op

    def item(self, low: int | None = None, high: int | None = None) -> Expr:
        """The tensor's one element as an unbacked size, whose bounds are checked at run time."""
        symbol = self.emitter.sizes.new_symbol(low, high, backed=False)
        self.builder.bind(self.cast(torch.int64).reshape(()).value, symbol)
        return symbol

    def truth(self) -> Condition:
        return equal(self.cast(torch.bool).item(0, 1), 1)

    def reduce(self, op: str, axes: Sequence[int]) -> Tensor:
        """The reduced axes stay, with size 1."""
        if not axes:
            return self
        kept = [1 if axis in axes else size for axis, size in enumerate(self.shape)]
        return self.derived(self.builder.reduce(op, self.value, sorted(axes))).reshape(kept)

    def __matmul__(self, other: Tensor) -> Tensor:
        other = other.reshape((*self.shape[:-2], self.shape[-1], other.shape[-1]))
        return self.derived(self.builder.matmul(self.value, other.value))

    def __neg__(self) -> Tensor:
        return apply("neg", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    def __add__(self, other: Operand) -> Tensor:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Tensor:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return apply("div", other, self)

    def __and__(self, other: Operand) -> Tensor:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Tensor:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Tensor:
        return apply("xor", self, other)

    def __lt__(self, other: Operand) -> Tensor:
        return _compare("less", self, other)

    def __le__(self, other: Operand) -> Tensor:
        return _compare("less_equal", self, other)

    def __gt__(self, other: Operand) -> Tensor:
        return _compare("less", other, self)

    def __ge__(self, other: Operand) -> Tensor:
        return _compare("less_equal", other, self)

    def eq(self, other: Operand) -> Tensor:
        return _compare("equal", self, other)

    def ne(self, other: Operand) -> Tensor:
        return _compare("not_equal", self, other)

    def isnan(self) -> Tensor:
        return self.ne(self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no value at compile time")


Operand: TypeAlias = Tensor | Expr | float


def _same_dtype(operands: Sequence[Operand]) -> list[Tensor]:
    tensors = [x for x in operands if isinstance(x, Tensor)]
    model = min(tensors, key=lambda x: x.is_number)
    return [
        x if isinstance(x, Tensor) and not x.is_number else model.emitter.tensor(x, model.dtype)
        for x in operands
    ]


def common_shape(tensors: Sequence[Tensor]) -> Shape:
    shape: list[Size] = [1] * max(x.rank for x in tensors)
    for x in tensors:
        for axis, size in enumerate(x.shape, len(shape) - x.rank):
            if shape[axis] == 1:
                shape[axis] = size
    return tuple(shape)


def _elementwise(op: str, tensors: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    shape = common_shape(tensors)
    values = [x.broadcast_to(shape).value for x in tensors]
    return tensors[0].derived(tensors[0].builder.elementwise(op, values), dtype)


def _compare(op: str, a: Operand, b: Operand) -> Tensor:
    return _elementwise(op, _same_dtype((a, b)), torch.bool)


def apply(op: str, *operands: Operand) -> Tensor:
    """An elementwise primitive whose result has its operands' dtype."""
    tensors = _same_dtype(operands)
    return _elementwise(op, tensors, tensors[0].dtype)


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    a, b = _same_dtype((a, b))
    return _elementwise("where", (condition, a, b), a.dtype)


def maximum(a: Operand, b: Operand) -> Tensor:
    return apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return apply("min", a, b)


def exp(x: Tensor) -> Tensor:
    return apply("exp", x)


def log(x: Tensor) -> Tensor:
    return apply("log", x)


def sqrt(x: Tensor) -> Tensor:
    return apply("sqrt", x)


def concat(pieces: Sequence[Tensor], axis: int) -> Tensor:
    first, *rest = [piece for piece in pieces if piece.shape[axis] != 0] or pieces[:1]
    if not rest:
        return first
    values = [piece.reshape(first.resized(axis, piece.shape[axis])).value for piece in rest]
    return first.derived(first.builder.concat([first.value, *values], axis))
