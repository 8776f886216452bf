"""The Python objects that a function can reach other than through its arguments."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import torch

from fusewright._frontends.direct.annotations import closure_of
from fusewright._torch.private import MODULE_TABLES, FunctionalTensor, pytree

_Holder: TypeAlias = dict[Any, Any] | list[Any]

_TRACED = (FunctionalTensor, torch.SymInt, torch.SymFloat, torch.SymBool)
_DEAD_ENDS = (type, ModuleType, str, bytes, int, float, type(None))


class Reachable:
    """A snapshot of the reachable objects. Take it before the function runs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._names: dict[int, str] = {}
        self._reached: list[object] = []  # keeps their ids from being reused
        self._holders: dict[int, tuple[str, _Holder, _Holder]] = {}
        self._closures: list[tuple[FunctionType, dict[str, Any]]] = []
        pending: deque[tuple[str, object]] = deque([("", function)])
        while pending:
            path, x = pending.popleft()
            if not isinstance(x, _DEAD_ENDS) and id(x) not in self._names:
                self._names[id(x)] = path
                self._reached.append(x)
                pending += self._parts(path, x)

    def name(self, x: torch.Tensor) -> str | None:
        """The shortest access path to an object, such as "encoder.layers.0.weight"."""
        return self._names.get(id(x))

    def take_back_traced_values(self) -> list[str]:
        """Undo the assignments that leaked traced values, and return their targets' names."""
        targets = []
        for path, holder, before in self._holders.values():
            if keys := _newly_traced(holder, before):
                targets += [_joined(path, key) for key in keys]
                _restore(holder, before, keys)
        for function, before in self._closures:
            cells = dict(
                zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            )
            for name in _newly_traced(closure_of(function), before):
                targets.append(name)
                cells[name].cell_contents = before.get(name)
        return targets

    def _parts(self, path: str, x: object) -> Iterator[tuple[str, object]]:
        if isinstance(x, FunctionType):
            yield from self._variables(x)
        elif isinstance(x, MethodType):
            yield from ((path, x.__self__), (path, x.__func__))
        elif isinstance(x, functools.partial):
            yield from ((path, x.func), (path, x.args), (path, x.keywords))
        elif isinstance(x, dict | list | tuple):
            if not isinstance(x, tuple):
                self._watch(path, x)
            yield from ((_joined(path, key), value) for key, value in _items(x))
        elif isinstance(attributes := getattr(x, "__dict__", None), dict):
            self._watch(path, attributes)
            for key, value in list(attributes.items()):
                yield path if key in MODULE_TABLES else _joined(path, key), value
            if isinstance(x, torch.nn.Module):
                yield path, type(x).forward

    def _variables(self, function: FunctionType) -> Iterator[tuple[str, object]]:
        code, scope, closure = function.__code__, function.__globals__, closure_of(function)
        self._closures.append((function, closure))
        yield from closure.items()
        if (function.__module__ or "").partition(".")[0] != "torch":
            self._watch("", scope)
            yield from ((name, scope[name]) for name in _global_names(code) if name in scope)
        positional = code.co_varnames[: code.co_argcount]
        yield from zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
        yield from (function.__kwdefaults__ or {}).items()

    def _watch(self, path: str, holder: _Holder) -> None:
        if id(holder) not in self._holders:
            copy = dict(holder) if isinstance(holder, dict) else list(holder)
            self._holders[id(holder)] = path, holder, copy


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _joined(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _items(x: _Holder | tuple[Any, ...]) -> list[tuple[Any, Any]]:
    return list(x.items() if isinstance(x, dict) else enumerate(x))


def _newly_traced(holder: _Holder, before: _Holder) -> list[Any]:
    old = dict(_items(before))
    changed = ((key, value) for key, value in _items(holder) if old.get(key) is not value)
    return [key for key, x in changed if pytree.tree_any(lambda y: isinstance(y, _TRACED), x)]


def _restore(holder: _Holder, before: _Holder, keys: list[Any]) -> None:
    if isinstance(holder, list):
        holder[:] = before
        return
    for key in keys:
        if key in before:
            holder[key] = before[key]
        else:
            del holder[key]
