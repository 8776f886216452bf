"""A walk over the Python values that a function may read, other than through its arguments.

The walk goes by name. It takes every item of a container, but an attribute only if some code that
it has reached mentions that name. So a counter that the function never reads costs no new trace.
"""

import functools
import logging
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from fusewright._program.places import MISSING, Place, class_dict
from fusewright._torch.private import MODULE_TABLES, global_forward_hooks

PLAIN = (str, bytes, int, float, complex, type(None), torch.dtype, torch.device, np.generic)
_CONTAINERS = (dict, list, tuple, deque)

# Python and `Module.__call__` look these up, though no code of the user's names them.
_IMPLIED_NAMES = ("forward", "training", "__wrapped__")
_NOT_RUN = {
    *("__dict__", "__spec__", "__loader__", "__builtins__"),
    *("__init__", "__new__", "__post_init__", "__init_subclass__"),
    *("__repr__", "__str__", "__setattr__", "__getstate__", "__setstate__", "__deepcopy__"),
}

# Packages whose code reads nothing of the user's by name.
_OPAQUE_PACKAGES = {
    *(sys.stdlib_module_names - {"collections", "queue"}),
    *("huggingface_hub", "numpy", "packaging", "tqdm"),
}
# Packages whose globals and class attributes are assumed never to be rebound.
_FIXED_PACKAGES = _OPAQUE_PACKAGES | {"collections", "fusewright", "queue", "torch"}
# Of this package, only these hold code that a trace runs on the user's objects.
_OWN_LAYERS = ("fusewright._quantize", "fusewright._hub")


