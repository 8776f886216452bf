"""Symbolic sizes: integer expressions, facts about them, and shape propagation.

Arithmetic on symbols gives an `Expr`, or an `int` once no symbol is left. `<`, `<=`, `>` and `>=`
give a `Condition`; `==` compares form, so use `eq` and `ne` to state an equality.
"""

from fusewright._native import Condition, Expr
from fusewright.sym._facts import CacheInfo, Facts, eq, max, min, ne, symbol
from fusewright.sym._walks import Graph, Interpreter, Node, ShapePropagator, Type

__all__ = [
    "CacheInfo",
    "Condition",
    "Expr",
    "Facts",
    "Graph",
    "Interpreter",
    "Node",
    "ShapePropagator",
    "Type",
    "eq",
    "max",
    "min",
    "ne",
    "symbol",
]
