"""A trace's symbolic sizes, what it knows of them, and how it answers questions about them."""

import functools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._lowerings.shapes import Size
from fusewright._native import Condition, Expr, SourceLine, equal, less_equal
from fusewright._tracer.lines import here

_CACHED_ANSWERS = 4096
_GENERIC_SIZE = 257


def bounds_of(symbol: Expr) -> tuple[int | None, int | None]:
    """Its own, before any fact."""
    return _native.Facts(1).range(symbol)


@dataclass(frozen=True)
class Assumption:
    """A condition on the inputs' sizes, on which the trace relies."""

    claim: Condition
    line: SourceLine
    selects: bool
    """Whether it is the answer to a branch, and not what an op needs."""


class Choice(NamedTuple):
    """A branch that the trace took."""

    answer: Hashable
    line: SourceLine


class Symbols:
    """A subclass says what becomes of a question that the facts leave open.

    An input's symbol is checked before a call. The others stand for values that an op computes, and
    the graph checks those as it runs.
    """

    check: Callable[[Condition, bool], None]
    """Records a check in the graph. The flag is set if it selects this trace among others."""
    compute: Callable[[Expr], int]
    """The value that an op gives a symbol, for the example inputs."""

    def __init__(self) -> None:
        self.inputs: dict[Expr, int | None] = {}
        """The inputs' symbols, each with its value in the example, if there is one."""
        self.assumptions: list[Assumption] = []
        self.strides: set[Expr] = set()
        """Those of the inputs' symbols that stand for strides."""
        self.choices: list[Choice] = []
        self.simplified: dict[Any, Any] = {}
        """A cache of what has been simplified, which each new fact empties."""
        self._facts = _native.Facts(_CACHED_ANSWERS)
        self._input_facts = _native.Facts(_CACHED_ANSWERS)
        self._generic: dict[Expr, Size] = {}
        self.computed = 0
        """How many symbols stand for computed values."""
        self.takes_sizes_for_nonzero = False

    def new_input(self, name: str, low: int | None, high: int | None, example: int | None) -> Expr:
        symbol = _native.symbol(name, low, high)
        self.inputs[symbol] = example
        self._facts.introduce(symbol)
        self._input_facts.introduce(symbol)
        return symbol

    def new_stride(self, name: str, example: int, least: Size) -> Expr:
        """A stride that leaves gaps, and so lies beyond the `least` that a dense tensor has."""
        symbol = self.new_input(name, 0, None, example)
        self.strides.add(symbol)
        self._generic[symbol] = self.generic(least) + 1
        return symbol

    def new_computed(self, low: int | None = 0, high: int | None = None) -> Expr:
        self.computed += 1
        symbol = _native.symbol(f"_u{self.computed}", low, high)
        self._facts.introduce(symbol)
        return symbol

    def simplify(self, size: Size) -> Size:
        return size if isinstance(size, int) else self._facts.simplify(size)

    def settle(self, size: Size) -> Size:
        """Simplify only by what holds before the graph runs."""
        return size if isinstance(size, int) else self._input_facts.simplify(size)

    def substitutes(self) -> dict[Expr, Size]:
        """The formulas of those inputs' symbols that follow from the others."""
        return {x: formula for x in self.inputs if (formula := self.settle(x)) != x}

    def settled_range(self, size: Size) -> tuple[int | None, int | None]:
        return self._input_facts.range(size)

    def decide(self, claim: Condition | bool) -> bool | None:
        return claim if isinstance(claim, bool) else self._facts.decide(claim)

    def proves(self, claim: Condition | bool) -> bool:
        return self.decide(claim) is True

    def are_equal(self, a: Size, b: Size) -> bool:
        return a == b or self.proves(equal(a, b))

    def is_of_inputs(self, subject: Expr | Condition) -> bool:
        return all(symbol in self.inputs for symbol in subject.symbols)

    def hint(self, size: Size) -> int | None:
        """The size's value in the example, if the inputs' sizes tell it."""
        if isinstance(size, int):
            return size
        values: Any = {symbol: self.inputs.get(symbol) for symbol in size.symbols}
        found = None if None in values.values() else size.substitute(values)
        return found if isinstance(found, int) else None

    def generic(self, size: Size) -> int:
        """A value for when no size is small, by which strides can be ranked."""
        if isinstance(size, int):
            return size
        if size not in self._generic:
            values = {x: self._generic.get(x, _GENERIC_SIZE) for x in size.symbols}
            self._generic[size] = size.substitute(values)
        value = self._generic[size]
        assert isinstance(value, int)
        return value

    def ranking(self, sizes: Iterable[Size]) -> Callable[[Size], int]:
        """`generic`, unless that makes one of these small, as it does a difference of two sizes."""
        if all(isinstance(size, int) or self.generic(size) > 1 for size in sizes):
            return self.generic

        def in_example(size: Size) -> int:
            known = () if isinstance(size, int) else filter(self.inputs.get, size.symbols)
            values: Any = {symbol: self.inputs[symbol] for symbol in known}
            return self.generic(size if isinstance(size, int) else size.substitute(values))

        return in_example

    def choose(self, claim: Condition | bool, spelled: str = "") -> bool:
        """The answer for a branch, which the traced code `spelled` in some way."""
        answer = self.decide(claim)
        if answer is not None:
            return answer
        assert isinstance(claim, Condition)
        return self._choose(claim, spelled)

    def settle_comparison(self, claim: Condition) -> Condition | bool:
        """A real bool for the traced code, if there is one to give.

        PyTorch's functions take no SymBool for a flag, as in `is_causal=length > 1`.
        """
        return claim

    def require(self, claim: Condition | bool) -> bool:
        """Demand what an op needs. False if that cannot be."""
        answer = self.decide(claim)
        if answer is not None:
            return answer
        assert isinstance(claim, Condition)
        return self._require(claim)

    def value(self, size: Size) -> int:
        """Fix a size, for code that needs an int."""
        size = self.simplify(size)
        return size if isinstance(size, int) else self._value(size)

    def agree(self, a: Size, b: Size) -> bool:
        """Whether two sizes may be taken for equal, where a slower way would serve in any case."""
        return self.are_equal(a, b)

    def exceeds(self, a: Size, b: Size) -> bool | None:
        """For a layout, which may do without the answer."""
        return self.decide(less_equal(b + 1, a))

    def broadcasts(self, have: Size, want: Size) -> bool:
        """Whether a symbolic size is a 1 that stretches to another size."""
        return False

    def is_one(self, size: Size) -> bool:
        """For `squeeze`, whose lowering checks that a symbolic size is not."""
        return self.are_equal(size, 1)

    @contextmanager
    def taking_for_nonzero(self) -> Iterator[None]:
        """For code that asks whether a tensor is empty, though its general path would do."""
        before, self.takes_sizes_for_nonzero = self.takes_sizes_for_nonzero, True
        try:
            yield
        finally:
            self.takes_sizes_for_nonzero = before

    def _choose(self, claim: Condition, spelled: str) -> bool:
        raise NotImplementedError

    def _require(self, claim: Condition) -> bool:
        raise NotImplementedError

    def _value(self, size: Expr) -> int:
        raise NotImplementedError

    def _assume(self, claim: Condition, *, selects: bool) -> None:
        if selects:
            self.choices.append(Choice(claim, here()))
        if self.is_of_inputs(claim):
            self.assumptions.append(Assumption(claim, here("check"), selects))
            self._input_facts.assume(claim)
        else:
            self.check(claim, selects)
        self._facts.assume(claim)
        self.simplified.clear()

    # What PyTorch's Python asks of a size's ShapeEnv.

    def evaluate_sym_node(self, node: Any, size_oblivious: bool, fallback_value: bool) -> bool:
        answer = self._maybe_evaluate_static(node.expr)
        return fallback_value if answer is None else answer

    def _maybe_evaluate_static(self, claim: object) -> bool | None:
        with suppress(InvalidInputError):
            if isinstance(claim, Condition | bool):
                return self.decide(claim)
        return None


