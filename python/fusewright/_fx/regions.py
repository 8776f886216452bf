"""`torch.compiler.nested_compile_region`, inlined.

A region lets Dynamo trace a repeated block once. Equal kernels share their code anyway, so keeping
it apart would only stop fusion at its edges.
"""

import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fusewright._fx.replay import attribute

_INVOKE = torch.ops.higher_order.invoke_subgraph


def has_regions(module: GraphModule) -> bool:
    graphs = (part.graph for part in module.modules() if isinstance(part, GraphModule))
    return any(graph.find_nodes(op="call_function", target=_INVOKE) for graph in graphs)


def inline_regions(module: GraphModule) -> None:
    """Inline every region, including those within subgraphs such as a checkpoint's."""
    for child in module.children():
        if isinstance(child, GraphModule):
            inline_regions(child)
    calls = module.graph.find_nodes(op="call_function", target=_INVOKE)
    for call in calls:
        _inline(call)
    if calls:
        module.recompile()


def _inline(call: Node) -> None:
    graph = call.graph
    arguments: Any = call.args
    holder, _, *operands = arguments
    body = attribute(holder).graph
    copies = dict(zip(body.find_nodes(op="placeholder"), operands, strict=True))
    with graph.inserting_before(call):
        for node in body.nodes:
            if node.op not in ("placeholder", "output"):
                copies[node] = graph.node_copy(node, copies.__getitem__)
                # Each call has unbacked sizes of its own.
                copies[node].meta.pop("unbacked_bindings", None)
                if node.op in ("get_attr", "call_module"):
                    name = copies[node].target = f"{holder.target}_{node.target}".replace(".", "_")
                    setattr(graph.owning_module, name, attribute(node))
    results: Any = map_arg(body.output_node().args[0], copies.__getitem__)
    for user in list(call.users):
        assert user.target is operator.getitem
        user.replace_all_uses_with(results[user.args[1]])
        graph.erase_node(user)
    graph.erase_node(call)
    if not holder.users:
        graph.erase_node(holder)
