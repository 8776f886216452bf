"""The walk over an FX graph."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from fusewright import _native
from fusewright._errors import InvalidInputError
from fusewright._fallback import Fallback
from fusewright._importer import nodes
from fusewright._importer.declined import Declined
from fusewright._importer.dtypes import why_opaque
from fusewright._importer.host_calls import Callee, HostCalls
from fusewright._importer.inputs import Inputs, declare_inputs
from fusewright._importer.lowerings import LOWERINGS
from fusewright._importer.nodes import traced
from fusewright._importer.numbers import lower_arithmetic
from fusewright._importer.outputs import Epilogue, as_good_as_fresh, declare_outputs
from fusewright._importer.registry import Result, aten
from fusewright._importer.replay import attribute
from fusewright._importer.scope import Scope
from fusewright._importer.source import source_line
from fusewright._importer.tensor import Emitter, Operand, Tensor

# These belong on the host, so running them there is no fallback.
_HOST_OPS = {
    aten._assert_async.default,
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten._local_scalar_dense.default,
    aten.sym_constrain_range.default,
    aten.sym_constrain_range_for_size.default,
}

# A pick gets its value from the op that it picks from, and tracing has checked the metadata.
_NOTHING_TO_DO = {operator.getitem, aten._assert_tensor_metadata.default}


@dataclass(frozen=True)
class ImportedGraph:
    graph: _native.Graph
    inputs: Inputs
    callees: list[Callee]
    epilogue: Epilogue | None
    fallbacks: list[Fallback]


def import_graph(module: GraphModule, *, training: bool) -> ImportedGraph:
    with _disable_current_modes():  # to read real constants while tracing is still under way
        return _Importer(module, training).run()


class _Importer:
    """Imports ops in order, but views, numbers and constants only when a lowering needs them.

    For its own ops and for the outputs PyTorch replays those, so they need no lowering.
    """

    def __init__(self, module: GraphModule, training: bool) -> None:
        self._fx = module.graph
        self._placeholders = module.graph.find_nodes(op="placeholder")
        self._graph = _native.Graph()
        self._emitter = Emitter(self._graph)
        self._inputs, input_values = declare_inputs(
            self._graph, self._emitter, self._placeholders, guarded=not training
        )
        self._scope = Scope(self._emitter.sizes, input_values)
        self._host = HostCalls(self._emitter, self._scope, training=training)
        self._fallbacks: list[Fallback] = []

    def run(self) -> ImportedGraph:
        late_mutations = []
        for node in self._fx.nodes:
            if nodes.mutates_input(node):
                if not self._write(node):
                    late_mutations.append(node)
            elif node.op == "call_function" and not nodes.is_replayable(node):
                self._import(node)
        results: Any = self._fx.output_node().args[0]
        epilogue = self._return(results, late_mutations)
        return ImportedGraph(
            self._graph, self._inputs, self._host.callees, epilogue, self._fallbacks
        )

    def _import(self, node: Node) -> None:
        if node.target in _HOST_OPS:
            self._host.run(node)
        elif node.target not in _NOTHING_TO_DO:
            try:
                self._lower(node)
            except (Declined, InvalidInputError) as refusal:
                self._fallbacks.append(Fallback(source_line(node), str(refusal).partition("\n")[0]))
                self._host.run(node)

    def _lower(self, node: Node) -> None:
        if node.target not in LOWERINGS:
            raise Declined("there is no kernel for it")
        fakes = traced(node) if isinstance(traced(node), list | tuple) else [traced(node)]
        for fake in fakes:
            _require_readable(fake)
        args, kwargs = map_arg((node.args, node.kwargs), self._argument)
        out = Result(self._emitter, fakes)

        self._emitter.builder.locate(source_line(node))
        lowered = LOWERINGS[node.target](out, *args, **kwargs)
        if isinstance(lowered, Tensor):
            self._scope.values[node] = self._conform(lowered, node)
        else:
            items = nodes.used_items(node).items()
            self._scope.values |= {item: self._conform(lowered[i], item) for item, i in items}

    def _conform(self, x: Tensor | None, node: Node) -> Tensor:
        """PyTorch knows more about sizes than we do, so its shape wins where the two differ."""
        if x is None:
            raise Declined("the graph uses a result that its kernel does not keep")
        return x.cast(traced(node).dtype).reshape(self._emitter.sizes.shape(traced(node).shape))

    def _argument(self, node: Node) -> Any:
        return self._number(node) if nodes.is_number(node) else self._tensor(node)

    def _tensor(self, node: Node) -> Tensor:
        if node.op == "get_attr":
            _require_readable(attribute(node))
            return self._emitter.constant(attribute(node))
        _require_readable(traced(node))
        if node not in self._scope.values:
            self._import(nodes.first_operand(node) if node.target is operator.getitem else node)
        value = self._scope.values.get(node)
        if not isinstance(value, Tensor):
            raise Declined("only PyTorch can read one of its operands")
        return value

    def _number(self, node: Node) -> Operand:
        number = traced(node)
        if isinstance(number, int | float):
            return number
        if isinstance(number, torch.SymInt):
            if not self._emitter.sizes.knows(number):
                self._host.run(node)
            return self._emitter.sizes.convert(number)
        dtype = torch.float64 if isinstance(number, torch.SymFloat) else torch.bool
        try:
            value = lower_arithmetic(self._emitter, node, self._number)
        except Declined:
            value = self._host.number(node, dtype)
        return Tensor(self._emitter, value.value, dtype, is_number=True)

    def _write(self, node: Node) -> bool:
        """Turn a mutation of an input into a write, if kernels can make it."""
        target = nodes.first_operand(node)
        memory = self._scope.inputs[target]
        source = node.args[1] if node.target is aten.copy_.default else None
        if not isinstance(memory, Tensor) or not isinstance(source, Node):
            return False
        try:
            value = self._tensor(source).cast(memory.dtype).broadcast_to(memory.shape)
        except Declined:
            return False
        self._graph.add_write(memory.value, (-value if traced(target).is_neg() else value).value)
        self._scope.values[node] = value
        return True

    def _return(self, results: Sequence[Any], mutations: Sequence[Node]) -> Epilogue | None:
        fresh_views = {
            node: self._tensor(node)
            for node in as_good_as_fresh(results)
            if nodes.is_view(node) and isinstance(self._scope.values.get(nodes.owner(node)), Tensor)
        }
        return declare_outputs(
            self._graph, self._scope, self._placeholders, results, fresh_views, mutations
        )


def _require_readable(fake: object) -> None:
    reason = why_opaque(fake) if isinstance(fake, torch.Tensor) else "it deals in Python objects"
    if reason:
        raise Declined(reason)
