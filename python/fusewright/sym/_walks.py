"""A graph, and two steppers with one interface: a shape propagator and an interpreter."""

from __future__ import annotations

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from fusewright import _native
from fusewright._base.dtypes import LONG_NAMES, SHORT_NAMES
from fusewright._base.errors import InvalidInputError
from fusewright._native import Expr
from fusewright.sym._facts import Size

if TYPE_CHECKING:
    import torch

T = TypeVar("T")


class Type(NamedTuple):
    dtype: str
    """As the graph's text names it: "f32", "i64", "bool"; "opaque" for a node with no tensor."""
    shape: tuple[Size, ...]


@dataclass(frozen=True)
class Node:
    index: int
    """The node is `%index` in the graph's text."""
    op: str
    operands: tuple[int, ...]
    type: Type
    source: str
    """The user's line, if that is known."""


Key: TypeAlias = Node | int


class Graph:
    """A graph of the compiler's primitives. `str` gives the text that it is parsed from."""

    def __init__(self, text: str) -> None:
        self._native = _native.Graph.parse(text)

    @classmethod
    def _wrap(cls, native: _native.Graph) -> Graph:
        graph = cls.__new__(cls)
        graph._native = native
        return graph

    def __str__(self) -> str:
        return str(self._native)

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(
            Node(index, op, tuple(operands), Type(dtype, tuple(shape)), source)
            for index, (op, operands, dtype, shape, source) in enumerate(self._native.nodes())
        )

    @property
    def inputs(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "input"]

    @property
    def outputs(self) -> list[Node]:
        return [self.nodes[index] for index in self._native.outputs()]

    @property
    def backed(self) -> dict[str, Expr]:
        """The symbols whose values come from the inputs, by name."""
        return {repr(symbol): symbol for symbol in self._native.backed()}

    @property
    def unbacked(self) -> dict[str, Expr]:
        """The symbols whose values a node computes at run time, by name."""
        return {repr(symbol): symbol for symbol in self._native.unbacked()}


class _Walk(ABC, Generic[T]):
    """`walk[node]` is a node's value so far. Assigning to it overrides what later steps see."""

    _kind: type[_native._Walk]

    def __init__(
        self, graph: Graph, inputs: Sequence[Any], symbols: Mapping[str, Size] | None = None
    ) -> None:
        """`symbols` gives values, by name, to the symbols that no input's shape determines."""
        self.graph = graph
        if len(inputs) != len(graph.inputs):
            raise InvalidInputError(f"got {len(inputs)} inputs, expected {len(graph.inputs)}")
        known = graph.backed | graph.unbacked
        if unknown := [name for name in symbols or {} if name not in known]:
            raise InvalidInputError(f"the graph has no symbols {unknown}, only {list(known)}")
        self._native = self._kind(
            graph._native,
            [self._encode(node, x) for node, x in zip(graph.inputs, inputs, strict=True)],
            {known[name]: value for name, value in (symbols or {}).items()},
        )

    @property
    def next(self) -> Node | None:
        """The node that the next step takes, or None at the end."""
        position = self._native.position()
        return self.graph.nodes[position] if position < len(self.graph.nodes) else None

    @property
    def symbols(self) -> dict[str, Size]:
        """The symbols that have a value so far."""
        return {repr(symbol): value for symbol, value in self._native.symbols().items()}

    def step(self) -> T:
        """Evaluate the next node, and return its value. After an error, that node is still next."""
        position = self._native.position()
        self._native.step()
        return self[position]

    def __iter__(self) -> Iterator[tuple[Node, T]]:
        while node := self.next:
            yield node, self.step()

    def run_until(self, node: Key) -> None:
        """Run up to the node, without evaluating it."""
        while self._native.position() < self._node(node).index:
            self._native.step()

    def run(self) -> list[T]:
        """Take the steps that are left, and return the outputs."""
        while self.next:
            self._native.step()
        return [self[node] for node in self.graph.outputs]

    def __getitem__(self, node: Key) -> T:
        return self._decode(self._native.get(self._node(node).index))

    def __setitem__(self, node: Key, value: Any) -> None:
        self._native.set(self._node(node).index, self._encode(self._node(node), value))

    def _node(self, key: Key) -> Node:
        return self.graph.nodes[key.index if isinstance(key, Node) else key]

    @abstractmethod
    def _encode(self, node: Node, value: Any) -> Any: ...

    @abstractmethod
    def _decode(self, value: Any) -> T: ...


class ShapePropagator(_Walk[Type]):
    """A walk whose values are types. Shapes, even symbolic ones, and tensors may stand for them."""

    _kind = _native.ShapePropagator

    def _encode(self, node: Node, value: Any) -> Any:
        return node.type.dtype, list(getattr(value, "shape", value))

    def _decode(self, value: Any) -> Type:
        return Type(value[0], tuple(value[1]))


class Interpreter(_Walk["torch.Tensor | None"]):
    """The reference interpreter: plain and slow. Its values are tensors, or None for no tensor.

    It cannot run a `host_call`: set that node to None, and each of its results to a tensor.
    """

    _kind = _native.Interpreter

    def _encode(self, node: Node, value: Any) -> Any:
        import torch

        if node.type.dtype == "opaque":
            return "opaque", [], b""
        if not isinstance(value, torch.Tensor):
            raise InvalidInputError(f"%{node.index}: expected a tensor")
        name = SHORT_NAMES.get(str(value.dtype).removeprefix("torch."))
        if not name or not value.is_cpu or value.layout != torch.strided or value.is_nested:
            raise InvalidInputError(
                f"%{node.index}: there are no kernels for {value.dtype} in the layout "
                f"{value.layout} on {value.device}"
            )
        dense = value.resolve_neg().contiguous()
        return name, value.shape, ctypes.string_at(dense.data_ptr(), dense.nbytes)

    def _decode(self, value: Any) -> torch.Tensor | None:
        import torch

        name, shape, data = value
        if name == "opaque":
            return None
        dtype = getattr(torch, LONG_NAMES[name])
        if not data:
            return torch.empty(shape, dtype=dtype)
        return torch.frombuffer(bytearray(data), dtype=dtype).view(shape)
