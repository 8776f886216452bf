"""Sizes that a signature declares. They have bounds, and one trace must serve all within those."""

import traceback

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._frontends.direct.signature import Dim, Formula
from fusewright._lowerings.shapes import Size
from fusewright._native import Condition, Expr
from fusewright._torch.private import SIZE_VALIDATORS
from fusewright._tracer.lines import here
from fusewright._tracer.refusals import Untraceable
from fusewright._tracer.symbols import Symbols, bounds_of


class DeclaredSymbols(Symbols):
    """A branch must follow from the bounds. What an op requires is checked on each call."""

    def __init__(self, least_in_branches: int = 0) -> None:
        """A branch that only sizes below `least_in_branches` would take is left out."""
        super().__init__()
        self._least = least_in_branches
        self._dims: dict[Dim, Expr] = {}

    def size(self, size: int | Dim | Formula, example: int | None = None) -> Size:
        if isinstance(size, int):
            return size
        dim, scale, shift = size.formula.dim, size.formula.scale, size.formula.shift
        if dim.min == dim.max:
            return scale * dim.min + shift
        if dim not in self._dims:
            value = None if example is None else (example - shift) // scale
            self._dims[dim] = self.new_input(dim.name, dim.min, dim.max, value)
        return scale * self._dims[dim] + shift

    def settle_comparison(self, claim: Condition) -> Condition | bool:
        answer = self._if_at_least(claim, self._least) if self._least else None
        return claim if answer is None else answer

    def _choose(self, claim: Condition, spelled: str) -> bool:
        least = max(self._least, self.takes_sizes_for_nonzero)
        if least and (answer := self._if_at_least(claim, least)) is not None:
            return answer
        if any(frame.f_code.co_name in SIZE_VALIDATORS for frame, _ in traceback.walk_stack(None)):
            return not self.require(~claim)
        raise self._undecided(claim, f"to know whether {spelled or claim}")

    def _if_at_least(self, claim: Condition, least: int) -> bool | None:
        narrowed = {}
        for symbol in claim.symbols:
            is_count = bounds_of(symbol) == (0, None) and self.takes_sizes_for_nonzero
            floor = least if symbol in self._dims.values() else int(is_count)
            low, high = self._facts.range(symbol)
            if floor and low is not None and low < floor and (high is None or high >= floor):
                narrowed[symbol] = _native.symbol(repr(symbol), floor, high)
        return self.decide(claim.substitute(narrowed))

    def _require(self, claim: Condition) -> bool:
        if self.takes_sizes_for_nonzero and self._if_at_least(claim, 1):
            return True  # the lowerings check it where it matters
        self._assume(claim, selects=False)
        for symbol in (
            claim.symbols if claim._parts()[0] == "eq" and self.is_of_inputs(claim) else ()
        ):
            other = self.settle(symbol)
            if other != symbol and (isinstance(other, int) or other in self.inputs):
                raise InvalidInputError(
                    f"the function needs {symbol} to equal {other}, but its signature lets them "
                    f"differ: write {other} in the place of {symbol}\n  at {here()}"
                )
        return True

    def _value(self, size: Expr) -> int:
        raise self._undecided(size, f"the value of {size}")

    def _undecided(self, subject: Expr | Condition, question: str) -> Untraceable:
        if not self.is_of_inputs(subject):
            return Untraceable(
                "tracing needs a value that depends on a tensor's data: "
                "use torch.where or torch.cond instead of a Python branch"
            )
        names = " and ".join(sorted(map(repr, subject.symbols)))
        remedy = "use bounds that settle it, a fixed size, or tensor ops in the place of Python's"
        if set(subject.symbols).isdisjoint(self._dims.values()):
            remedy = "a parameter with a default and no annotation is a constant"
        return Untraceable(f"tracing needs {question}, but each call may choose {names}: {remedy}")
