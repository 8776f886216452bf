"""Builds the FX graph, and runs parts of it when the traced code branches on a tensor's value."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from fusewright._fx.native_sizes import mark_native
from fusewright._fx.nodes import traced
from fusewright._lowerings.assertions import assume
from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Size
from fusewright._native import Condition, Expr
from fusewright._torch.private import in_plain_eager, lazy_graph_module
from fusewright._tracer.layouts import TensorType, type_of
from fusewright._tracer.lines import current_stack, here
from fusewright._tracer.numbers import SYMBOLIC, Number
from fusewright._tracer.refusals import Untraceable
from fusewright._tracer.symbols import Choice, GuardedSymbols, Symbols
from fusewright._tracer.tensors import Typed

_OPERATORS = {"min": torch.sym_min, "max": torch.sym_max}
_FAILED_CHECK = "Runtime assertion failed"


@dataclass
class Region:
    """The whole graph, or a branch or a loop's body within it."""

    parent: Region | None = None
    graph: Graph = field(default_factory=Graph)
    attributes: dict[str, Any] = field(default_factory=dict)
    borrowed: dict[Node, Node] = field(default_factory=dict)
    """For each of the parent's nodes that it uses, the placeholder."""
    formulas: dict[Expr | Condition, Node] = field(default_factory=dict)
    effects: list[Node] = field(default_factory=list)
    """The nodes that stay even if nothing reads them."""

    def placeholder(self, name: str, value: Any, after: Node | None) -> Node:
        with self.graph.inserting_after(after) if after else self.graph.inserting_before():
            node = self.graph.placeholder(name)
        node.meta["val"] = value
        return node

    def last_placeholder(self) -> Node | None:
        return max(self.graph.find_nodes(op="placeholder", sort=False), default=None)

    def finish(self, results: Any) -> GraphModule:
        self.graph.output(results)
        effects = set(self.effects)
        for node in reversed(self.graph.nodes):
            if not (node.users or node in effects or node.op in ("placeholder", "output")):
                self.graph.erase_node(node)
        return mark_native(lazy_graph_module(self.attributes, self.graph))


