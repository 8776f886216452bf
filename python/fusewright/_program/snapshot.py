"""The Python values that a function may read, so that a call can tell when its trace is stale.

The walk goes by name. It takes every item of a container, but an attribute only if some code that
it has reached mentions that name. So a counter that the function never reads costs no new trace.
"""

import functools
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from fusewright import _native
from fusewright._torch.private import MODULE_TABLES, global_forward_hooks

_PLAIN = (str, bytes, int, float, complex, type(None), torch.dtype, torch.device, np.generic)
_CONTAINERS = (dict, list, tuple, deque)

# Python and `Module.__call__` look these up, though no code of the user's names them.
_IMPLIED_NAMES = ("forward", "training", "__wrapped__")
_NOT_RUN = {
    *("__init__", "__new__", "__post_init__", "__init_subclass__"),
    *("__repr__", "__str__", "__setattr__", "__getstate__", "__setstate__", "__deepcopy__"),
}

# Packages whose code reads nothing of the user's by name.
_OPAQUE_PACKAGES = (sys.stdlib_module_names | {"fusewright", "numpy"}) - {"collections"}
# Packages whose globals and class attributes are assumed never to be rebound.
_FIXED_PACKAGES = _OPAQUE_PACKAGES | {"collections", "torch"}


class Snapshot:
    def __init__(self, function: Callable[..., Any] | None) -> None:
        walk = _Walk(function)
        self.fingerprint: Hashable = tuple(walk.descriptions)
        """Equal for two snapshots that differ only by tensors of the same types."""
        self.tensors = walk.tensors
        self._types = list(map(_type_of, walk.tensors))
        self._reached = walk.reached  # the fingerprint holds their ids
        guards = walk.items, walk.attributes, walk.lengths
        flat = (tuple(chain.from_iterable(x)) for x in guards)
        any_rebound = functools.partial(_native.any_rebound, *flat)
        self.has_changed: Callable[[], bool] | None = any_rebound if any(guards) else None
        """The check that runs on every call. None if the function reads nothing that can change."""
        if contents := walk.contents:
            self.has_changed = lambda: any_rebound() or _any_modified(contents)

    def has_retyped_tensors(self) -> bool:
        return list(map(_type_of, self.tensors)) != self._types


