"""Imports a Program's source as a graph that needs no Python around it.

Its arguments and results are row-major, and every result is a new tensor. A live Program instead
has PyTorch make the views and the numbers, so that they are eager's to the last stride.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._base.fallback import Fallback
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.importer import ImportedGraph
from fusewright._fx.inputs import Argument, declare_inputs, random_keys
from fusewright._fx.nodes import is_number, traced
from fusewright._fx.sizes import Sizes
from fusewright._fx.source import source_line
from fusewright._fx.translator import Shared, Translator
from fusewright._lowerings.shapes import contiguous_strides
from fusewright._lowerings.tensor import Tensor
from fusewright._program.overlap import refuse_overlap
from fusewright._program.source import Source
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import why_opaque
from fusewright._torch.turns import takes_a_turn


@dataclass(frozen=True)
class State:
    """A parameter, a buffer or a constant."""

    name: str
    tensor: torch.Tensor
    order: list[int]
    """Its axes from the outermost in the file."""
    is_changed: bool


@dataclass(frozen=True)
class Standalone:
    imported: ImportedGraph
    feeders: list[Node]
    """The placeholders, as `imported.inputs` counts them."""
    state: dict[Node, State]
    results: list[Any]
    """The source's: nodes and constants."""
    outputs: list[Tensor]
    """For those that are nodes."""


def refuse(reasons: Sequence[object]) -> None:
    if reasons:
        listed = "\n".join(dict.fromkeys(map(str, reasons)))
        raise UnsupportedError(f"cannot save a program that needs PyTorch, for\n{listed}")


@takes_a_turn
def import_standalone(source: Source, *, eager_random: bool) -> Standalone:
    graph, described = source.functional.module.graph, source.arguments.described
    emitter = FxEmitter(Sizes(), guarded=False)
    if guards := source.declare_dimensions(emitter):
        refuse([f"the guard {guard}, which has no formula" for guard in guards.guards])
    state, ties = _used_state(source)
    feeders = [*state, *described]
    refuse([f"{node.name}: {why}" for node in feeders if (why := _why_unreadable(node))])

    shared = Shared(types_every_result=False, eager_random=eager_random)
    translator = Translator(emitter, shared)
    layouts = {node: Argument(x.name, x.order) for node, x in state.items()} | {
        node: Argument(x.name, sorted(x.order)) for node, x in described.items()
    }
    inputs = declare_inputs(emitter, translator.scope, feeders, layouts, any_may_be_negative=False)
    for node, first in ties.items():
        translator.scope.values[node] = translator.scope.values[first]
    emitter.keys = random_keys(emitter, inputs)
    left_over = translator.walk(graph)
    _refuse_host_calls(shared)
    refuse([Fallback(source_line(node), "no kernel can make this change") for node in left_over])

    results: Any = graph.output_node().args[0]
    outputs = [_output(translator, node, shared) for node in results if isinstance(node, Node)]
    _refuse_host_calls(shared)
    imported = ImportedGraph(
        emitter.graph, inputs, shared.callees, None, [], emitter.sizes, emitter.place
    )
    return Standalone(imported, feeders, state, list(results), outputs)


def _refuse_host_calls(shared: Shared) -> None:
    refuse([*shared.fallbacks, *shared.left_to_pytorch])


def _why_unreadable(node: Node) -> str | None:
    x = traced(node)
    if isinstance(x, torch.Tensor):
        return "it is a negative view" if x.is_neg() else why_opaque(x)
    return "it is a Python object" if node.users and not isinstance(x, torch.SymInt) else None


def _used_state(source: Source) -> tuple[dict[Node, State], dict[Node, Node]]:
    """Also, for each placeholder that stands for the same weight as an earlier one, that one."""
    functional = source.functional
    placeholders = functional.module.graph.find_nodes(op="placeholder")
    used = [x if placeholders[i].users else None for i, x in enumerate(functional.state)]
    refuse_overlap(used, functional.mutated, functional.state_names)

    state, ties = {}, {}
    firsts: dict[Hashable, Node] = {}
    for i, (node, x) in enumerate(zip(placeholders, used, strict=False)):
        if x is None:
            continue
        name = functional.state_names[i]
        if not isinstance(x, torch.Tensor) or why_opaque(x):
            refuse([f"{name}, which no kernel can read"])
        if (x.dtype, x.shape) != ((was := traced(node)).dtype, was.shape):
            raise InvalidInputError(
                f"{name} is now {x.dtype}{list(x.shape)}, "
                f"but the program was compiled for {was.dtype}{list(was.shape)}"
            )
        first = firsts.setdefault((x.data_ptr(), x.dtype, x.shape, x.stride()), node)
        if first is node or i in functional.mutated:
            order = sorted(range(x.dim()), key=x.stride().__getitem__, reverse=True)
            state[node] = State(name, x.detach(), order, i in functional.mutated)
        else:
            ties[node] = first
    return state, ties


def _output(translator: Translator, node: Node, shared: Shared) -> Tensor:
    emitter = translator.emitter
    try:
        x = translator.operand(node)
    except Declined as refusal:
        refuse([*shared.fallbacks, Fallback(source_line(node), str(refusal))])
    if is_number(node) and not isinstance(x, Tensor):
        x = emitter.tensor(x, {bool: torch.bool, float: torch.float64}.get(type(x), torch.int64))
    assert isinstance(x, Tensor)
    emitter.graph.add_output(x.value, contiguous_strides(x.shape))
    return x
