"""From Dynamo's graph to functional ATen graphs, by way of AOTAutograd."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._importer.decompositions import DECOMPOSITIONS
from fusewright._importer.nodes import first_operand, is_view, owner, traced
from fusewright._importer.registry import aten
from fusewright._ops.attention import SUBSTITUTES

# AOTAutograd's calling convention: one list of arguments, and a true attribute `_boxed_call`.
Boxed: TypeAlias = Callable[[list[Any]], Sequence[Any]]


_CASTS = {aten._to_copy.default, torch.ops.prims.convert_element_type.default}
_SCALINGS = {aten.mul.Tensor, aten.div.Tensor, aten.sub.Tensor, aten.clone.default}


def _is_8_bit_input(node: Node) -> bool:
    x = traced(node)
    return owner(node).op == "placeholder" and x.dtype.itemsize == 1 and x.dtype != torch.bool


def _partition(joint: GraphModule, inputs: Any, **how: Any) -> tuple[GraphModule, GraphModule]:
    """Left to itself, the partitioner would save expanded 8-bit weights for the backward pass."""
    expanded: set[Node] = set()
    for node in joint.graph.nodes:
        keeps_it = node.target in _CASTS | _SCALINGS or is_view(node)
        if (node.target in _CASTS and _is_8_bit_input(first_operand(node))) or (
            keeps_it and not expanded.isdisjoint(node.all_input_nodes)
        ):
            expanded.add(node)
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
            node.meta.setdefault("ac_graph_id", 0)
    return min_cut_rematerialization_partition(joint, inputs, **how)


def trace(
    module: GraphModule,
    example_inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule, bool], Boxed],
) -> Callable[..., Any]:
    """Hand each functional ATen graph to `compile_graph`, with whether it is for training."""
    return aot_autograd(
        inference_compiler=lambda graph, _: compile_graph(graph, False),
        fw_compiler=lambda graph, _: compile_graph(graph, True),
        partition_fn=_partition,
        decompositions=DECOMPOSITIONS | SUBSTITUTES,
        keep_inference_input_mutations=True,  # or a KV cache would be copied on every step
    )(module, example_inputs)
