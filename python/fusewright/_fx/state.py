"""The inputs that are a model's parameters and buffers, and those that a call changes."""

from collections.abc import Iterable

import torch
from torch.fx import Graph, Node

from fusewright._fx.inputs import Inputs
from fusewright._fx.nodes import first_operand, kernels_may_touch, mutates_input, traced
from fusewright._torch.dtypes import why_opaque

_IS_STATE = "fusewright_is_state"
_CHANGES_LATER = "fusewright_changes_later"


def mark_state(graph: Graph, positions: Iterable[int]) -> None:
    placeholders = graph.find_nodes(op="placeholder")
    for position in positions:
        placeholders[position].meta[_IS_STATE] = True


def is_state(placeholder: Node) -> bool:
    return _IS_STATE in placeholder.meta


def mark_changed_later(graph: Graph, positions: Iterable[int]) -> None:
    """AOTAutograd writes these after the graph has run: those that need a gradient, say."""
    placeholders = graph.find_nodes(op="placeholder")
    for position in positions:
        placeholders[position].meta[_CHANGES_LATER] = True


def changed_inputs(graph: Graph) -> set[Node]:
    later = {node for node in graph.find_nodes(op="placeholder") if _CHANGES_LATER in node.meta}
    return later | {first_operand(node) for node in graph.nodes if mutates_input(node)}


def freezable(graph: Graph, inputs: Inputs) -> list[int]:
    placeholders = graph.find_nodes(op="placeholder")
    changed = changed_inputs(graph)
    return [
        number
        for number, node in enumerate(placeholders[position] for position in inputs.positions)
        if is_state(node)
        and node not in changed
        and number not in inputs.negative_bits
        and isinstance(x := traced(node), torch.Tensor)
        and not why_opaque(x)
        and kernels_may_touch(node)
    ]
