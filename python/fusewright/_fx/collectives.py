"""The ops of `torch.distributed`, which run in PyTorch by design and do not count as fallbacks.

A collective returns at once, and goes on reading its operands and writing its results until
`wait_tensor` or `wait_tensors` has been called on those.
"""

import operator
from typing import Any

from torch.fx import Node

from fusewright._fx.nodes import first_operand, owner
from fusewright._torch.private import OpOverload

# By name, because a PyTorch that was built without torch.distributed lacks the ops.
_ASYNCHRONOUS = ("_c10d_functional::", "_c10d_functional_autograd::")
_SYNCHRONOUS = ("_dtensor::",)
_WAITS = ("_c10d_functional::wait_tensor", "_c10d_functional::wait_tensors")


def _name(node: Node) -> str:
    return node.target.name() if isinstance(node.target, OpOverload) else ""


def communicates(node: Node) -> bool:
    return _name(node).startswith(_ASYNCHRONOUS + _SYNCHRONOUS)


def awaited_by(node: Node) -> list[Node]:
    """The tensors that the node waits for. Empty unless it is a wait."""
    if _name(node) not in _WAITS:
        return []
    given: Any = node.args[0]
    return [given] if isinstance(given, Node) else list(given)


def collective_behind(node: Node) -> Node | None:
    """The collective that may still be writing to this tensor."""
    node = owner(node)
    if node.target is operator.getitem:
        node = first_operand(node)
    return node if _name(node).startswith(_ASYNCHRONOUS) and not awaited_by(node) else None


def shares_its_result(node: Node) -> bool:
    """Whether the result may be aliased: a wait returns its operand, which others may read."""
    pick: Any = node.args if node.target is operator.getitem else (node, 0)
    if not (awaited := awaited_by(pick[0])):
        return False
    operand = awaited[pick[1]]
    is_seen_elsewhere = len(operand.users) > 1 or awaited.count(operand) > 1
    return operand is not owner(operand) or is_seen_elsewhere or not collective_behind(operand)
