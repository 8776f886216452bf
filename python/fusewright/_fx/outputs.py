"""The graph's outputs, with eager's strides and aliasing."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from torch.fx import Node

from fusewright import _native
from fusewright._fx.nodes import (
    first_operand,
    is_symbolic_int,
    mutates_input,
    owner,
    shows_whole_owner,
)
from fusewright._fx.replay import Replay
from fusewright._fx.scope import Scope


@dataclass(frozen=True)
class Epilogue:
    """Does what the Program cannot: make views, return inputs, mutate what kernels cannot."""

    replay: Replay
    from_program: Sequence[Node]
    from_arguments: dict[Node, int]

    def keep(self, arguments: Sequence[Any]) -> list[Any]:
        """The arguments that the epilogue will need after the native call."""
        return [arguments[position] for position in self.from_arguments.values()]

    def __call__(self, kept: Sequence[Any], outputs: Sequence[Any]) -> Sequence[Any]:
        given = zip(self.from_arguments, kept, strict=True)
        _mutated, results = self.replay([*given, *zip(self.from_program, outputs, strict=True)])
        return list(results)


def as_good_as_fresh(results: Sequence[Any]) -> list[Node]:
    """The results that cover a new tensor and have no other alias, such as a reshaped matmul."""
    nodes = list(dict.fromkeys(result for result in results if isinstance(result, Node)))
    sharers = Counter(map(owner, nodes))
    return [
        node
        for node in nodes
        if sharers[owner(node)] == 1 and shows_whole_owner(node) and not _input_behind(owner(node))
    ]


def declare_outputs(
    graph: _native.Graph,
    scope: Scope,
    placeholders: Sequence[Node],
    results: Sequence[Any],
    fresh_views: Collection[Node],
    mutations: Sequence[Node],
) -> Epilogue | None:
    """Add the outputs to the graph. There is no epilogue if they are the results as they stand."""
    replay = Replay(
        (mutations, results),
        lambda node: node in fresh_views or (node not in mutations and scope.supplies(node)),
    )
    from_arguments = {
        leaf: placeholders.index(argument)
        for leaf in replay.leaves
        if (argument := _input_behind(leaf))
    }
    outputs = scope.hand_over([leaf for leaf in replay.leaves if leaf not in from_arguments])
    for value, strides in zip(outputs.values, outputs.strides, strict=True):
        graph.add_output(value, strides)
    for integer in outputs.integers:
        graph.add_size_output(integer)
    converts = replay.complex or not all(map(is_symbolic_int, replay.numbers))
    if not mutations and not converts and list(results) == outputs.leaves:
        return None
    return Epilogue(replay, outputs.leaves, from_arguments)


def _input_behind(node: Node) -> Node | None:
    if mutates_input(node):
        return first_operand(node)
    return node if node.op == "placeholder" else None
