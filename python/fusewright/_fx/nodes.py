"""Classifies FX nodes: views, numbers, mutations and the ops that PyTorch can replay."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from fusewright._lowerings.aten import COMPLEX_LOWERINGS, LOWERINGS
from fusewright._lowerings.registry import aten
from fusewright._torch.dtypes import is_complex
from fusewright._torch.private import OperatorBase, OpOverload, schema, stands_for_several_inputs

# Views whose schemas do not say so.
_UNDECLARED_VIEWS = {
    aten._unsafe_view.default,
    aten.unsafe_split.Tensor,
    aten.unsafe_split_with_sizes.default,
}

# Views that show every element of their base exactly once.
_REARRANGEMENTS = {
    aten._unsafe_view.default,
    aten.alias.default,
    aten.detach.default,
    aten.permute.default,
    aten.squeeze.default,
    aten.squeeze.dim,
    aten.squeeze.dims,
    aten.t.default,
    aten.transpose.int,
    aten.unsqueeze.default,
    aten.view.default,
}

# Their results keep the whole storage of their first operand, and its place in that.
_SCATTERS = {
    aten.as_strided_scatter.default,
    aten.copy.default,
    aten.copy_.default,
    aten.diagonal_scatter.default,
    aten.select_scatter.default,
    aten.slice_scatter.default,
}

_SIZE_QUERIES = {
    aten.sym_numel.default,
    aten.sym_size.int,
    aten.sym_storage_offset.default,
    aten.sym_stride.int,
}

# Ops that are compiled although they have no entry in LOWERINGS.
_OTHER_READERS = {
    aten._assert_async.msg,
    aten._local_scalar_dense.default,
    torch.ops.higher_order.cond,
    torch.ops.higher_order.while_loop,
}


def traced(node: Node) -> Any:
    """The node's fake tensor or symbolic number, or a sequence of them."""
    return node.meta.get("val")


def first_operand(node: Node) -> Node:
    operand = node.args[0]
    assert isinstance(operand, Node)
    return operand


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(first_operand(node))
    op = node.target
    if not isinstance(op, OpOverload) or not (op.is_view or op in _UNDECLARED_VIEWS):
        return False
    return isinstance(node.args[0], Node)  # autograd also conjugates Python's numbers


def owner(node: Node) -> Node:
    """The node that owns this node's storage: itself, unless it is a view."""
    while is_view(node):
        node = first_operand(node)
    return node


def keeps_storage(node: Node) -> bool:
    """Whether the result lies in its first operand's storage, or in a copy of all of that."""
    return is_view(node) or node.target in _SCATTERS


def storage_source(node: Node) -> Node:
    while keeps_storage(node):
        node = first_operand(node)
    return node


def views_to(node: Node, is_known: Callable[[Node], bool]) -> list[Node]:
    """The chain of views that ends in the node, from its owner or from a known view."""
    views = []
    while is_view(node) and not is_known(node):
        views.append(node)
        node = first_operand(node)
    return views[::-1]


def shows_whole_owner(node: Node) -> bool:
    while node.target in _REARRANGEMENTS:
        node = first_operand(node)
    return not is_view(node)


def is_number(node: Node) -> bool:
    return isinstance(traced(node), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def is_symbolic_int(node: Node) -> bool:
    return isinstance(traced(node), torch.SymInt)


def is_arithmetic(node: Node) -> bool:
    """Whether the node computes a number from numbers and sizes, reading no tensor's data."""
    if node.op != "call_function" or node.target is operator.getitem or not is_number(node):
        return False
    return node.target in _SIZE_QUERIES or not isinstance(node.target, OperatorBase)


def depends_on_data(node: Node) -> bool:
    """False for what is made of constants and of the sizes that Dynamo guards."""
    x = traced(node)
    if isinstance(x, torch.SymInt):
        return x.node.hint is None
    return node.op != "call_function" or any(map(depends_on_data, node.all_input_nodes))


def is_replayable(node: Node) -> bool:
    """Whether PyTorch can recompute the node at almost no cost."""
    return is_view(node) or is_arithmetic(node)


def mutates_input(node: Node) -> bool:
    op = node.target
    return (
        isinstance(op, OpOverload)
        and schema(op).is_mutable
        and isinstance(node.args[0], Node)
        and node.args[0].op == "placeholder"
    )


def deals_in_complex(node: Node) -> bool:
    """Whether an operand or a result is a complex tensor."""
    results = traced(node) if isinstance(traced(node), list | tuple) else [traced(node)]
    return any(map(is_complex, [*results, *map(traced, node.all_input_nodes)]))


def has_lowering(node: Node) -> bool:
    if node.target not in LOWERINGS and node.target not in COMPLEX_LOWERINGS:
        return False
    return node.target in (COMPLEX_LOWERINGS if deals_in_complex(node) else LOWERINGS)


def kernels_may_touch(node: Node) -> bool:
    """False if only host calls read the node, so that its type and layout do not matter."""
    waiting = [node]
    while waiting:
        users = list(filter(_may_be_kernel, waiting.pop().users))
        if not all(map(is_view, users)):
            return True
        waiting += users
    return False


def _may_be_kernel(node: Node) -> bool:
    if node.target is operator.getitem:
        return _may_be_kernel(first_operand(node))
    if node.target is aten.copy_.default and isinstance(source := node.args[1], Node):
        return _may_be_kernel(source)
    if node.target in (aten.as_strided.default, aten.as_strided_scatter.default):
        return not stands_for_several_inputs(storage_source(node))  # no guard covers its size
    return has_lowering(node) or node.target in _OTHER_READERS


def used_items(node: Node) -> dict[Node, int]:
    """The `getitem` nodes of an op that has several results, each with its result's number."""
    picks = (user for user in node.users if user.target is operator.getitem and user.users)
    return {pick: number for pick in picks if isinstance(number := pick.args[1], int)}
