"""A random op that the backward pass recomputes must draw the forward pass's numbers.

The partitioner recomputes such ops under `checkpoint`, under an `activation_memory_budget` and with
`aggressive_recomputation`. For the first it would restore PyTorch's RNG state, which no kernel
reads, and for the others it does nothing. So we save the seed of a compiled random op, and the
results of one that runs in PyTorch.
"""

import operator
from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from fusewright._fx.nodes import is_number, traced
from fusewright._fx.replay import attribute
from fusewright._lowerings.aten.sampling import RANDOM_OPS
from fusewright._lowerings.aten.seeded import with_seed
from fusewright._lowerings.registry import aten
from fusewright._torch.private import may_be_merged, must_recompute, pytree

_DRAW = "fusewright_draw"

# This op is tagged as random, though PyTorch never chooses it for attention with dropout.
_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default


def has_lookalike_draws(joint: GraphModule) -> bool:
    """Whether the partitioner's CSE could merge random ops: it treats `randn_like` as pure."""
    counts = Counter(n.target for n in joint.graph.nodes if _draws(n) and may_be_merged(n))
    return any(count > 1 for count in counts.values())


def mark_draws(joint: GraphModule, eager_random: bool) -> None:
    """Number the random ops, and keep the partitioner from saving RNG state for them."""
    for number, node in enumerate(list(joint.graph.nodes)):
        if node.target is _ATTENTION and must_recompute(node):
            _seed_with(None, node)
        elif _draws(node):
            if not must_recompute(node):
                node.meta[_DRAW] = number
            elif _has_kernel(node, eager_random):
                seed = _draw_seed_for(node)
                seed.meta |= {_DRAW: number, "recompute": CheckpointPolicy.MUST_SAVE}
                _seed_with(seed, node)
            else:
                node.meta[_DRAW] = number
                for part in (node, *_items(node)):
                    part.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def repeat_draws(
    forward: GraphModule, backward: GraphModule, result_count: int, eager_random: bool
) -> None:
    """Make the random ops that are in both graphs agree. A budget of 0 overrides MUST_SAVE."""
    firsts = {node.meta[_DRAW]: node for node in forward.graph.nodes if _DRAW in node.meta}

    def save(node: Node) -> Node:
        """Saved tensors follow the forward pass's results, and the backward pass's saved sizes."""
        output = forward.graph.output_node()
        returned: Any = output.args[0]
        output.args = ((*returned[:result_count], node, *returned[result_count:]),)
        with backward.graph.inserting_before(
            next(n for n in backward.graph.nodes if not is_number(n))
        ):
            saved = backward.graph.placeholder(f"saved_{node.name}")
        saved.meta["val"] = traced(node)
        return saved

    def save_results(first: Node, again: Node) -> None:
        if isinstance(traced(first), list | tuple):
            for item in _items(again):
                with forward.graph.inserting_after(first):
                    save_results(forward.graph.node_copy(item, lambda _: first), item)
        elif is_number(first):
            return
        else:
            again.replace_all_uses_with(save(first))
        if not again.users:
            backward.graph.erase_node(again)

    twins = [
        (firsts[node.meta[_DRAW]], node)
        for node in backward.graph.nodes
        if node.op == "call_function" and node.meta.get(_DRAW) in firsts
    ]
    for first, again in twins:
        if _has_kernel(first, eager_random) and _result(first).dim() > 0:
            seed = _draw_seed_for(first)
            _seed_with(seed, first)
            _seed_with(save(seed), again)
        else:
            save_results(first, again)
    if twins:
        forward.recompile()
        backward.recompile()


def _draws(node: Node) -> bool:
    """Whether the node is random. A higher-order op is if its op or its subgraph is."""
    if node.op != "call_function" or node.target is _ATTENTION:
        return False
    subgraphs = [attribute(x) for x in node.all_input_nodes if x.op == "get_attr"]
    return any(
        torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        for op in (node.target, *node.args)
    ) or any(
        _draws(x) for sub in subgraphs if isinstance(sub, GraphModule) for x in sub.graph.nodes
    )


def _result(node: Node) -> torch.Tensor:
    result: torch.Tensor = pytree.tree_leaves(traced(node))[0]
    return result


def _items(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is operator.getitem]


def _has_kernel(node: Node, eager_random: bool) -> bool:
    return node.target in RANDOM_OPS and _result(node).device.type == "cpu" and not eager_random


def _draw_seed_for(node: Node) -> Node:
    result = _result(node)
    how: dict[str, Any] = {"dtype": torch.int64, "device": result.device}
    with node.graph.inserting_before(node):
        seed = node.graph.call_function(aten.randint.default, (2**62, []), how)
    seed.meta = node.meta | {"val": result.new_empty((), dtype=torch.int64)}
    return seed


def _seed_with(seed: Node | None, node: Node) -> None:
    op: Any = node.target
    node.target, node.args = with_seed, (seed, op, *node.args)
