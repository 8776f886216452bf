"""A signature's sizes as PyTorch's symbols.

They are unbacked, that is, without an example value. So PyTorch decides a condition on one only if
the bounds imply it, and records an op's requirements as runtime assertions.
"""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sympy
import torch
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import (
    GuardOnDataDependentSymNode,
    ShapeEnv,
    constrain_range,
)

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._frontends.direct.assertions import insert_assertions
from fusewright._frontends.direct.lines import here, line_of
from fusewright._frontends.direct.signature import Dim, Formula
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.sizes import Sizes
from fusewright._native import SourceLine
from fusewright._torch.declined import Declined
from fusewright._torch.private import OVERCAUTIOUS_RULES, SIZE_VALIDATORS


class Symbols(ShapeEnv):
    def __init__(self) -> None:
        super().__init__()
        self._names: dict[sympy.Expr, str] = {}
        self._bounds: dict[sympy.Expr, tuple[int | None, int | None]] = {}
        self._integers: list[torch.SymInt] = []
        self._dims: dict[Dim, torch.SymInt] = {}
        self._lines: dict[sympy.Basic, SourceLine] = {}
        """Where each assertion was made."""
        self._demands: list[sympy.Basic] = []
        """The assertions that are formulas of the signature's sizes."""
        self._nothing_is_empty = False

    def size(self, size: int | Dim | Formula) -> Any:
        if isinstance(size, int):
            return size
        dim, scale, shift = size.formula.dim, size.formula.scale, size.formula.shift
        if dim.min == dim.max:
            return scale * dim.min + shift
        if dim not in self._dims:
            self._dims[dim] = self.integer(dim.name, dim.min, dim.max)
        return scale * self._dims[dim] + shift

    def integer(self, name: str, low: int | None = None, high: int | None = None) -> torch.SymInt:
        with self.ignore_fresh_unbacked_symbols():
            number: torch.SymInt = self.create_unbacked_symint()
        if low != high:  # PyTorch would replace the symbol by its only value
            constrain_range(number, min=low, max=high)
        self.unbacked_inputs.add(number.node.expr)
        self._names[number.node.expr] = name
        self._bounds[number.node.expr] = low, high
        self._integers.append(number)
        return number

    def name(self, number: torch.SymFloat, name: str) -> None:
        self._names[number.node.expr] = name

    @contextmanager
    def taking_for_nonempty(self) -> Iterator[None]:
        """Assume that sizes are nonzero, in code whose result does not depend on that."""
        before, self._nothing_is_empty = self._nothing_is_empty, True
        try:
            yield
        finally:
            self._nothing_is_empty = before

    def evaluate_expr(self, orig_expr: sympy.Basic, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().evaluate_expr(orig_expr, *args, **kwargs)
        except GuardOnDataDependentSymNode:
            if self._nothing_is_empty and (answer := self._if_nonempty(orig_expr)) is not None:
                return answer
            if _is_inside(SIZE_VALIDATORS):
                self.guard_or_defer_runtime_assert(sympy.Not(orig_expr), "")
                return sympy.false
            raise

    def _if_nonempty(self, claim: sympy.Basic) -> sympy.Basic | None:
        if (
            isinstance(claim, sympy.Rel)
            and claim.rhs == 0
            and self.bound_sympy(claim.lhs).lower >= 0
        ):
            return claim.func(1, 0)
        return None

    def guard_or_defer_runtime_assert(  # type: ignore[override]
        self, claim: sympy.Basic, *args: Any, **kwargs: Any
    ) -> bool:
        if isinstance(claim, sympy.Ge | sympy.Gt | sympy.Ne) and _is_inside(OVERCAUTIOUS_RULES):
            return True
        before = self.num_deferred_runtime_asserts
        holds: bool = super().guard_or_defer_runtime_assert(claim, *args, **kwargs)
        if self.num_deferred_runtime_asserts > before:
            line = here("check")
            for assertions in filter(None, self.deferred_runtime_asserts.values()):
                self._lines.setdefault(assertions[-1].expr, line)
        return holds

    def _set_replacement(self, a: sympy.Symbol, tgt: sympy.Expr, msg: str) -> None:
        """Called before PyTorch substitutes for `a`, because an op requires an equality."""
        if a not in self._bounds or a == tgt:
            super()._set_replacement(a, tgt, msg)
        elif tgt.is_Integer or (tgt.is_Symbol and tgt in self._bounds):
            name, other = self._names[a], self.spelled(tgt)
            raise InvalidInputError(
                f"the function needs {name} to equal {other}, but its signature lets them differ: "
                f"write {other} in the place of {name}\n  at {here()}"
            )

    def settle(self, module: GraphModule) -> None:
        """Insert the assertions into the graph, except those that `declare` can check."""
        sizes = Sizes()
        self._define(sizes)
        for assertions in self.deferred_runtime_asserts.values():
            self._demands += [x.expr for x in assertions if _has_formula(sizes, x.expr)]
            assertions[:] = [x for x in assertions if x.expr not in self._demands]
        insert_assertions(module, self, self._integers)

    def declare(self, emitter: FxEmitter) -> None:
        self._define(emitter.sizes)
        for demand in self._demands:
            emitter.builder.locate(self._lines[demand])
            emitter.require(emitter.sizes.condition(demand))

    def _define(self, sizes: Sizes) -> None:
        for symbol, (low, high) in self._bounds.items():
            sizes.define(symbol, sizes.named_symbol(self._names[symbol], low, high))

    def spelled(self, subject: object) -> str:
        """The text, with the user's names for PyTorch's symbols."""
        names = {str(symbol): name for symbol, name in self._names.items()}
        return re.sub(r"\bz?uf?\d+\b", lambda found: names.get(found[0], found[0]), str(subject))

    def undecided(self, error: GuardOnDataDependentSymNode) -> UnsupportedError:
        claim: Any = error.cond
        place = f"\n  at {line_of(error)}"
        if not claim.free_symbols <= self._names.keys():
            return UnsupportedError(
                "tracing needs a value that depends on a tensor's data: "
                f"use torch.where or torch.cond instead of a Python branch{place}"
            )
        names = " and ".join(sorted(self._names[symbol] for symbol in claim.free_symbols))
        if isinstance(claim, sympy.Rel):
            question = f"to know whether {claim.lhs} {claim.rel_op} {claim.rhs}"
        else:
            question = f"the value of {claim}"
        remedy = "use bounds that settle it, a fixed size, or tensor ops in the place of Python's"
        if claim.free_symbols.isdisjoint(size.node.expr for size in self._dims.values()):
            remedy = "a parameter with a default and no annotation is a constant"
        return UnsupportedError(
            f"tracing needs {self.spelled(question)}, but each call may choose {names}: "
            f"{remedy}{place}"
        )


def _is_inside(functions: set[str]) -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(None))
    return any(f"{x.f_globals.get('__name__')}.{x.f_code.co_name}" in functions for x in frames)


def _has_formula(sizes: Sizes, claim: sympy.Basic) -> bool:
    try:
        sizes.condition(claim)
    except Declined:
        return False
    return True
