"""The node behind a `torch.SymInt`, `SymFloat` or `SymBool`.

PyTorch finds its methods by name: see torch/csrc/utils/python_symnode.h and `_make_user_magic`. An
int or a bool is a formula of the compiler's. Whatever involves a float is a node of the FX graph.
"""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Protocol

import torch
from torch.fx import Node

from fusewright._lowerings.shapes import Size
from fusewright._native import Condition, Expr, equal, indicator, less_equal, size_max, size_min
from fusewright._torch.private import SIZE_OPERATORS, sym_sqrt, symbolic_math
from fusewright._tracer.lines import is_called_by_traced_code
from fusewright._tracer.symbols import GuardedSymbols, Symbols

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_CLASSES: dict[type, Any] = {int: torch.SymInt, float: torch.SymFloat, bool: torch.SymBool}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


class Recorder(Protocol):
    symbols: Symbols

    def compute_number(self, kind: type, function: Any, *operands: Any) -> Any: ...
    def pin(self, node: Node) -> Any: ...
    def expect(self, node: Node) -> None: ...


class Number:
    __slots__ = ("pytype", "quotient", "recorder", "spelled", "value")

    def __init__(self, recorder: Recorder, pytype: type, value: Any) -> None:
        self.recorder, self.pytype = recorder, pytype
        self.value: Any = value
        """A constant, an Expr, a Condition or an FX node."""
        self.quotient: tuple[Size, Size] | None = None
        """The ints that this float is the quotient of, so that its floor has a formula."""
        self.spelled = ""
        """A comparison as it was written, for an error message."""

    def wrapped(self) -> Any:
        """As Python code sees it."""
        is_constant = isinstance(self.value, int | float)
        return self.value if is_constant else _CLASSES[self.pytype](self)

    @property
    def shape_env(self) -> Symbols:
        return self.recorder.symbols

    @property
    def expr(self) -> Any:
        return self.shape_env.settle(self.value) if self.pytype is int else self.value

    @property
    def hint(self) -> int | None:
        return self.shape_env.hint(self.expr) if self.pytype is int else None

    _hint = None

    def _like(self, value: Any) -> Number:
        if isinstance(value, Condition):
            answer = self.shape_env.decide(value)
            return Number(self.recorder, bool, value if answer is None else answer)
        if isinstance(value, Expr):
            return Number(self.recorder, int, self.shape_env.simplify(value))
        return Number(self.recorder, type(value), value)

    wrap_int = wrap_float = wrap_bool = _like

    def is_int(self) -> bool:
        return self.pytype is int

    def is_float(self) -> bool:
        return self.pytype is float

    def is_bool(self) -> bool:
        return self.pytype is bool

    def is_constant(self) -> bool:
        return isinstance(self.value, int | float)

    def is_symbolic(self) -> bool:
        return not self.is_constant()

    def is_nested_int(self) -> bool:
        return False

    def has_hint(self) -> bool:
        """No, so that PyTorch's C++ takes the paths that ask the fewest questions."""
        return False

    def maybe_as_int(self) -> int | None:
        size = self.shape_env.simplify(self.value) if self.pytype is int else None
        return size if isinstance(size, int) else None

    def clone(self) -> Number:
        return self

    def __repr__(self) -> str:
        return repr(self.expr)

    def _graph_repr(self) -> str:
        """What `str` gives. In the traced code that needs the value: the text may be a key."""
        if not is_called_by_traced_code(sys._getframe(2)):
            return repr(self)
        guard = {int: self.guard_int, float: self.guard_float, bool: self.guard_bool}[self.pytype]
        return repr(guard()) if isinstance(self.shape_env, GuardedSymbols) else repr(self)

    # Questions.

    def guard_int(self, *where: object) -> int:
        return self.shape_env.value(self.value)

    def guard_float(self, *where: object) -> float:
        return float(self.recorder.pin(self.value) if isinstance(self.value, Node) else self.value)

    def guard_bool(self, *where: object) -> bool:
        if isinstance(self.value, Node):
            return bool(self.recorder.pin(self.value))
        return (
            bool(self.value)
            if self.pytype is float
            else self.shape_env.choose(self.value, self.spelled)
        )

    int_, bool_, guard_size_oblivious = guard_int, guard_bool, guard_bool

    def expect_true(self, *where: object) -> bool:
        if not isinstance(self.value, Node):
            return self.shape_env.require(self.value)
        self.recorder.expect(self.value)
        return True

    def guard_or_false(self, *where: object) -> bool:
        return self.shape_env.evaluate_sym_node(self, False, False)

    def guard_or_true(self, *where: object) -> bool:
        return self.shape_env.evaluate_sym_node(self, False, True)

    def statically_known_true(self, *where: object) -> bool:
        return bool(self.shape_env._maybe_evaluate_static(self.value))

    # Arithmetic. `_define` adds the rest.

    def _computed(self, kind: type, function: Any, *others: Number) -> Number:
        operands = [x.wrapped() for x in (self, *others)]
        if all(isinstance(x, int | float) for x in operands):
            return self._like(function(*operands))
        found: Number = self.recorder.compute_number(kind, function, *operands).node
        return found

    def _divided(self, function: Callable[[Any, Any], Any], other: Number) -> Number:
        if self.pytype is not int:
            return self._computed(float, function, other)
        if not self.shape_env.require(~equal(other.value, 0)):
            raise ZeroDivisionError("integer division or modulo by zero")
        return self._like(function(self.value, other.value))

    def int_floordiv(self, other: Number) -> Number:
        return self._divided(operator.floordiv, other)

    floordiv = int_floordiv

    def mod(self, other: Number) -> Number:
        return self._divided(operator.mod, other)

    def truediv(self, other: Number) -> Number:
        result = self._computed(float, operator.truediv, other)
        if self.pytype is other.pytype is int and self.shape_env.require(~equal(other.value, 0)):
            result.quotient = self.value, other.value
        return result

    int_truediv = float_truediv = truediv

    def floor(self) -> Number:
        if self.quotient:
            return self._like(self.quotient[0] // self.quotient[1])
        return self if self.pytype is int else self._computed(int, math.floor)

    def ceil(self) -> Number:
        if self.quotient:
            return self._like(-(-self.quotient[0] // self.quotient[1]))
        return self if self.pytype is int else self._computed(int, math.ceil)

    def trunc(self) -> Number:
        is_positive = self.quotient and all(
            self.shape_env.proves(less_equal(0, size)) for size in self.quotient
        )
        if is_positive or self.pytype is int:
            return self.floor()
        return self._computed(int, math.trunc)

    sym_int = trunc

    def round(self, digits: int | None = None) -> Number:
        if digits is None:
            return self._computed(int, round)
        return self._computed(float, round, self._like(digits))

    def sym_float(self) -> Number:
        return self if self.pytype is float else self._computed(float, torch.sym_float)

    def is_integer(self) -> Number:
        return self._like(self.guard_float().is_integer())

    def pow_by_natural(self, other: Number) -> Number:
        return self._like(math.prod([self.value] * other.guard_int()))

    def float_pow(self, other: Number) -> Number:
        return self._computed(float, operator.pow, other)

    pow = float_pow

    def lshift(self, other: Number) -> Number:
        return self._like(self.value * 2 ** other.guard_int())

    def rshift(self, other: Number) -> Number:
        return self._like(self.value // 2 ** other.guard_int())

    def sym_ite(self, a: Number, b: Number) -> Number:
        if a.pytype is int and isinstance(self.value, Condition):
            return self._like(b.value + indicator(self.value) * (a.value - b.value))
        return a if self.guard_bool() else b

    def sym_sum(self, terms: Sequence[Number]) -> Number:
        return self._like(sum(term.value for term in terms))


def _define(
    name: str, function: Any, formula: Callable[..., Any] | None, kind: type | None
) -> None:
    """`formula` serves ints and bools. `kind` is the result's type, or None for the operands'."""

    def method(*operands: Number) -> Number:
        first, values = operands[0], [x.value for x in operands]
        has_float = any(x.pytype is float or isinstance(x.value, Node) for x in operands)
        if formula and not has_float and not all(isinstance(x, int) for x in values):
            result = first._like(formula(*values))
            if name in _COMPARISONS:
                result.spelled = f"{values[0]} {_COMPARISONS[name]} {values[1]}"
                if isinstance(result.value, Condition) and _is_traced_codes(sys._getframe(1)):
                    result.value = result.shape_env.settle_comparison(result.value)
            return result
        return first._computed(kind or first.pytype, function, *operands[1:])

    setattr(Number, name, method)


def _is_traced_codes(frame: FrameType) -> bool:
    """Whether the frame is a SymInt's operator, which the traced code has applied."""
    is_operator = frame.f_code.co_name in SIZE_OPERATORS
    return is_operator and frame.f_back is not None and is_called_by_traced_code(frame.f_back)


def _as_size(x: Any) -> Any:
    return indicator(x) if isinstance(x, Condition | bool) else x


def _on_values(a: Number, b: Number, function: Callable[[int, int], int]) -> Number:
    return a._like(function(a.guard_int(), b.guard_int()))


for _name in ("add", "sub", "mul", "neg"):
    _define(_name, getattr(operator, _name), getattr(operator, _name), None)
for _name in ("lt", "le", "gt", "ge"):
    _define(_name, getattr(operator, _name), getattr(operator, _name), bool)
for _name, _function in (symbolic_math() | {"sqrt": sym_sqrt}).items():
    _define(f"sym_{_name}", _function, None, float)
for _name, _function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    setattr(Number, f"bitwise_{_name}", functools.partialmethod(_on_values, function=_function))
_define("pos", operator.pos, lambda x: x, None)
_define("abs", operator.abs, lambda x: size_max(x, -x), None)
_define("sym_min", torch.sym_min, size_min, None)
_define("sym_max", torch.sym_max, size_max, None)
_define("eq", operator.eq, lambda a, b: equal(_as_size(a), _as_size(b)), bool)
_define("ne", operator.ne, lambda a, b: ~equal(_as_size(a), _as_size(b)), bool)
_define("sym_and", operator.and_, operator.and_, bool)
_define("sym_or", operator.or_, operator.or_, bool)
_define("sym_not", torch.sym_not, operator.invert, bool)
Number.str = Number.__repr__  # type: ignore[attr-defined]


def formula_of(number: Any) -> Any:
    """The Expr or the Condition behind a symbolic int or bool. Anything else stays as it is."""
    if isinstance(number, torch.SymInt | torch.SymBool) and not isinstance(number.node.value, Node):
        return number.node.value
    return number