class GuardedSymbols(Symbols):
    """Answers as the example would, and notes a guard that calls must pass."""

    def __init__(self) -> None:
        super().__init__()
        self._values: dict[Expr, int] = {}
        self._equations: list[Any] = []
        """Sizes that an op needs to be 0, and that have several unknowns."""

    def example(self, subject: Any) -> Any:
        """The value of a size or a condition in the example. It may have to run some ops."""
        if not isinstance(subject, Expr | Condition):
            return subject
        for symbol in subject.symbols:
            if symbol not in self._values:
                given = self.inputs.get(symbol)
                self._values[symbol] = self.compute(symbol) if given is None else given
        found = subject.substitute({symbol: self._values[symbol] for symbol in subject.symbols})
        return bool(found) if isinstance(found, Condition) else found

    def evaluate_sym_node(self, node: Any, size_oblivious: bool, fallback_value: bool) -> bool:
        """The fallback is always safe, but eager's layouts may need the answer for large sizes."""
        claim = node.expr
        if isinstance(claim, Condition) and self.is_of_inputs(claim):
            kind, (subject, *_) = claim._parts()
            value = self.generic(subject) if isinstance(subject, Expr) else 0
            if_large = {"ge": value >= 0, "eq": False, "ne": True}.get(kind) if value else None
            if if_large == self.example(claim) != fallback_value:
                return self.choose(claim)
        return super().evaluate_sym_node(node, size_oblivious, fallback_value)

    def settle_comparison(self, claim: Condition) -> Condition | bool:
        return self.choose(claim) if self.is_of_inputs(claim) else claim

    def agree(self, a: Size, b: Size) -> bool:
        return self.example(a) == self.example(b) and self.choose(equal(a, b))

    def exceeds(self, a: Size, b: Size) -> bool | None:
        claim = less_equal(b + 1, a)
        is_guardable = isinstance(claim, Condition) and self.is_of_inputs(claim)
        return self.choose(claim) if is_guardable else self.decide(claim)

    def broadcasts(self, have: Size, want: Size) -> bool:
        return self.example(have) == 1 != self.example(want) and self.is_one(have)

    def is_one(self, size: Size) -> bool:
        return self.choose(equal(size, 1))

    def _choose(self, claim: Condition, spelled: str) -> bool:
        answer: bool = self.example(claim)
        self._assume(claim if answer else ~claim, selects=True)
        return answer

    def _require(self, claim: Condition) -> bool:
        if self.is_of_inputs(claim) and not self.example(claim):
            return False
        self._assume(claim, selects=False)
        kind, (subject, *_) = claim._parts()
        if kind == "eq" and self.is_of_inputs(claim):
            self._equations.append(subject)
            self._solve_equations()
        return True

    def _solve_equations(self) -> None:
        """Those with one unknown. From `x[:, 2:] - x[:, :2]` it follows that x has 4 columns."""
        for equation in self._equations[::-1]:
            rest = equation.substitute({x: self.settle(x) for x in equation.symbols})
            if isinstance(rest, Expr) and len(rest.symbols) > 1:
                continue
            self._equations.remove(equation)
            solvable = self._unclamped(rest)
            if solvable != rest:
                self.choose(equal(solvable, 0))

    def _unclamped(self, size: Any) -> Any:
        """With the example's side of each min and max."""
        if isinstance(size, int) or not (parts := size._parts())[1]:
            return size
        kind, operands = parts[0], [*map(self._unclamped, parts[1])]
        if kind in ("min", "max"):
            return (min if kind == "min" else max)(operands, key=self.example)
        return functools.reduce(getattr(operator, kind), operands)

    def _value(self, size: Expr) -> int:
        value: int = self.example(size)
        self._assume(equal(size, value), selects=True)
        return value
