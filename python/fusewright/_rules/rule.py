"""`rule` and `tail`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from fusewright._base.errors import InvalidInputError

if TYPE_CHECKING:
    from torch import Tensor

Function: TypeAlias = "Callable[..., Tensor]"

_tail: ContextVar[Function] = ContextVar("tail", default=lambda x: x)


@dataclass(frozen=True, eq=False)
class Rule:
    """What `rule` makes of a function. Calling it calls that function."""

    name: str
    _pattern: Function
    _replacement: Function
    _guard: Callable[..., Any] | None
    _priority: float
    _tolerance: tuple[float, float] | None
    _checked: bool
    _example: Sequence[Tensor] | None
    _arity: int

    def __call__(self, *args: Tensor) -> Tensor:
        return self._replacement(*args)

    def __repr__(self) -> str:
        return f"<fusewright rule {self.name}>"


def rule(
    *,
    pattern: Function,
    guard: Callable[..., Any] | None = None,
    priority: float = 0,
    rtol: float | None = None,
    atol: float | None = None,
    check: bool = True,
    example: Sequence[Tensor] | None = None,
    name: str | None = None,
) -> Callable[[Function], Rule]:
    """Make the decorated function replace `pattern`. Both take the same tensors, and return one.

    `guard` takes tensors without data, and must be true for every value of their symbolic sizes.
    Where matches overlap, the higher `priority` wins. Unless `check` is false, the two sides are
    compared on random inputs, to `rtol` and `atol`. `example` gives inputs that the pattern
    accepts, for when small matrices and vectors will not do.
    """

    def decorate(replacement: Function) -> Rule:
        own_name = name or getattr(replacement, "__name__", "rule")
        arity = _count_arguments(own_name, "pattern", pattern)
        for role, function in [("replacement", replacement), ("guard", guard)]:
            if function is not None and not _accepts(own_name, role, function, arity):
                raise InvalidInputError(
                    f"the {role} of the rule {own_name} must take {arity} tensors, like its pattern"
                )
        tolerance = None if rtol is None and atol is None else (rtol or 0.0, atol or 0.0)
        return Rule(
            own_name, pattern, replacement, guard, priority, tolerance, check, example, arity
        )

    return decorate


def tail(x: Tensor) -> Tensor:
    """Any elementwise ops. A pattern may end in it, and its replacement then says where they go."""
    return _tail.get()(x)


def call_with_tail(meaning: Function, function: Function, *args: Tensor) -> Tensor:
    token = _tail.set(meaning)
    try:
        return function(*args)
    finally:
        _tail.reset(token)


def _signature(name: str, role: str, function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        raise InvalidInputError(
            f"the {role} of the rule {name} is {function!r}, expected a def or a lambda"
        ) from None


def _count_arguments(name: str, role: str, function: Any) -> int:
    positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = _signature(name, role, function).parameters.values()
    return sum(p.kind in positional and p.default is p.empty for p in parameters)


def _accepts(name: str, role: str, function: Any, arity: int) -> bool:
    try:
        _signature(name, role, function).bind(*range(arity))
    except TypeError:
        return False
    return True