class Reach:
    def __init__(
        self, *roots: object, volatile: Collection[Place] = (), closed: Collection[int] = ()
    ) -> None:
        """It passes over the `volatile` places, and enters no object whose id is in `closed`."""
        self.items: list[tuple[Any, Any, object]] = []
        """A holder, a key and its value."""
        self.attributes: list[tuple[object, str, object]] = []
        self.lengths: list[tuple[Any, int]] = []
        self.contents: list[tuple[Any, Hashable]] = []
        """Objects that are compared whole, each with `contents_of` it."""
        self.descriptions: list[object] = []
        self.tensors: list[torch.Tensor] = []
        self.reached: list[object] = []
        self.paths: dict[int, str] = {}
        """The first way found to each object and to its attributes, such as "layers.0.weight"."""
        self.namespaces: dict[int, Any] = {}
        """The dicts that hold attributes and globals, by id."""
        self.global_names: list[tuple[dict[str, Any], str]] = []
        """Those that the user's code may use, each with its scope."""
        self.codes: list[CodeType] = []
        """The user's."""
        self.names = set(_IMPLIED_NAMES)
        self._volatile, self._closed = {place.identity for place in volatile}, closed
        self._numbers: dict[int, int] = {}
        self._globals: set[tuple[int, str]] = set()
        self._prefixes: set[str] = set()
        """String constants from which the code may build a name for `getattr`."""
        self._unnamed: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._pending: deque[tuple[Hashable, str, object]] = deque(("", "", x) for x in roots)
        while self._pending:
            while self._pending:
                self._reach(*self._pending.popleft())
            prefixes = tuple(self._prefixes)
            self._mention([name for name in self._unnamed if name.startswith(prefixes)])
        if any(isinstance(x, torch.nn.Module) for x in self.reached):
            self.lengths += [(hooks, len(hooks)) for hooks in global_forward_hooks()]
            self.descriptions += map(tuple, global_forward_hooks())

    def path_to(self, holder: object, key: object) -> str:
        path = self.paths.get(id(holder), "")
        return path if key in MODULE_TABLES else f"{path}.{key}" if path else str(key)

    def _reach(self, key: Hashable, path: str, x: Any) -> None:
        if isinstance(x, PLAIN):
            self.descriptions.append((key, type(x), repr(x)))  # equality confuses 0.0 and -0.0
            self._mention([x] if isinstance(x, str) else [])
        elif id(x) in self._numbers:
            self.descriptions.append((key, self._numbers[id(x)]))
        else:
            self._numbers[id(x)] = len(self.reached)
            self.reached.append(x)
            self.paths.setdefault(id(x), path)
            is_closed = id(x) in self._closed or isinstance(x, logging.Logger)
            self.descriptions.append((key, id(x) if is_closed else _description(x)))
            if not is_closed:
                self._enter(x, path)

    def _enter(self, x: Any, path: str) -> None:
        if isinstance(x, FunctionType):
            self._enter_function(x)
        elif isinstance(x, ModuleType):
            if _package(x.__name__) not in _FIXED_PACKAGES:
                self._enter_namespace(vars(x), path)
        elif isinstance(x, type):
            self._enter_class(x)
        elif isinstance(x, MethodType):
            self._follow(path, x.__self__, x.__func__)
        elif isinstance(x, functools.partial):
            self._follow(path, x.func, x.args, x.keywords)
        elif isinstance(x, property):
            self._follow(path, x.fget)
        elif isinstance(x, functools.cached_property):
            self._follow(path, x.func)
        elif isinstance(x, staticmethod | classmethod):
            self._follow(path, x.__func__)
        elif isinstance(x, set | np.ndarray):
            self.contents.append((x, contents_of(x)))
        elif isinstance(x, torch.Tensor):
            self.tensors.append(x)
            self._offer(vars(x), self._item)
            if x.is_leaf:
                self._when_named("grad", functools.partial(self._attribute, x, "grad"))
        elif _is_compiled_function(x):  # its traces change, and no trace reads them
            self._follow(path, x.__wrapped__)
        else:
            if isinstance(x, _CONTAINERS):
                self._enter_container(x)
            if type(x) not in _CONTAINERS:
                self._enter_object(x, path)

    def _enter_container(self, x: Any) -> None:
        if isinstance(x, tuple):
            self._pending += (("", self.path_to(x, i), part) for i, part in enumerate(x))
        elif isinstance(x, dict) and isinstance(type(x).__getitem__, FunctionType):
            # Its own lookup may do anything, such as import a module.
            self.contents.append((x, contents_of(x)))
            self._follow("", *dict.values(x))
        else:
            self.lengths.append((x, len(x)))
            for key in list(x) if isinstance(x, dict) else range(len(x)):
                self._item(x, key)

    def _enter_object(self, x: object, path: str) -> None:
        if isinstance(attributes := getattr(x, "__dict__", None), dict):
            self.lengths.append((attributes, len(attributes)))
            if isinstance(x, torch.nn.Module):
                self._mention(MODULE_TABLES)
            self._enter_namespace(attributes, path)
        for kind in type(x).__mro__:
            for name, member in vars(kind).items() if "__slots__" in vars(kind) else ():
                if isinstance(member, MemberDescriptorType):
                    self._when_named(name, functools.partial(self._attribute, x, name))
        self._follow("", type(x))

    def _enter_namespace(self, names: dict[str, Any], path: str) -> None:
        self.namespaces[id(names)] = names
        self.paths.setdefault(id(names), path)
        self._offer(names, self._item)

    def _enter_class(self, kind: type) -> None:
        if kind is torch.nn.Module or _is_opaque(kind.__module__):
            return
        members = class_dict(kind)
        self._mention(
            name
            for name, x in members.items()
            if name.startswith("__") and isinstance(x, FunctionType) and name not in _NOT_RUN
        )
        if _package(kind.__module__) in _FIXED_PACKAGES:
            self._offer(members, lambda holder, name: self._follow("", holder[name]))
        else:
            self.lengths.append((members, len(members)))
            self._enter_namespace(members, kind.__name__)
        self._follow("", *kind.__bases__)

    def _enter_function(self, function: FunctionType) -> None:
        own, scope = function.__code__, function.__globals__
        for name, cell in zip(own.co_freevars, function.__closure__ or (), strict=True):
            self.paths.setdefault(id(cell), name)
            self._attribute(cell, "cell_contents", name)
        positional = own.co_varnames[: own.co_argcount]
        defaults = zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
        self._pending += (("", *x) for x in (*defaults, *(function.__kwdefaults__ or {}).items()))
        if _is_opaque(scope.get("__name__")):
            return
        for code in _with_nested(own):
            texts = [x for x in code.co_consts if isinstance(x, str) and x.isidentifier()]
            self._mention([*code.co_names, *texts])
            if _package(scope.get("__name__")) in _FIXED_PACKAGES:
                continue
            self.codes.append(code)
            self.namespaces[id(scope)] = scope
            if "getattr" in code.co_names:
                self._prefixes.update(text for text in texts if text.strip("_"))
            for name in code.co_names:
                if (id(scope), name) not in self._globals:
                    self._globals.add((id(scope), name))
                    self.global_names.append((scope, name))
                    if name in scope:
                        self._item(scope, name)

    def _item(self, holder: Any, key: Hashable) -> None:
        if (id(holder), key) in self._volatile:
            return
        x = holder[key]
        if not (isinstance(x, ModuleType) and _package(x.__name__) in _FIXED_PACKAGES):
            self.items.append((holder, key, x))
        label = key if isinstance(key, str | int | tuple) else id(key)
        self._pending.append((label, self.path_to(holder, label), x))

    def _attribute(self, owner: object, name: str, path: str = "") -> None:
        place = Place(owner, name, is_attribute=True)
        if place.identity not in self._volatile and (x := place.read()) is not MISSING:
            self.attributes.append((owner, name, x))
            self._pending.append((name, path or self.path_to(owner, name), x))

    def _follow(self, path: str, *values: object) -> None:
        """Walk into values that cannot be rebound, and so need no guard of their own."""
        self._pending += (("", path, x) for x in values)

    def _offer(self, holder: Mapping[str, Any], take: Callable[[Any, str], None]) -> None:
        for name in list(holder):
            if isinstance(name, str) and name not in _NOT_RUN:
                self._when_named(name, functools.partial(take, holder, name))

    def _when_named(self, name: str, step: Callable[[], None]) -> None:
        if name in self.names:
            step()
        else:
            self._unnamed[name].append(step)

    def _mention(self, names: Iterable[str]) -> None:
        for name in names:
            self.names.add(name)
            for step in self._unnamed.pop(name, ()):
                step()