class Recorder:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        symbols.check, symbols.compute = self._check, self._value_of
        self.root = self.region = Region()
        self.examples: dict[Node, Any] = {}
        """The real values of the inputs, and of the nodes that were run and may be needed again."""
        self.has_checks = False
        """Whether the graph may find, as it runs, that another trace is the right one."""
        self.in_use: Callable[[], Collection[Node]] = tuple
        self._homes: dict[Expr, Region] = {}
        self._sources: dict[Expr, Callable[[], Node]] = {}
        self._typed: dict[TensorType, Typed] = {}
        self._numbers: dict[Expr, torch.SymInt] = {}

    def number(self, size: Size) -> Any:
        if isinstance(size, int):
            return size
        if size not in self._numbers:
            self._numbers[size] = Number(self, int, size).wrapped()
        return self._numbers[size]

    def typed(self, tensor_type: TensorType) -> Typed:
        if tensor_type not in self._typed:
            self._typed[tensor_type] = Typed.of(self, tensor_type)
        return self._typed[tensor_type]

    def emit(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any], value: Any) -> Node:
        """The operands are nodes, numbers and constants, or lists of those."""
        operands = tuple(map(self.operand, args))
        named = {name: self.operand(x) for name, x in kwargs.items()}
        name = getattr(target, "_opname", None) or target.__name__
        node = self.region.graph.create_node("call_function", target, operands, named, name)
        node.meta["val"], node.meta["stack_trace"] = value, current_stack()
        return node

    def attribute(self, value: Any) -> Node:
        """A constant tensor, or a region's module."""
        name = f"constant{len(self.region.attributes)}"
        self.region.attributes[name] = value
        node = self.region.graph.create_node("get_attr", name)
        if isinstance(value, torch.Tensor):
            node.meta["val"], self.examples[node] = self.typed(type_of(value)), value
        return node

    def keep(self, node: Node) -> None:
        self.region.effects.append(node)

    def operand(self, x: Any) -> Any:
        if isinstance(x, Node):
            return self._within(self.region, x)
        if isinstance(x, list | tuple):
            return [self.operand(part) for part in x]
        if isinstance(x, SYMBOLIC):
            return self.operand(x.node.value)
        if isinstance(x, Expr):
            x = self.symbols.simplify(x)
        return self._formula(x) if isinstance(x, Expr | Condition) else x

    def _within(self, region: Region, node: Node) -> Node:
        if node.graph is region.graph:
            return node
        if region.parent is None:
            raise Untraceable("it uses a value outside of the branch or the loop that computed it")
        outer = self._within(region.parent, node)
        if outer not in region.borrowed:
            last = region.last_placeholder()
            region.borrowed[outer] = region.placeholder("outer", traced(outer), last)
        return region.borrowed[outer]

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        before, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = before

    # Numbers.

    def define(self, symbol: Expr, source: Callable[[], Node]) -> None:
        """`source` gives the node that has the symbol's value, when one is first needed."""
        region = self.region

        def in_its_region() -> Node:
            with self.inside(region):
                return source()

        self._homes.setdefault(symbol, region)
        self._sources.setdefault(symbol, functools.cache(in_its_region))

    def define_sizes(self, node: Node, tensor_type: TensorType) -> None:
        """Note the symbols that a tensor is the first to show."""
        queries = (aten.sym_size.int, tensor_type.shape), (aten.sym_stride.int, tensor_type.strides)
        for query, sizes in queries:
            for axis, size in enumerate(sizes):
                if isinstance(size, Expr):
                    read = functools.partial(self.emit, query, (node, axis), {}, self.number(size))
                    self.define_by(size, read)

    def define_by(self, size: Expr, source: Callable[[], Node]) -> None:
        """Define the symbol of a size `scale * symbol + shift`."""
        symbol, *others = size.symbols
        if others or symbol in self._sources:
            return
        shift = size.substitute({symbol: 0})
        scale = size.substitute({symbol: 1}) - shift

        def solved() -> Node:
            multiple = self.emit(operator.sub, (source(), shift), {}, self.number(size - shift))
            return self.emit(operator.floordiv, (multiple, scale), {}, self.number(symbol))

        if size == scale * symbol + shift:
            self.define(symbol, source if size == symbol else solved)

    def _formula(self, formula: Expr | Condition) -> Node:
        known = self.region.formulas
        if formula not in known:
            name, parts = formula._parts()
            if not parts:
                assert isinstance(formula, Expr)
                return self._within(self.region, self._sources[formula]())
            function = _OPERATORS.get(name) or getattr(operator, name)
            node, so_far = self._part(parts[0]), parts[0]
            for count, part in enumerate(parts[1:], 2):
                so_far = formula if count == len(parts) else function(so_far, part)
                value = Number(self, int if isinstance(formula, Expr) else bool, so_far).wrapped()
                node = self.emit(function, (node, self._part(part)), {}, value)
            known[formula] = node
        return known[formula]

    def _part(self, part: Any) -> Any:
        return part if isinstance(part, int) else self._formula(part)

    def compute_number(self, kind: type, function: Any, *operands: Any) -> Any:
        """A number that has no formula. An int gets a new symbol."""
        return self.number_from(kind, self.emit(function, operands, {}, None))

    def number_from(self, kind: type, node: Node, bounds: Sequence[int | None] = (None,)) -> Any:
        if kind is int:
            symbol = self.symbols.new_computed(*bounds)
            self.define(symbol, lambda: node)
        node.meta["val"] = Number(self, kind, symbol if kind is int else node).wrapped()
        return node.meta["val"]

    # Checks, and values in the example.

    def _check(self, claim: Condition | Node, selects: bool) -> None:
        """The trace relies on it from here on, so it goes to the outermost region that can."""
        region = self.region
        if isinstance(claim, Condition):
            homes = [self._homes.get(symbol, region) for symbol in claim.symbols]
            while region.parent and not any(region is home for home in homes):
                region = region.parent
        target, *message = (assume,) if selects else (aten._assert_scalar.default, _FAILED_CHECK)
        with self.inside(region):
            self.keep(self.emit(target, (claim, *message), {}, None))
        self.has_checks = True

    def expect(self, claim: Node) -> None:
        self._check(claim, False)

    def pin(self, node: Node) -> Any:
        """The value of a float or a bool in the example, which each call must have too."""
        if not isinstance(self.symbols, GuardedSymbols):
            raise Untraceable(
                "tracing needs a value that depends on a float or on a tensor's data: "
                "use torch.where or torch.cond instead of a Python branch"
            )
        value = self.example(node)
        self.symbols.choices.append(Choice((node.name, repr(value)), here()))
        if value is not True:
            node = self.compute_number(bool, operator.eq, node, value).node.value
        self._check(node, True)
        return value

    def _value_of(self, symbol: Expr) -> int:
        return int(self.example(self._sources[symbol]()))

    def example(self, wanted: Node, *, may_be_random: bool = False) -> Any:
        """Run the ops that lead to a node. They are functional, so no input changes."""
        steps = self.steps_to(wanted)
        if any(node.graph is not self.root.graph for node in steps):
            raise Untraceable("it branches on a value within torch.cond or torch.while_loop")
        if not may_be_random and any(map(is_random, self.steps_to(wanted, known=()))):
            raise Untraceable("it branches on random numbers")
        readers = Counter(operand for node in steps for operand in node.all_input_nodes)
        values, kept = self.examples, {wanted, *self.in_use()}
        with in_plain_eager(), torch.random.fork_rng(devices=[]):
            for node in steps:
                if node.op == "get_attr":
                    values[node] = self.root.attributes[str(node.target)]
                    continue
                args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
                values[node] = _run(node.target, *args, **kwargs)
                for operand in node.all_input_nodes:
                    readers[operand] -= 1
                    if (
                        not readers[operand]
                        and operand.op == "call_function"
                        and operand not in kept
                    ):
                        del values[operand]
        return values[wanted]

    def steps_to(self, wanted: Node, known: Collection[Node] | None = None) -> list[Node]:
        """The nodes that `wanted` needs, in order, back to those whose values are `known`."""
        known = self.examples if known is None else known
        found: set[Node] = set()
        waiting = [wanted]
        while waiting:
            if (node := waiting.pop()) not in known and node not in found:
                found.add(node)
                waiting += node.all_input_nodes
        return sorted(found)


def _run(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Traces have the CPU's op for attention on any device."""
    if op is aten._scaled_dot_product_flash_attention_for_cpu.default and not args[0].is_cpu:
        q, k, v, dropout, causal = args
        how = {"dropout_p": dropout, "is_causal": causal, "enable_gqa": True}
        return aten._scaled_dot_product_attention_math.default(q, k, v, **how, **kwargs)
    return op(*args, **kwargs)


def is_random(node: Node) -> bool:
    if node.target is aten._scaled_dot_product_flash_attention_for_cpu.default:
        return False  # it is tagged, but takes no dropout
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
