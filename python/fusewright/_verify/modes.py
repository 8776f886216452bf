"""A base class for dispatch modes that intercept each ATen op of an eager run."""

from typing import Any

import torch

from fusewright._torch.private import HigherOrderOperator, TorchDispatchMode

_higher_order = torch.ops.higher_order


class OpMode(TorchDispatchMode):
    """Hands each op to `run`, even those inside `cond` and `while_loop`."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is _higher_order.cond:
            condition, if_true, if_false, operands = args
            with self:
                return (if_true if condition else if_false)(*operands)
        if op is _higher_order.while_loop:
            test, body, carried, others = args
            with self:
                while test(*carried, *others):
                    carried = body(*carried, *others)
            return tuple(carried)
        if isinstance(op, HigherOrderOperator):
            return op(*args, **(kwargs or {}))
        return self.run(op, args, kwargs or {})
