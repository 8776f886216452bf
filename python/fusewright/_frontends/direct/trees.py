"""A call's arguments as trees, in the order in which `_native.flatten` walks them.

Any plain Python object is a container of its attributes, so that a KV cache needs no registration.
"""

import enum
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MemberDescriptorType, MethodType, SimpleNamespace
from typing import Any

import torch

from fusewright._program.places import entries_of, set_entries
from fusewright._program.reach import PLAIN
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.tensors import Traced

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_BUILT_IN = (object, tuple, list, dict, OrderedDict, defaultdict, SimpleNamespace)
_BY_VALUE = (*PLAIN, enum.Enum, range, frozenset, MethodType, torch.memory_format, torch.layout)


class Role(enum.IntEnum):
    """See python/bindings/arguments.cpp."""

    TENSOR = 0
    NUMBER = 1
    CONSTANT = 2
    IDENTITY = 3
    CONTAINER = 4


class _Roles(dict[type, Role]):
    def __missing__(self, kind: type) -> Role:
        if issubclass(kind, torch.Tensor):
            role = Role.TENSOR
        elif kind in (int, float):
            role = Role.NUMBER
        elif issubclass(kind, _BY_VALUE):
            role = Role.CONSTANT
        else:
            is_whole = kind is torch.Size or all(map(_keeps_no_hidden_state, kind.__mro__))
            is_data = is_whole and kind is not object and not issubclass(kind, torch.nn.Module)
            role = Role.CONTAINER if is_data else Role.IDENTITY
        self[kind] = role
        return role


def _keeps_no_hidden_state(kind: type) -> bool:
    if kind in _BUILT_IN or kind.__module__ == "torch.return_types":
        return True
    is_python = kind.__flags__ & _HEAP_TYPE and not kind.__flags__ & _IMMUTABLE_TYPE
    has_members = any(isinstance(x, MemberDescriptorType) for x in vars(kind).values())
    return bool(is_python) and type(kind).__module__ != "pybind11_builtins" and not has_members


ROLES = _Roles()


@dataclass(frozen=True)
class Parts:
    """What a container holds."""

    items: list[Any] | dict[Any, Any] | None
    attributes: dict[str, Any]

    @staticmethod
    def of(x: Any) -> "Parts":
        items = entries_of(x) if isinstance(x, dict) else None
        if isinstance(x, list | tuple):
            items = [*(list if isinstance(x, list) else tuple).__iter__(x)]  # type: ignore[assignment,arg-type]
        return Parts(items, dict(vars(x)) if type(x).__dictoffset__ else {})

    def map(self, function: Callable[[Any, Any], Any]) -> "Parts":
        """`function` takes a key and a value."""
        items: Any = self.items
        if isinstance(items, list):
            items = [function(i, x) for i, x in enumerate(items)]
        elif items:
            items = {key: function(key, x) for key, x in items.items()}
        return Parts(items, {name: function(name, x) for name, x in self.attributes.items()})


def new_tuple(kind: type, *items: Any) -> Any:
    is_struct = kind is torch.Size or kind.__module__ == "torch.return_types"
    return kind(items) if is_struct else tuple.__new__(kind, items)


def factory_of(x: Any) -> Any:
    return x.default_factory if isinstance(x, defaultdict) else None


def new_empty(kind: type, factory: Any) -> Any:
    """No code of the class runs, here or as the object is filled."""
    base: Any = next(base for base in kind.__mro__ if base in _BUILT_IN)
    x = base.__new__(kind)
    if factory:
        x.default_factory = factory
    return x


def set_list(x: list[Any], *items: Any) -> None:
    list.__setitem__(x, slice(None), items)


def has_traced_values(tree: Any) -> bool:
    waiting, seen = [tree], set()
    while waiting:
        if isinstance(x := waiting.pop(), (Traced, *SYMBOLIC)):
            return True
        if ROLES[type(x)] is Role.CONTAINER and id(x) not in seen:
            seen.add(id(x))
            Parts.of(x).map(lambda key, part: waiting.append(part))
    return False


@dataclass
class Mirror:
    """A copy of some trees, with other leaves."""

    replace: Callable[[int, str, Any], Any]
    """Takes a leaf's number, its path and itself."""
    leaves: list[Any] = field(default_factory=list)
    containers: list[Any] = field(default_factory=list)
    others: list[Any] = field(default_factory=list)
    """The objects that are neither, and the containers' classes and keys."""
    _copies: dict[int, Any] = field(default_factory=dict)

    def copy(self, path: str, x: Any) -> Any:
        role = ROLES[type(x)]
        if id(x) in self._copies:
            return self._copies[id(x)]
        if role is Role.CONTAINER:
            return self._container(path, x)
        if role in (Role.CONSTANT, Role.IDENTITY):
            self.others.append(x)
            return x
        self.leaves.append(self.replace(len(self.leaves), path, x))
        if role is Role.TENSOR:
            self._copies[id(x)] = self.leaves[-1]
        return self.leaves[-1]

    def _container(self, path: str, x: Any) -> Any:
        number, kind = len(self.containers), type(x)
        self.others.append(kind)
        self.containers.append(None if isinstance(x, tuple) else new_empty(kind, factory_of(x)))
        if not isinstance(x, tuple):
            self._copies[id(x)] = self.containers[number]  # first, since it may hold itself
        parts = Parts.of(x).map(
            lambda key, part: self.copy(f"{path}_{key}" if path else str(key), part)
        )
        if isinstance(x, tuple):
            self.containers[number] = new_tuple(kind, *parts.items or ())
            if kind is not tuple:
                self._copies[id(x)] = self.containers[number]
        copied = self.containers[number]
        if isinstance(x, list):
            set_list(copied, *parts.items or ())
        elif isinstance(parts.items, dict):
            set_entries(copied, parts.items.items())
            self.others += (key for key in parts.items if not isinstance(key, PLAIN))
        if parts.attributes:
            vars(copied).update(parts.attributes)
        return copied
