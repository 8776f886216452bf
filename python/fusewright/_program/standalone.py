"""Imports a Program's source as a graph that needs no Python around it.

Its arguments and results are row-major, and every result is a new tensor. A live Program instead
has PyTorch make the views and the numbers, so that even their strides are eager's.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._base.fallback import Fallback
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.importer import ImportedGraph, import_body, sizes_for
from fusewright._fx.inputs import Argument
from fusewright._fx.nodes import is_number, traced
from fusewright._fx.source import source_line
from fusewright._fx.translator import Shared, Translator
from fusewright._lowerings.shapes import contiguous_strides
from fusewright._lowerings.tensor import Tensor
from fusewright._program.source import Source
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import to_pairs, why_opaque
from fusewright._torch.shared_memory import refuse_overlap


class Weight(NamedTuple):
    """A parameter, a buffer or a constant, as `_native.FileBuilder` takes it."""

    name: str
    tensor: torch.Tensor
    order: list[int]
    """Its axes from the outermost in the file."""
    is_state: bool
    """Whether the program changes it."""


@dataclass(frozen=True)
class Standalone:
    imported: ImportedGraph
    placeholders: list[Node]
    """In the order in which `imported.inputs` counts positions."""
    weights: dict[Node, Weight]
    results: list[Any]
    """The FX graph's results, each a node or a constant."""
    outputs: list[Tensor]
    """The imported value of each result that is a node."""


def refuse(reasons: Sequence[object]) -> None:
    if reasons:
        listed = "\n".join(dict.fromkeys(map(str, reasons)))
        raise UnsupportedError(f"cannot save a program that needs PyTorch, for\n{listed}")


@with_compile_lock
def import_standalone(source: Source, *, eager_random: bool) -> Standalone:
    graph, described = source.functional.module.graph, source.arguments.described
    emitter = FxEmitter(sizes_for(source.functional.module), guarded=False)
    if guards := source.declare_dimensions(emitter):
        refuse([f"the guard {guard}, which has no formula" for guard in guards.guards])
    weights, ties = _used_weights(source)
    placeholders = [*weights, *described]
    refuse([f"{node.name}: {why}" for node in described if (why := _why_unreadable(node))])
    refuse([f"{node.name}: it is a view with a lazy sign" for node in weights if _is_lazy(node)])

    shared = Shared(types_every_result=False, eager_random=eager_random)
    layouts = {
        node: Argument(x.name, x.order[: traced(node).dim()]) for node, x in weights.items()
    } | {node: Argument(x.name, sorted(x.order)) for node, x in described.items()}
    translator, inputs, late_mutations = import_body(
        graph, emitter, shared, placeholders, layouts, ties=ties
    )
    _refuse_host_calls(shared)
    refuse([Fallback(source_line(x), "no kernel can make this change") for x in late_mutations])

    results: Any = graph.output_node().args[0]
    outputs = [_output(translator, node, shared) for node in results if isinstance(node, Node)]
    _refuse_host_calls(shared)
    imported = ImportedGraph(
        emitter.graph, inputs, shared.callees, None, [], emitter.sizes, emitter.device
    )
    return Standalone(imported, placeholders, weights, list(results), outputs)


def share_state(entries: Sequence[Standalone]) -> None:
    """What one entry of a file changes is state in all that read it."""
    weights = [weight for entry in entries for weight in entry.weights.values()]
    changed = {_view(weight.tensor) for weight in weights if weight.is_state}
    distinct = {_view(weight.tensor): weight for weight in weights}
    refuse_overlap(
        [weight.tensor for weight in distinct.values()],
        [i for i, view in enumerate(distinct) if view in changed],
        [weight.name for weight in distinct.values()],
    )
    for entry in entries:
        for node, weight in entry.weights.items():
            entry.weights[node] = weight._replace(is_state=_view(weight.tensor) in changed)


def _view(x: torch.Tensor) -> Hashable:
    return x.data_ptr(), x.dtype, x.shape, x.stride()


def _refuse_host_calls(shared: Shared) -> None:
    refuse([*shared.fallbacks, *shared.left_to_pytorch])


def _is_lazy(weight: Node) -> bool:
    return bool(traced(weight).is_neg() or traced(weight).is_conj())


def _why_unreadable(node: Node) -> str | None:
    x = traced(node)
    if isinstance(x, torch.Tensor):
        return "it is a negative view" if x.is_neg() else why_opaque(x)
    return "it is a Python object" if node.users and not isinstance(x, torch.SymInt) else None


def _used_weights(source: Source) -> tuple[dict[Node, Weight], dict[Node, Node]]:
    """The weights that the graph reads, and for each tied weight its first placeholder."""
    functional = source.functional
    placeholders = functional.module.graph.find_nodes(op="placeholder")
    used = [x if placeholders[i].users else None for i, x in enumerate(functional.state)]
    refuse_overlap(used, [i for i in functional.mutated if i < len(used)], functional.state_names)

    weights, ties = {}, {}
    firsts: dict[Hashable, Node] = {}
    for i, (node, x) in enumerate(zip(placeholders, used, strict=False)):
        if x is None:
            continue
        name = functional.state_names[i]
        if not isinstance(x, torch.Tensor) or why_opaque(x, as_pairs=True):
            refuse([f"{name}, which no kernel can read"])
        if (x.dtype, x.shape) != ((was := traced(node)).dtype, was.shape):
            raise InvalidInputError(
                f"{name} is now {x.dtype}{list(x.shape)}, "
                f"but the program was compiled for {was.dtype}{list(was.shape)}"
            )
        first = firsts.setdefault(_view(x), node)
        if first is node or i in functional.mutated:
            order = sorted(range(x.dim()), key=x.stride().__getitem__, reverse=True)
            stored = to_pairs(x.detach()) if x.is_complex() else x.detach()
            weights[node] = Weight(
                name, stored, [*order, *range(x.dim(), stored.dim())], i in functional.mutated
            )
        else:
            ties[node] = first
    return weights, ties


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