class _Walk:
    def __init__(self, root: object) -> None:
        self.items: list[tuple[Any, Any, object]] = []
        self.attributes: list[tuple[object, str, object]] = []
        self.lengths: list[tuple[Any, int]] = []
        self.contents: list[tuple[Any, Hashable]] = []
        self.descriptions: list[object] = []
        self.tensors: list[torch.Tensor] = []
        self.reached: list[object] = []
        self._numbers: dict[int, int] = {}
        self._globals: set[tuple[int, str]] = set()
        self._names = set(_IMPLIED_NAMES)
        self._prefixes: set[str] = set()
        """String constants from which the code may build a name for `getattr`."""
        self._unnamed: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._pending = deque([functools.partial(self._reach, "", root)])
        while self._pending:
            while self._pending:
                self._pending.popleft()()
            prefixes = tuple(self._prefixes)
            self._mention([name for name in self._unnamed if name.startswith(prefixes)])
        if any(isinstance(x, torch.nn.Module) for x in self.reached):
            self.lengths += [(hooks, len(hooks)) for hooks in global_forward_hooks()]
            self.descriptions += map(tuple, global_forward_hooks())

    def _reach(self, key: Hashable, x: Any) -> None:
        if isinstance(x, _PLAIN):
            self.descriptions.append((key, type(x), repr(x)))  # equality confuses 0.0 and -0.0
            self._mention([x] if isinstance(x, str) else [])
        elif id(x) in self._numbers:
            self.descriptions.append((key, self._numbers[id(x)]))
        else:
            self._numbers[id(x)] = len(self.reached)
            self.reached.append(x)
            self.descriptions.append((key, _description(x)))
            self._enter(x)

    def _enter(self, x: Any) -> None:
        if isinstance(x, FunctionType):
            self._enter_function(x)
        elif isinstance(x, ModuleType):
            if _package(x.__name__) not in _FIXED_PACKAGES:
                self._offer(vars(x), self._item)
        elif isinstance(x, type):
            self._enter_class(x)
        elif isinstance(x, MethodType):
            self._follow(x.__self__, x.__func__)
        elif isinstance(x, functools.partial):
            self._follow(x.func, x.args, x.keywords)
        elif isinstance(x, property):
            self._follow(x.fget)
        elif isinstance(x, staticmethod | classmethod):
            self._follow(x.__func__)
        elif isinstance(x, set | np.ndarray):
            self.contents.append((x, _contents_of(x)))
        elif isinstance(x, torch.Tensor):
            self.tensors.append(x)
            self._offer(vars(x), self._item)
            if x.is_leaf:
                self._when_named("grad", functools.partial(self._attribute, x, "grad"))
        else:
            if isinstance(x, _CONTAINERS):
                self._enter_container(x)
            if type(x) not in _CONTAINERS:
                self._enter_object(x)

    def _enter_container(self, x: Any) -> None:
        if isinstance(x, tuple):
            self._follow(*x)
        elif isinstance(x, dict) and isinstance(type(x).__getitem__, FunctionType):
            # Its own lookup may do anything, such as import a module.
            self.contents.append((x, _contents_of(x)))
            self._follow(*dict.values(x))
        else:
            self.lengths.append((x, len(x)))
            for key in list(x) if isinstance(x, dict) else range(len(x)):
                self._item(x, key)

    def _enter_object(self, x: object) -> None:
        if isinstance(attributes := getattr(x, "__dict__", None), dict):
            self.lengths.append((attributes, len(attributes)))
            if isinstance(x, torch.nn.Module):
                self._mention(MODULE_TABLES)
            self._offer(attributes, self._item)
        for kind in type(x).__mro__:
            for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
                if isinstance(member, MemberDescriptorType):
                    self._when_named(name, functools.partial(self._attribute, x, name))
        self._follow(type(x))

    def _enter_class(self, kind: type) -> None:
        if kind is torch.nn.Module or _package(kind.__module__) in _OPAQUE_PACKAGES:
            return
        members = vars(kind)
        self._mention(
            name
            for name, x in members.items()
            if name.startswith("__") and isinstance(x, FunctionType) and name not in _NOT_RUN
        )
        if _package(kind.__module__) in _FIXED_PACKAGES:
            self._offer(members, lambda holder, name: self._follow(holder[name]))
        else:
            self.lengths.append((members, len(members)))
            self._offer(members, self._item)
        self._follow(*kind.__bases__)

    def _enter_function(self, function: FunctionType) -> None:
        for cell in function.__closure__ or ():
            self._attribute(cell, "cell_contents")
        self._follow(*function.__defaults__ or (), *(function.__kwdefaults__ or {}).values())
        scope = function.__globals__
        package = _package(scope.get("__name__"))
        if package in _OPAQUE_PACKAGES:
            return
        for code in _with_nested(function.__code__):
            texts = [x for x in code.co_consts if isinstance(x, str) and x.isidentifier()]
            self._mention([*code.co_names, *texts])
            if package in _FIXED_PACKAGES:
                continue
            if "getattr" in code.co_names:
                self._prefixes.update(text for text in texts if text.strip("_"))
            for name in code.co_names:
                if name in scope and (id(scope), name) not in self._globals:
                    self._globals.add((id(scope), name))
                    self._item(scope, name)

    def _item(self, holder: Any, key: Hashable) -> None:
        x = holder[key]
        if not (isinstance(x, ModuleType) and _package(x.__name__) in _FIXED_PACKAGES):
            self.items.append((holder, key, x))
        label = key if isinstance(key, str | int | tuple) else id(key)
        self._pending.append(functools.partial(self._reach, label, x))

    def _attribute(self, owner: object, name: str) -> None:
        with suppress(AttributeError, ValueError):  # a slot or a cell that is still empty
            x = getattr(owner, name)
            self.attributes.append((owner, name, x))
            self._pending.append(functools.partial(self._reach, name, x))

    def _follow(self, *values: object) -> None:
        """Walk into values that cannot be rebound, and so need no guard of their own."""
        self._pending += (functools.partial(self._reach, "", x) for x in values)

    def _offer(self, holder: Mapping[str, Any], take: Callable[[Any, str], None]) -> None:
        for name in list(holder):
            if isinstance(name, str) and name not in _NOT_RUN and name != "__dict__":
                self._when_named(name, functools.partial(take, holder, name))

    def _when_named(self, name: str, step: Callable[[], None]) -> None:
        if name in self._names:
            step()
        else:
            self._unnamed[name].append(step)

    def _mention(self, names: Iterable[str]) -> None:
        for name in names:
            self._names.add(name)
            for step in self._unnamed.pop(name, ()):
                step()


def _any_modified(contents: Iterable[tuple[Any, Hashable]]) -> bool:
    return any(_contents_of(x) != before for x, before in contents)


def _description(x: Any) -> object:
    """An entry of the fingerprint. It is the id, unless the walk covers all of the object."""
    if isinstance(x, torch.Tensor):
        return _type_of(x)
    if isinstance(x, set | np.ndarray):
        return id(x), _contents_of(x)
    return (type(x), len(x)) if type(x) in _CONTAINERS else id(x)


def _type_of(x: torch.Tensor) -> Hashable:
    if x.layout != torch.strided or x.is_nested or torch.nn.parameter.is_lazy(x):
        return id(x)
    return type(x), x.dtype, x.device, x.shape, x.stride(), x.is_neg(), x.is_conj()


def _contents_of(x: Any) -> Hashable:
    if isinstance(x, np.ndarray):
        return x.shape, x.tobytes() if x.flags.writeable else None
    return frozenset(x) if isinstance(x, set) else (*dict.keys(x), *map(id, dict.values(x)))


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_nested(inner)
