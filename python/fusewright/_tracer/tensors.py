"""Tensors that have a type but no data: those in the graph's metadata, and those that code runs on.

PyTorch's C++ asks them for every size, so they need no symbolic metadata of its kind.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, Self

import torch
from torch.fx import Node

from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Size, product
from fusewright._native import less_equal
from fusewright._torch.private import disabled_torch_function, new_wrapper
from fusewright._tracer import layouts
from fusewright._tracer.layouts import TensorType
from fusewright._tracer.lines import is_called_by_traced_code
from fusewright._tracer.refusals import Failed, Untraceable
from fusewright._tracer.symbols import GuardedSymbols, Symbols


class Recorder(Protocol):
    symbols: Symbols

    def number(self, size: Size) -> Any: ...


class Typed(torch.Tensor):
    """What the importer reads of a fake tensor."""

    __torch_function__: Any = disabled_torch_function
    _recorder: Recorder
    _type: TensorType

    @classmethod
    def of(cls, recorder: Recorder, tensor_type: TensorType) -> Self:
        x: Self = new_wrapper(cls, tensor_type)
        x._recorder, x._type = recorder, tensor_type
        return x

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if op not in QUERIES:
            raise RuntimeError(f"{op} was given a traced tensor outside of its trace")
        return QUERIES[op](*args, **(kwargs or {}))

    def _numbers(self, sizes: Sequence[Size]) -> list[Any]:
        return [self._recorder.number(self._recorder.symbols.settle(size)) for size in sizes]

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size(self._numbers(self._type.shape))

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return len(self._type.shape)

    def dim(self) -> int:
        return len(self._type.shape)

    def size(self, dim: Any = None) -> Any:
        return self.shape if dim is None else self._numbers([self._type.shape[int(dim)]])[0]

    def stride(self, dim: Any = None) -> Any:
        strides = tuple(self._numbers(self._type.strides))
        return strides if dim is None else strides[dim]

    def numel(self) -> Any:
        return self._numbers([product(self._type.shape)])[0]

    def storage_offset(self) -> Any:
        return self._numbers([self._type.offset])[0]

    def untyped_storage(self) -> Any:
        return SimpleNamespace(nbytes=lambda: self._numbers([self._type.storage_bytes])[0])

    def is_contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
        return layouts.is_contiguous(self._recorder.symbols, self._type, memory_format)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"<traced {self._type}>"


class View(NamedTuple):
    """One step from a storage to a tensor that shows it."""

    op: Any
    arguments: tuple[Any, ...]
    """Those after the tensor."""
    result: TensorType


@dataclass(eq=False)
class Storage:
    """The memory that aliases share. A write gives it a new value, and never changes an old one."""

    value: Node
    type: TensorType
    placeholder: Node | None = None
    """Set if the memory is the caller's."""
    writes: int = 0
    refuse_write: Callable[[], None] | None = None
    twins: list[tuple[weakref.ref[Storage], Sequence[Size]]] = field(default_factory=list)
    """Copies that eager would not have made, if one of these sizes were 1."""
    copied_sizes: Sequence[Size] = ()
    """Likewise, if `reshape` made this copy. Eager's view might not be contiguous."""


class Traced(Typed):
    """A tensor as the traced code has it: a chain of views of a storage."""

    TEXT = "<a traced tensor>"
    """What any tensor prints as. A trace that lets this out is no good."""

    _storage: Storage
    _views: tuple[View, ...]
    _node: Node
    _writes: int
    """The storage's count of writes when `_node` was made."""
    _shows_learner = False
    """Whether it is the caller's tensor that requires grad, or a view of one."""

    @property
    def requires_grad(self) -> bool:
        """Only Python code hears of the caller's flag. To PyTorch's C++ no gradient is wanted."""
        return self._shows_learner or self.is_new_leaf()

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def is_new_leaf(self) -> bool:
        """Whether the traced code has made it require grad."""
        return super().requires_grad

    def is_contiguous(self, memory_format: torch.memory_format = torch.contiguous_format) -> bool:
        """To an op, a copy too many is harmless. The traced code gets eager's answer."""
        symbols = self._recorder.symbols
        if not (isinstance(symbols, GuardedSymbols) and is_called_by_traced_code(sys._getframe(1))):
            return super().is_contiguous(memory_format)
        if any(symbols.choose(less_equal(size, 1)) for size in self._storage.copied_sizes):
            raise Failed("it asks for the layout of a tensor that is a copy only for larger sizes")
        return symbols.choose(layouts.contiguity(self._type, memory_format))

    def _numbers(self, sizes: Sequence[Size]) -> list[Any]:
        return [self._recorder.number(self._recorder.symbols.simplify(size)) for size in sizes]

    def __repr__(self) -> str:  # type: ignore[override]
        return self.TEXT

    def untyped_storage(self) -> Any:
        raise Untraceable("it reads a tensor's memory")

    def storage_offset(self) -> Any:
        self.require_own_storage()
        return super().storage_offset()

    def require_own_storage(self) -> None:
        if self._storage.placeholder:
            raise Untraceable("it reads where an input lies in its storage")


def _values(sizes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(map(int, sizes))


def _is_dense(x: Typed) -> bool:
    symbols = x._recorder.symbols
    return layouts.is_dense_in(
        symbols, x._type, layouts.memory_order(symbols, x._type.shape, [x._type])
    )


QUERIES: dict[Any, Callable[..., Any]] = {
    aten.dim.default: lambda x: x.dim(),
    aten.is_contiguous.default: Typed.is_contiguous,
    aten.is_contiguous.memory_format: Typed.is_contiguous,
    aten.is_non_overlapping_and_dense.default: _is_dense,
    aten.is_strides_like_format.default: lambda x, wanted: (
        layouts.suggested_format(x._recorder.symbols, x._type) == wanted
    ),
    aten.numel.default: lambda x: int(x.numel()),
    aten.size.default: lambda x: _values(x.shape),
    aten.storage_offset.default: lambda x: int(Typed.storage_offset(x)),
    aten.stride.default: lambda x: _values(x.stride()),
    aten.sym_is_contiguous.default: Typed.is_contiguous,
    aten.sym_numel.default: lambda x: x.numel(),
    aten.sym_size.default: lambda x: tuple(x.shape),
    aten.sym_storage_offset.default: Typed.storage_offset,
    aten.sym_stride.default: lambda x: x.stride(),
}
"""How PyTorch's C++ reads a tensor's metadata."""
