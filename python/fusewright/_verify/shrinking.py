"""Test-case reduction: from a mismatching graph to a few of its ops that still mismatch."""

import operator
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch.fx import Graph, GraphModule, Node

from fusewright._fx.nodes import first_operand, is_symbolic_int, traced
from fusewright._verify.graph_call import GraphCall

# Dropping ops one by one costs a compilation each.
_MOST_SINGLE_DROPS = 48


def ops_of(module: GraphModule) -> list[Node]:
    """The graph's ops. A `getitem` counts as part of the op whose result it selects."""
    calls = (node for node in module.graph.nodes if node.op == "call_function")
    return [node for node in calls if node.target is not operator.getitem]


def producer(node: Node) -> Node:
    while node.target is operator.getitem:
        node = first_operand(node)
    return node


def shrink(call: GraphCall, *, raises: bool) -> GraphCall | None:
    """Minimize the graph. None if the mismatch disappears when it is compiled again.

    `raises` says whether the compiled graph raised. A subgraph must fail in the same way.
    """
    values = call.intermediates()

    def goes_wrong(part: GraphCall) -> bool:
        outcome = part.compiled()
        return isinstance(outcome, Exception) == raises and bool(part.compare(outcome).faults)

    def fails(ops: Sequence[Node]) -> bool:
        part = _subgraph(call, ops, values)
        return part is not None and goes_wrong(part)

    ops = ops_of(call.module)
    if not fails(ops):
        return call if goes_wrong(call) else None

    # The shortest failing prefix of the graph ends in the first value that differs.
    ops = ops[: bisect_left(range(len(ops)), True, 1, key=lambda end: fails(ops[:end]))]
    if fails(needed := _ancestors(ops)):
        ops = needed
    length = 1
    while length < len(ops) and not fails(ops[-length:]):
        length *= 2
    ops = ops[-length:]
    for op in ops[:-1][:_MOST_SINGLE_DROPS]:
        if fails(others := [other for other in ops if other is not op]):
            ops = others
    return _subgraph(call, ops, values)


def _ancestors(ops: Sequence[Node]) -> list[Node]:
    """The last op, and its ancestors among the others."""
    needed = {ops[-1]}
    for op in reversed(ops):
        if op in needed:
            needed.update(map(producer, op.all_input_nodes))
    return [op for op in ops if op in needed]


def _subgraph(call: GraphCall, ops: Sequence[Node], values: dict[Node, object]) -> GraphCall | None:
    """A subgraph of these ops, fed with eager's values, that returns what the other ops read."""
    chosen = set(ops)
    inside = dict.fromkeys(node for node in call.module.graph.nodes if producer(node) in chosen)
    operands = dict.fromkeys(x for node in inside for x in node.all_input_nodes if x not in inside)
    # Any of the graph's sizes may occur in a shape.
    sizes = filter(is_symbolic_int, call.module.graph.find_nodes(op="placeholder"))
    inputs = list(dict.fromkeys([*(x for x in operands if x.op != "get_attr"), *sizes]))
    if not all(node in values for node in inputs):
        return None

    graph, copied = Graph(), {}
    for node in inputs:
        copied[node] = graph.placeholder(node.name)
        copied[node].meta = dict(node.meta)
    for node in [*(x for x in operands if x.op == "get_attr"), *inside]:
        copied[node] = graph.node_copy(node, copied.__getitem__)
    graph.output(
        [
            copied[node]
            for node in inside
            if isinstance(traced(node), torch.Tensor) and not node.users.keys() <= inside.keys()
        ]
    )
    arguments = [values[node] for node in inputs]
    return replace(call, module=GraphModule(call.module, graph), arguments=arguments)
