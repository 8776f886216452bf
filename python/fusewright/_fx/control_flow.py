"""`torch.cond` and `torch.while_loop`, whose subgraphs become regions.

A region gets all the symbols that its parent has so far. Other numbers, and the integers that a
loop changes, cross in tensors of rank 0. What a region returns is contiguous.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch.fx import Graph, Node

from fusewright._fx.emitter import FxEmitter
from fusewright._fx.nodes import is_symbolic_int, mutates_input, traced, used_items
from fusewright._fx.replay import attribute
from fusewright._fx.scope import Scope
from fusewright._lowerings.shapes import Shape, Size, contiguous_strides
from fusewright._lowerings.tensor import Tensor
from fusewright._native import Condition, Expr, indicator
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import DTYPE_NAMES


class Translator(Protocol):
    """The part of the translator that a region needs, from its parent's and from its own."""

    emitter: FxEmitter
    scope: Scope

    def nested(self) -> Translator: ...
    def walk(self, graph: Graph) -> list[Node]: ...
    def operand(self, node: Node, /) -> Any: ...
    def condition(self, claim: Any, /) -> Condition: ...
    def locate(self, node: Node, /) -> None: ...


@dataclass(frozen=True)
class _Operand:
    tensor: Tensor
    strides: Shape


class _Region:
    def __init__(
        self, parent: Translator, subgraph: Node, operands: Sequence[_Operand | Size]
    ) -> None:
        self.translator = parent.nested()
        self.emitter = self.translator.emitter
        self.graph = self.emitter.graph
        fx = attribute(subgraph).graph
        if any(map(mutates_input, fx.nodes)):
            raise Declined("there is no kernel for a subgraph that changes its inputs")

        for symbol in parent.emitter.sizes.symbols:
            self.graph.add_size_input(symbol)
        given = [self._input(x) if isinstance(x, _Operand) else x for x in operands]
        for node, x in zip(fx.find_nodes(op="placeholder"), given, strict=True):
            self._receive(node, x)
        self.translator.walk(fx)
        returned = fx.output_node().args[0]
        self.results: Sequence[Any] = returned if isinstance(returned, list | tuple) else [returned]

    def _input(self, operand: _Operand) -> _Operand:
        x = operand.tensor
        value = self.emitter.builder.input(DTYPE_NAMES[x.dtype], x.shape, operand.strides, "")
        return _Operand(Tensor(self.emitter, value, x.dtype), operand.strides)

    def _receive(self, node: Node, x: _Operand | Size) -> None:
        if is_symbolic_int(node):
            self.emitter.define(traced(node), x.tensor.item() if isinstance(x, _Operand) else x)
        elif isinstance(x, _Operand):
            for theirs, ours in zip(
                getattr(traced(node), "shape", ()), x.tensor.shape, strict=True
            ):
                if not self.emitter.sizes.knows(theirs):
                    self.emitter.define(theirs, ours)
            self.translator.scope.values[node] = x.tensor

    def value(self, number: int) -> Any:
        result = self.results[number]
        return self.translator.operand(result) if isinstance(result, Node) else result

    def add_output(self, x: Tensor) -> None:
        self.graph.add_output(x.value, contiguous_strides(x.shape))


def _operand(parent: Translator, given: object, *, carried: bool = False) -> _Operand | Size:
    x: Any = parent.operand(given) if isinstance(given, Node) else given
    if carried and isinstance(x, int | Expr):
        x = parent.emitter.tensor(x, torch.int64)
    if isinstance(x, int | Expr):
        return x
    if not isinstance(x, Tensor):
        raise Declined(f"there is no kernel for a subgraph that takes a {type(x).__name__}")
    strides = parent.scope.strides_as_given(given) if isinstance(given, Node) else None
    return _Operand(x, contiguous_strides(x.shape) if carried or strides is None else strides)


def _tensors(operands: Sequence[_Operand | Size]) -> tuple[list[int], list[Shape]]:
    tensors = [x for x in operands if isinstance(x, _Operand)]
    return [x.tensor.value for x in tensors], [x.strides for x in tensors]


def _result(parent: Translator, call: int, number: int, dtype: torch.dtype, shape: Shape) -> Tensor:
    layout = shape, contiguous_strides(shape)
    value = parent.emitter.builder.result(call, number, DTYPE_NAMES[dtype], *layout)
    return Tensor(parent.emitter, value, dtype)


def _cond(parent: Translator, node: Node) -> None:
    arguments: Any = node.args
    claim, if_true, if_false, given = arguments
    operands = [_operand(parent, x) for x in given]
    parent.locate(node)
    condition = parent.condition(claim)
    sizes = parent.emitter.sizes
    symbols = list(sizes.symbols)
    regions = [_Region(parent, subgraph, operands) for subgraph in (if_true, if_false)]

    # The sizes that the branches disagree on, each with its value in either.
    open_sizes: list[tuple[Any, Sequence[Size]]] = []
    tensors = []
    for item, number in used_items(node).items():
        values = [region.value(number) for region in regions]
        if is_symbolic_int(item):
            open_sizes.append((traced(item), values))
        elif isinstance(traced(item), torch.Tensor):
            tensors.append(item)
            both = zip(*(x.shape for x in values), strict=True)
            open_sizes += zip(traced(item).shape, both, strict=True)
            for region, x in zip(regions, values, strict=True):
                region.add_output(x)
        else:
            raise Declined("there is no kernel for a branch that returns a Python object")
    binds = sizes.declare([size for size, _ in open_sizes])
    for position in binds:
        for region, size in zip(regions, open_sizes[position][1], strict=True):
            region.graph.add_size_output(size)

    call = parent.emitter.builder.branch(
        condition,
        regions[0].graph,
        regions[1].graph,
        *_tensors(operands),
        symbols,
        [*binds.values()],
    )
    for number, item in enumerate(tensors):
        fake = traced(item)
        parent.scope.values[item] = _result(
            parent, call, number, fake.dtype, sizes.shape(fake.shape)
        )


def _while_loop(parent: Translator, node: Node) -> None:
    arguments: Any = node.args
    test_graph, body_graph, initial, constant = arguments
    carried: list[Any] = [_operand(parent, x, carried=True) for x in initial]
    operands = carried + [_operand(parent, x) for x in constant]
    test, body = (_Region(parent, subgraph, operands) for subgraph in (test_graph, body_graph))
    test.graph.add_size_output(indicator(test.translator.condition(test.results[0])))
    for number, before in enumerate(x.tensor for x in carried):
        body.add_output(body.emitter.tensor(body.value(number), before.dtype).reshape(before.shape))

    parent.locate(node)
    symbols = parent.emitter.sizes.symbols
    call = parent.emitter.builder.loop(test.graph, body.graph, *_tensors(operands), symbols)
    last = [_result(parent, call, i, x.tensor.dtype, x.tensor.shape) for i, x in enumerate(carried)]
    for item, number in used_items(node).items():
        if is_symbolic_int(item):
            parent.emitter.define(traced(item), last[number].item())
        else:
            parent.scope.values[item] = last[number]


CONTROL_FLOW: dict[object, Callable[[Translator, Node], None]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
}