def _description(x: Any) -> object:
    """An entry of the fingerprint. It is the id, unless the walk covers all of the object."""
    if isinstance(x, torch.Tensor):
        return type_of(x)
    if isinstance(x, set | np.ndarray):
        return id(x), contents_of(x)
    return (type(x), len(x)) if type(x) in _CONTAINERS else id(x)


def type_of(x: torch.Tensor) -> Hashable:
    if x.layout != torch.strided or x.is_nested or torch.nn.parameter.is_lazy(x):
        return id(x)
    return type(x), x.dtype, x.device, x.shape, x.stride(), x.is_neg(), x.is_conj()


def contents_of(x: Any) -> Hashable:
    if isinstance(x, np.ndarray):
        return x.shape, x.tobytes() if x.flags.writeable else None
    return frozenset(x) if isinstance(x, set) else (*dict.keys(x), *map(id, dict.values(x)))


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def _is_opaque(module_name: object) -> bool:
    if _package(module_name) == "fusewright":
        return not str(module_name).startswith(_OWN_LAYERS)
    return _package(module_name) in _OPAQUE_PACKAGES


def _is_compiled_function(x: object) -> bool:
    return type(x).__module__.startswith("fusewright._frontends") and hasattr(x, "__wrapped__")


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_nested(inner)
