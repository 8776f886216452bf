"""A piece of the FX graph that runs in PyTorch, in a host call or after the native call.

The Program deals only in tensors that own their storage. Views are replayed on these, which gives
them eager's strides, offsets and aliasing, whatever those are.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import Argument, map_arg

from fusewright._fx.nodes import is_number, traced
from fusewright._torch.dtypes import from_pairs, is_complex


class Replay:
    def __init__(self, results: Argument, is_leaf: Callable[[Node], bool]) -> None:
        """Collect what `results` need, back to the leaves, whose values each call supplies."""
        self.leaves: list[Node] = []
        self._results = results
        self._attributes: dict[Node, Any] = {}
        self._steps: list[tuple[Node, Any]] = []
        seen: set[Node] = set()

        def collect(root: Node) -> None:
            waiting = [(root, False)]  # a chain of views may be deeper than Python's stack
            while waiting:
                node, has_operands = waiting.pop()
                if has_operands:
                    self._steps.append((node, node.target))
                elif node not in seen:
                    seen.add(node)
                    if node.op == "get_attr":
                        self._attributes[node] = attribute(node)
                    elif is_leaf(node):
                        self.leaves.append(node)
                    else:
                        waiting.append((node, True))
                        waiting += [(operand, False) for operand in node.all_input_nodes[::-1]]

        map_arg(results, collect)
        self.numbers = list(filter(is_number, self.leaves))
        """The leaves that are Python numbers. The Program holds a float or a bool in a tensor."""
        self.complex = {x: traced(x).is_conj() for x in self.leaves if is_complex(traced(x))}
        """The complex leaves, with their conjugate bits. The Program may hold them as pairs."""

    def __call__(self, leaves: Iterable[tuple[Node, Any]]) -> Any:
        values = self._attributes | dict(leaves)
        for node in self.numbers:
            if isinstance(values[node], torch.Tensor):
                values[node] = values[node].item()
        for node, is_conj in self.complex.items():
            if not values[node].is_complex():
                values[node] = from_pairs(values[node], is_conj)
        for node, function in self._steps:
            args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
            values[node] = function(*args, **kwargs)
        return map_arg(self._results, values.__getitem__)


def attribute(node: Node) -> Any:
    """The constant tensor or subgraph that a `get_attr` node names."""
    return operator.attrgetter(str(node.target))(node.graph.owning_module)
