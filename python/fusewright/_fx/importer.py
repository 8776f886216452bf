"""Imports a whole FX graph: its inputs, its body and its outputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from fusewright import _native
from fusewright._base.fallback import Fallback
from fusewright._fx import nodes
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.host_calls import Callee
from fusewright._fx.inputs import Argument, Inputs, declare_inputs, random_keys
from fusewright._fx.native_sizes import NativeSizes, is_native
from fusewright._fx.outputs import Epilogue, as_good_as_fresh, declare_outputs
from fusewright._fx.scope import Opaque, Scope
from fusewright._fx.sizes import Sizes
from fusewright._fx.state import changed_inputs, freezable
from fusewright._fx.translator import Shared, Translator
from fusewright._lowerings.aten import lower_ops_defined_since
from fusewright._lowerings.tensor import Tensor
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.device import Device, device_of
from fusewright._torch.private import disable_current_modes


class Role(Enum):
    INFERENCE = auto()
    FORWARD = auto()
    BACKWARD = auto()
    """The graph's inputs, above all the saved tensors, are freed after their last use."""


@dataclass(frozen=True)
class ImportedGraph:
    graph: _native.Graph
    inputs: Inputs
    callees: list[Callee]
    epilogue: Epilogue | None
    fallbacks: list[Fallback]
    sizes: Sizes
    device: Device
    freezable: Sequence[int] = ()
    """The numbers of the inputs that are parameters or buffers which the graph leaves alone."""
    role: Role = Role.INFERENCE
    may_overlap: frozenset[int] = frozenset()
    """The positions of the mutated arguments, if the runtime cannot check them for overlap."""


def sizes_for(module: GraphModule) -> Sizes:
    if is_native(module):
        return NativeSizes()
    from fusewright._fx.sympy_sizes import SympySizes  # direct capture must not pay for sympy

    return SympySizes()


def import_guarded(
    module: GraphModule,
    *,
    role: Role,
    eager_random: bool,
    target: str = "host",
    may_fall_back: bool = True,
) -> ImportedGraph:
    """For a graph that is called only behind guards on its inputs: Dynamo's, or a trace's."""
    emitter = FxEmitter(
        sizes_for(module),
        guarded=True,
        device=device_of(module, target),
        may_fall_back=may_fall_back,
    )
    return import_graph(module, emitter, {}, role=role, eager_random=eager_random)


@with_compile_lock
def import_graph(
    module: GraphModule,
    emitter: FxEmitter,
    arguments: Mapping[Node, Argument],
    *,
    role: Role,
    eager_random: bool,
) -> ImportedGraph:
    training = role is not Role.INFERENCE
    shared = Shared(types_every_result=training, eager_random=eager_random)
    placeholders = module.graph.find_nodes(op="placeholder")
    translator, inputs, mutations = import_body(
        module.graph, emitter, shared, placeholders, arguments, any_may_be_negative=training
    )
    scope = translator.scope
    results: Any = module.graph.output_node().args[0]
    with disable_current_modes():
        fresh_views = {
            node: translator.tensor(node)
            for node in as_good_as_fresh(results)
            if nodes.is_view(node) and isinstance(scope.values.get(nodes.owner(node)), Tensor)
        }
        epilogue = declare_outputs(
            emitter.graph, scope, placeholders, results, fresh_views, mutations
        )
    if role is Role.BACKWARD:
        emitter.graph.donate_inputs()
    return ImportedGraph(
        emitter.graph,
        inputs,
        shared.callees,
        epilogue,
        shared.fallbacks,
        emitter.sizes,
        emitter.device,
        freezable(module.graph, inputs),
        role,
        _unchecked_writes(module.graph, scope, mutations),
    )


def import_body(
    graph: Graph,
    emitter: FxEmitter,
    shared: Shared,
    placeholders: Sequence[Node],
    arguments: Mapping[Node, Argument],
    *,
    any_may_be_negative: bool = False,
    ties: Mapping[Node, Node] | None = None,
) -> tuple[Translator, Inputs, list[Node]]:
    """Declare the inputs and translate every op, which leaves only the outputs to the caller.

    `ties` maps a placeholder that is no input to the one that holds the same tensor. The last
    result lists the mutations of inputs that are left for PyTorch to make.
    """
    lower_ops_defined_since()
    translator = Translator(emitter, shared)
    scope = translator.scope
    with disable_current_modes():  # to read real constants while tracing is still under way
        inputs = declare_inputs(
            emitter, scope, placeholders, arguments, any_may_be_negative=any_may_be_negative
        )
        for node, first in (ties or {}).items():
            scope.values[node] = scope.values[first]
        emitter.keys, translator.inputs = random_keys(emitter, inputs), inputs
        return translator, inputs, translator.walk(graph)


def _unchecked_writes(graph: Graph, scope: Scope, late_mutations: list[Node]) -> frozenset[int]:
    """The runtime checks overlap only between inputs that kernels write and those they can read."""
    placeholders, changed = graph.find_nodes(op="placeholder"), changed_inputs(graph)
    writes = (node for node in graph.nodes if nodes.mutates_input(node))
    written = {nodes.first_operand(node) for node in writes if node not in late_mutations}
    has_opaque = any(
        isinstance(x, Opaque) and isinstance(nodes.traced(node), torch.Tensor)
        for node, x in scope.inputs.items()
    )
    if changed <= written and not has_opaque:
        return frozenset()
    return frozenset(i for i, node in enumerate(placeholders) if node in changed)
