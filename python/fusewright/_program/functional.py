"""A Program's graph, in the form that AOTAutograd gives the importer."""

from dataclasses import dataclass
from typing import Any

from torch.fx import GraphModule, Node

from fusewright._fx.nodes import first_operand, views_to


@dataclass(frozen=True)
class Functional:
    """A functional graph. It takes the state and the user's inputs, and returns only outputs."""

    module: GraphModule
    state: list[Any]
    state_names: list[str]
    user_inputs: list[Node]
    mutated: list[int]
    """The positions of the mutated inputs, counting the state."""


def rebased(result: Any, copies: dict[Node, Node]) -> Any:
    """A result that is a view of an input's new value must be a view of the input itself."""
    if not isinstance(result, Node):
        return result
    views = views_to(result, copies.__contains__)
    base = first_operand(views[0]) if views else result
    if base not in copies:
        return result
    new = {base: copies[base]}
    for view in views:
        new[view] = view.graph.node_copy(view, lambda x: new.get(x, x))
    return new[result]
