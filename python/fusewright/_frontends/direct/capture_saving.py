"""A captured function's trace, in the form that a file is made from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusewright._base.errors import UnsupportedError
from fusewright._frontends.direct.inputs import positional_names
from fusewright._frontends.direct.sources import flatten_result, source_of
from fusewright._frontends.direct.traces import Trace
from fusewright._fx.native_sizes import mark_native
from fusewright._fx.replay import attribute
from fusewright._program.arguments import Arguments
from fusewright._program.source import Source
from fusewright._torch.private import lazy_graph_module, pytree


class _Arguments(Arguments):
    """An argument that is no input has become a constant, which a call may leave out."""

    def __init__(self, given: Mapping[str, Any], inputs: Sequence[Node]) -> None:
        self._given = given
        super().__init__({name: x for name, x in given.items() if _has_inputs(x)}, inputs)

    def names(self) -> list[str]:
        return list(self._given)

    def defaults(self) -> Mapping[str, Any]:
        return {name: x for name, x in self._given.items() if name not in self.examples}


def _has_inputs(tree: Any) -> bool:
    return pytree.tree_any(lambda x: isinstance(x, Node), tree)


def source_of_trace(function: Callable[..., Any], trace: Trace) -> Source:
    capture = trace.capture
    if trace.has_changed and trace.has_changed():
        raise UnsupportedError("what it reads has changed since its last call: call it again first")
    args, kwargs, volatile = capture.shapes
    if capture.outcome.has_stores or volatile:
        raise UnsupportedError(
            "cannot save a function that stores to its arguments or to other objects, as to a "
            "KV cache: change tensors in place, or use `fusewright export`"
        )
    if any(capture.own):
        raise UnsupportedError(
            "an argument of its last call was one of its own tensors: call it with a clone first"
        )
    names = positional_names(function)
    names += [f"args[{i}]" for i in range(len(names), len(args))]
    given = dict(zip(names, args, strict=False)) | kwargs

    module, copies = _copied(capture.functional.module)
    graph, inputs = module.graph, [copies[node] for node in capture.functional.user_inputs]
    leaves: Any = dict(zip(capture.positions, inputs, strict=True))
    if not set(capture.functional.user_inputs) <= {
        x for x in pytree.tree_leaves(given) if isinstance(x, Node)
    }:
        raise UnsupportedError(
            "cannot save an argument that is no tensor, number or pytree of those"
        )

    def placeholder(x: Any) -> Node:
        """A constant among an argument's tensors has one too, as after `torch.export`."""
        if isinstance(x, Node):
            return copies[x]
        with graph.inserting_after(graph.find_nodes(op="placeholder")[-1]):
            inputs.append(graph.placeholder("constant"))
        inputs[-1].meta["val"] = x
        return inputs[-1]

    given |= {name: pytree.tree_map(placeholder, x) for name, x in given.items() if _has_inputs(x)}
    outputs: Any = graph.output_node().args[0]
    results, out_spec = flatten_result(capture.outcome(outputs, leaves, capture.containers), Node)
    if any(isinstance(x, torch.Tensor) for x in results):
        raise UnsupportedError("cannot save a function that returns a weight itself: clone it")
    graph.output_node().args = (
        tuple(copies.get(x, x) if isinstance(x, Node) else x for x in results),
    )
    functional = replace(capture.functional, module=module, user_inputs=inputs)
    return source_of(functional, _Arguments(given, inputs), out_spec, capture.symbols)


def _copied(module: GraphModule) -> tuple[GraphModule, dict[Node, Node]]:
    graph = torch.fx.Graph()
    copies: dict[Node, Node] = {}
    graph.output(graph.graph_copy(module.graph, copies))
    attributes = {str(x.target): attribute(x) for x in module.graph.find_nodes(op="get_attr")}
    return mark_native(lazy_graph_module(attributes, graph)), copies
