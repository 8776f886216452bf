"""Evaluating parameters' annotations, including those that are strings."""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable
from types import CodeType
from typing import Any

from fusewright._base.errors import InvalidInputError
from fusewright._frontends.direct.signature import Dim, Formula, Tensor


class Annotations:
    """Construct this during decoration, while the enclosing frames still exist."""

    def __init__(self, function: Callable[..., Any]) -> None:
        while isinstance(function, functools.partial):
            function = function.func
        function = inspect.unwrap(
            function if inspect.isroutine(function) else type(function).__call__
        )
        self._globals = getattr(function, "__globals__", {})
        self._locals: dict[str, Any] = {}
        if code := getattr(function, "__code__", None):
            self._locals = _enclosing_variables(code) | closure_of(function)

    def of(self, parameter: inspect.Parameter) -> object:
        annotation = parameter.annotation
        for _ in range(2):  # a quoted annotation that is also postponed has two levels
            if isinstance(annotation, str):
                annotation = self._evaluate(parameter.name, annotation)
        if typing.get_origin(annotation) is not typing.Annotated:
            return annotation
        kind, *extras = typing.get_args(annotation)
        return next((x for x in extras if isinstance(x, Tensor | Dim | Formula)), kind)

    def may_be_ours(self, parameter: inspect.Parameter) -> bool:
        """Text that is no call, and names what only a type checker imports, is someone else's."""
        try:
            self.of(parameter)
        except Exception:
            return "(" in str(parameter.annotation)
        return True

    def _evaluate(self, name: str, text: str) -> object:
        try:
            return eval(text, self._globals, self._locals)
        except NameError as error:
            raise InvalidInputError(
                f"{name} is annotated {text!r}, but {error}. An annotation that is kept as text "
                "sees the globals, and the variables of enclosing functions that are still running"
            ) from None


def closure_of(function: Any) -> dict[str, Any]:
    variables = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the closure cell is still empty
            variables[name] = cell.cell_contents
    return variables


def _enclosing_variables(code: CodeType) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame:
        if _encloses(frame.f_code, code):
            variables, code = dict(frame.f_locals) | variables, frame.f_code
        frame = frame.f_back
    return variables


def _encloses(outer: CodeType, code: CodeType) -> bool:
    nested = (x for x in outer.co_consts if isinstance(x, CodeType))
    return any(inner is code or _encloses(inner, code) for inner in nested)
