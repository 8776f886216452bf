"""The sizes of a graph from direct capture. They are the compiler's, over the trace's symbols."""

import math
from typing import Any

import torch
from torch.fx import GraphModule

from fusewright._fx.sizes import Sizes
from fusewright._lowerings.shapes import ALWAYS, Size
from fusewright._native import Condition, Expr
from fusewright._torch.declined import Declined

_IS_NATIVE = "fusewright_has_native_sizes"


def mark_native(module: GraphModule) -> GraphModule:
    module.meta[_IS_NATIVE] = True
    return module


def is_native(module: GraphModule) -> bool:
    return _IS_NATIVE in module.meta


class NativeSizes(Sizes):
    def condition(self, claim: Any) -> Condition:
        if isinstance(claim, bool):
            return ALWAYS if claim else ~ALWAYS
        if not isinstance(claim, Condition):
            raise Declined("there is no formula for a condition on a float")
        return claim.substitute(self._replacements(claim))

    def bounds(self, number: Any) -> tuple[Any, Any]:
        is_int = isinstance(number, torch.SymInt)
        low, high = (
            number.node.shape_env.settled_range(number.node.expr) if is_int else (None, None)
        )
        return -math.inf if low is None else low, math.inf if high is None else high

    def is_known(self, number: Any) -> bool:
        return False

    def traced_value(self, size: Size) -> int | None:
        """To the lowerings a value means a size that is not 0, as it does under Dynamo."""
        return size if isinstance(size, int) else super().traced_value(size) or None

    def _is_symbol(self, expr: Size) -> bool:
        return isinstance(expr, Expr) and expr.symbols == [expr]

    def _translate(self, expr: Size) -> Size:
        return expr if isinstance(expr, int) else expr.substitute(self._replacements(expr))

    def _replacements(self, subject: Expr | Condition) -> dict[Expr, Size]:
        if not all(symbol in self._known for symbol in subject.symbols):
            raise Declined(f"there is no formula for {subject}")
        return {symbol: self._known[symbol] for symbol in subject.symbols}
