"""Running PyTorch's runtime-assertion pass on the signature's symbols."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts

from fusewright._fx.nodes import traced
from fusewright._lowerings.registry import aten


def insert_assertions(module: GraphModule, env: ShapeEnv, roots: Sequence[torch.SymInt]) -> None:
    """Insert the deferred runtime assertions, with each of `roots` as a temporary input.

    The pass drops an assertion unless it finds a node for each symbol, and it finds none for `n` in
    an input of length `2 * n + 1`.
    """
    graph = module.graph
    stand_ins: list[Node] = []
    inputs = graph.find_nodes(op="placeholder")
    for root in roots:
        with graph.inserting_after([*inputs, *stand_ins][-1]):
            stand_ins.append(graph.placeholder("root"))
        stand_ins[-1].meta["val"] = root
        waiting = env.deferred_runtime_asserts.pop(root.node.expr, [])
        env.deferred_runtime_asserts.setdefault(None, []).extend(waiting)
    with graph.inserting_before(_first_op(graph)):  # the pass needs an op besides the output
        graph.call_function(operator.pos, (0,))

    insert_deferred_runtime_asserts(module, env, "typed function", export=True)
    for stand_in in stand_ins:
        if stand_in.users:
            with graph.inserting_before(_first_op(graph)):
                stand_in.replace_all_uses_with(_solve(graph, traced(stand_in), inputs))
        graph.erase_node(stand_in)


def _first_op(graph: Graph) -> Node:
    first: Node = next(node for node in graph.nodes if node.op != "placeholder")
    return first


def _solve(graph: Graph, root: torch.SymInt, inputs: Sequence[Node]) -> Node:
    def emit(value: torch.SymInt, function: Callable[..., Any], *args: Any) -> Node:
        node = graph.call_function(function, args)
        node.meta["val"] = value
        return node

    symbol = root.node.expr
    node, axis, size = next(
        (node, axis, size)
        for node in inputs
        for axis, size in enumerate(getattr(traced(node), "shape", [traced(node)]))
        if isinstance(size, torch.SymInt) and size.node.expr.has(symbol)
    )
    if isinstance(traced(node), torch.Tensor):
        node = emit(size, aten.sym_size.int, node, axis)
    shift, multiple = size.node.expr.as_coeff_Add()
    node = emit(size - int(shift), operator.sub, node, int(shift))
    return emit(root, operator.floordiv, node, int(multiple.coeff(symbol)))
