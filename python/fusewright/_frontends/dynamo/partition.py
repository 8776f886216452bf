"""What the forward pass saves, and what the backward pass computes again."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._frontends.dynamo.recomputed_draws import (
    has_lookalike_draws,
    mark_draws,
    repeat_draws,
)
from fusewright._fx.nodes import first_operand, is_view, owner, traced
from fusewright._lowerings.registry import aten
from fusewright._torch.private import min_cut_partition

_CASTS = {aten._to_copy.default, torch.ops.prims.convert_element_type.default}
_SCALINGS = {aten.mul.Tensor, aten.div.Tensor, aten.sub.Tensor, aten.clone.default}


def _is_8_bit_input(node: Node) -> bool:
    x = traced(node)
    return owner(node).op == "placeholder" and x.dtype.itemsize == 1 and x.dtype != torch.bool


def _recompute_expanded_weights(joint: GraphModule) -> None:
    """Keep the partitioner from saving dequantized 8-bit weights for the backward pass."""
    expanded: set[Node] = set()
    for node in joint.graph.nodes:
        keeps_it = node.target in _CASTS | _SCALINGS or is_view(node)
        if (node.target in _CASTS and _is_8_bit_input(first_operand(node))) or (
            keeps_it and not expanded.isdisjoint(node.all_input_nodes)
        ):
            expanded.add(node)
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
            node.meta.setdefault("ac_graph_id", 0)


def partition(
    joint: GraphModule, inputs: Any, *, eager_random: bool, num_fwd_outputs: int, **how: Any
) -> tuple[GraphModule, GraphModule]:
    _recompute_expanded_weights(joint)
    merges_duplicates = not has_lookalike_draws(joint)
    mark_draws(joint, eager_random)
    forward, backward = min_cut_partition(
        joint, inputs, merges_duplicates, num_fwd_outputs=num_fwd_outputs, **how
    )
    repeat_draws(forward, backward, num_fwd_outputs, eager_random)
    return forward, backward
