"""A walk over the Python values that a function may read, other than through its arguments.

The walk goes by name. It takes every item of a container, but an attribute only if some code that
it has reached mentions that name. So a counter that the function never reads costs no new trace.
"""

import array
import dis
import functools
import logging
import re
import sys
import sysconfig
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from fusewright._program import outside
from fusewright._program.noticed import Noticed
from fusewright._program.places import MISSING, Place, class_dict, entries_of
from fusewright._torch.private import MODULE_TABLES, global_forward_hooks

PLAIN = (str, bytes, int, float, complex, type(None), torch.dtype, torch.device, np.generic)
_CONTAINERS = (dict, list, tuple, deque, set)
_WEAK_CONTAINERS = (weakref.WeakKeyDictionary, weakref.WeakValueDictionary, weakref.WeakSet)
_HEAP_TYPE = 1 << 9
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_COMPARED_WHOLE = (np.ndarray, bytearray, array.array)

# Python and `Module.__call__` look these up, though no code of the user's names them.
_IMPLIED_NAMES = ("forward", "training", "__wrapped__")
# With one of these, code may read an attribute that it does not name.
_READS_ANY_ATTRIBUTE = ("vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller")
_NOT_RUN = {
    *("__dict__", "__spec__", "__loader__", "__builtins__"),
    *("__init__", "__new__", "__post_init__", "__init_subclass__"),
    *("__repr__", "__str__", "__setattr__", "__getstate__", "__setstate__", "__deepcopy__"),
}
# The user's own are walked even so: these always, and those if code can get at the class by name.
_RUN_UNNAMED = ("__post_init__", "__repr__", "__str__", "__setattr__")
_CONSTRUCTORS = ("__new__", "__init__")
_FORMATTED_ATTRIBUTE = re.compile(r"\{\w*(\.[\w.]+)")

# Packages whose code reads nothing of the user's by name.
_OPAQUE_PACKAGES = {
    *(sys.stdlib_module_names - {"collections", "queue"}),
    *("huggingface_hub", "numpy", "packaging", "tqdm"),
}
# Packages whose globals and class attributes are assumed never to be rebound.
_FIXED_PACKAGES = _OPAQUE_PACKAGES | {"collections", "fusewright", "queue", "torch"}
# Of this package, only these hold code that a trace runs on the user's objects.
_OWN_LAYERS = ("fusewright._quantize", "fusewright._hub")
# The functions of these may be replaced, except for those that a trace itself replaces.
_PATCHABLE = (torch, torch.nn.functional)
_STOOD_IN = ("cond", "while_loop")


class Reach:
    def __init__(
        self,
        *roots: object,
        volatile: Collection[Place] = (),
        closed: Collection[int] = (),
        noticed: Noticed | None = None,
    ) -> None:
        """It passes over the `volatile` places, and enters no object whose id is in `closed`."""
        self.items: list[tuple[Any, Any, object]] = []
        """A holder, a key and its value."""
        self.attributes: list[tuple[object, str, object]] = []
        self.keys: dict[int, tuple[Any, Sequence[Any]]] = {}
        """By id, the holders that must not gain, lose or reorder keys, each with those."""
        self.readings: list[tuple[outside.Reader, Hashable]] = []
        """Functions that read any other state, each with its result."""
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
        self.noticed = noticed or Noticed()
        self.names = {*_IMPLIED_NAMES, *self.noticed.names}
        self.local_names: set[str] = set()
        """Those in code that is not installed. It can afford checks that a library could not."""
        self._texts: dict[str, None] = {}
        self._instances: list[dict[str, Any]] = []
        self._volatile, self._closed = {place.identity for place in volatile}, closed
        self._numbers: dict[int, int] = {}
        self._globals: set[tuple[int, str]] = set()
        self._methods: set[tuple[int, str]] = set()
        self._has_tensor_keys = any(isinstance(x, torch.Tensor) for x in roots)
        self._patchable: set[tuple[int, str]] = set()
        self._unnamed: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self._pending: deque[tuple[Hashable, str, object]] = deque(("", "", x) for x in roots)
        while self._pending:
            while self._pending:
                self._reach(*self._pending.popleft())
            if not self.local_names.isdisjoint(_READS_ANY_ATTRIBUTE):
                self._mention([name for attributes in self._instances for name in attributes])
            if not self._pending:
                self._enter_patches()
        if not self.names.isdisjoint(("environ", "getenv")):
            self._read(outside.environment(self._texts))
        if "get_fastpath_enabled" in self.names:
            self._read(torch.backends.mha.get_fastpath_enabled)
        if "requires_grad" in self.local_names:
            for x in self.tensors:
                self._pin(x, "requires_grad")
        if any(isinstance(x, torch.nn.Module) for x in self.reached):
            self.descriptions += map(self._fix_keys, global_forward_hooks())

    def path_to(self, holder: object, key: object) -> str:
        path = self.paths.get(id(holder), "")
        return path if key in MODULE_TABLES else f"{path}.{key}" if path else str(key)

    def is_named(self, name: str) -> bool:
        return name in self.names or name in self.noticed.names

    def has_passed_over(self, owner: object, name: str) -> bool:
        """Whether the walk may have left out an attribute for want of its name."""
        if name not in self._unnamed:
            return False
        return id(owner) in self._numbers or name not in getattr(owner, "__dict__", ())

    def distinguished_tensors(self) -> set[int]:
        """The ids of those that the code can tell from an equal one among its arguments."""
        can_tell = self._has_tensor_keys or any(map(_compares_identities, self.codes))
        return set(map(id, self.tensors)) if can_tell else set()

    def _enter_patches(self) -> None:
        """PyTorch's named functions. Only what has taken the place of one is walked."""
        for scope in map(vars, _PATCHABLE):
            for name in sorted(self.names & scope.keys()):
                if (id(scope), name) in self._patchable or not callable(x := scope[name]):
                    continue
                self._patchable.add((id(scope), name))
                if name not in _STOOD_IN:
                    self.items.append((scope, name, x))
                    self.descriptions.append((name, id(x)))
                module = x.__globals__.get("__name__") if isinstance(x, FunctionType) else "torch"
                if _package(module) not in _FIXED_PACKAGES:
                    self._follow(name, x)

    def _reach(self, key: Hashable, path: str, x: Any) -> None:
        if isinstance(x, type) and path not in ("", "__class__"):  # the latter is for `super()`
            for kind in x.__mro__:
                self._enter_own_methods(kind, _CONSTRUCTORS)
        if isinstance(x, PLAIN):
            self.descriptions.append((key, type(x), repr(x)))  # equality confuses 0.0 and -0.0
            if isinstance(x, str):
                self._quote(x)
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
                if is_local_file(vars(x).get("__file__")):
                    self._fix_keys(vars(x))
                    self._instances.append(vars(x))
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
        elif isinstance(x, _COMPARED_WHOLE):
            self._read(functools.partial(_contents_of, x))
        elif isinstance(x, ContextVar):
            self._read(outside.identity_in_context(x))
            self._follow(path, outside.context_value(x))
        elif shown := outside.shown_by(x):
            self._follow(path, *shown)
        elif isinstance(x, torch.Tensor):
            self.tensors.append(x)
            self._fix_keys(vars(x))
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
            return
        keys = self._fix_keys(x)
        if isinstance(x, set):
            self.descriptions.append(_label(tuple(keys)))
        else:
            for key in keys:
                self._item(x, key)
        if isinstance(x, dict | set):
            held = (key() if isinstance(key, weakref.ref) else key for key in keys)
            objects = [*filter(_has_attributes, held)]
            self._has_tensor_keys |= any(isinstance(key, torch.Tensor) for key in objects)
            self._follow("", *objects)

    def _enter_object(self, x: object, path: str) -> None:
        if isinstance(attributes := getattr(x, "__dict__", None), dict):
            self._fix_keys(attributes)
            if isinstance(x, torch.nn.Module):
                self._mention(MODULE_TABLES)
            elif isinstance(x, threading.local):  # each thread has attributes of its own
                self._read(lambda: id(vars(x)) if vars(x) else None)
            elif isinstance(x, threading.Event):
                self._mention(["_flag"])
            elif isinstance(x, _WEAK_CONTAINERS):
                self._item(attributes, "data")
            elif _is_of_local_module(type(x)):
                self._pin(x, "__dict__")
            if type(x).__flags__ & _HEAP_TYPE:
                self._pin(x, "__class__")
            self._instances.append(attributes)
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
        if _package(kind.__module__) not in _FIXED_PACKAGES:
            self._fix_keys(members)
            if _is_of_local_module(kind):
                self._instances.append(members)
            self._enter_namespace(members, kind.__name__)
        elif issubclass(kind, torch.nn.Module):
            self._offer(members, self._item)
        else:
            self._offer(members, lambda holder, name: self._follow("", holder[name]))
        self._enter_own_methods(kind, _RUN_UNNAMED)
        self._follow("", *kind.__bases__, type(kind))

    def _enter_own_methods(self, kind: type, names: Iterable[str]) -> None:
        if _package(kind.__module__) in _FIXED_PACKAGES or not _is_of_local_module(kind):
            return
        members = class_dict(kind)
        for name in names:
            if name in members and (id(kind), name) not in self._methods:
                self._methods.add((id(kind), name))
                self._item(members, name)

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
        is_fixed = _package(scope.get("__name__")) in _FIXED_PACKAGES
        if is_local := not is_fixed and is_local_file(scope.get("__file__")):
            self._pin(function, "__code__")  # a notebook that reloads a module replaces these
            self._pin(function, "__defaults__")
            self._fix_keys(vars(function))
            self._enter_namespace(vars(function), function.__name__)
        for code in _with_nested(own):
            texts = [part for x in _constants_of(code) for part in _names_in(x)]
            self._mention(code.co_names)
            for text in texts:
                self._quote(text)
            if is_local:
                self.local_names.update(code.co_names, code.co_freevars)
                self._follow("", *_imported_by(code, scope))
            if is_fixed:
                continue
            self.codes.append(code)
            self.namespaces[id(scope)] = scope
            for name in (*code.co_names, *(texts if "globals" in code.co_names else ())):
                if (id(scope), name) not in self._globals:
                    self._globals.add((id(scope), name))
                    self.global_names.append((scope, name))
                    if name in scope:
                        self._item(scope, name)

    def _item(self, holder: Any, key: Hashable) -> None:
        if (id(holder), key) in self._volatile:
            return
        x = dict.__getitem__(holder, key) if isinstance(holder, dict) else holder[key]
        if not (isinstance(x, ModuleType) and _package(x.__name__) in _FIXED_PACKAGES):
            self.items.append((holder, key, x))
        label = key if type(key) is str else _label(key)
        shown = key if isinstance(key, (*PLAIN, tuple)) else label
        self._pending.append((label, self.path_to(holder, shown), x))

    def _fix_keys(self, holder: Any) -> Sequence[Any]:
        keys: Sequence[Any]
        if isinstance(holder, dict | set):
            keys = tuple(entries_of(holder) if isinstance(holder, dict) else set.__iter__(holder))
        else:
            keys = range(len(holder))
        self.keys[id(holder)] = holder, keys
        return keys

    def _attribute(self, owner: object, name: str, path: str = "") -> None:
        place = Place(owner, name, is_attribute=True)
        if place.identity not in self._volatile and (x := place.read()) is not MISSING:
            self.attributes.append((owner, name, x))
            self._pending.append((name, path or self.path_to(owner, name), x))

    def _pin(self, owner: object, name: str) -> None:
        """Guard an attribute, but stay out of its value."""
        self.attributes.append((owner, name, x := getattr(owner, name)))
        self.descriptions.append((name, id(x)))

    def _read(self, reader: outside.Reader) -> None:
        self.readings.append((reader, x := reader()))
        self.descriptions.append(x)

    def _quote(self, text: str) -> None:
        """A string may be the name of an attribute or a variable, or a path of names."""
        self._texts[text] = None
        self._mention((*text.split("."), *_formatted_attributes(text)))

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
    return (type(x), len(x)) if type(x) in _CONTAINERS else id(x)


def type_of(x: torch.Tensor) -> Hashable:
    if x.layout != torch.strided or x.is_nested or torch.nn.parameter.is_lazy(x):
        return id(x)
    return type(x), x.dtype, x.device, x.shape, x.stride(), x.is_neg(), x.is_conj()


def _contents_of(x: Any) -> Hashable:
    if isinstance(x, np.ndarray):
        return x.shape, x.tobytes() if x.flags.writeable else None
    return bytes(x)


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


def _is_opaque(module_name: object) -> bool:
    if _package(module_name) == "fusewright":
        return not str(module_name).startswith(_OWN_LAYERS)
    return _package(module_name) in _OPAQUE_PACKAGES


def is_local_file(file: object) -> bool:
    """Whether it is the user's to edit, unlike the standard library and installed packages."""
    if not isinstance(file, str):  # as in a notebook
        return True
    return "-packages" not in file and not file.startswith((_STANDARD_LIBRARY, "<frozen"))


def _is_of_local_module(kind: type) -> bool:
    return is_local_file(getattr(sys.modules.get(kind.__module__), "__file__", None))


def _has_attributes(x: object) -> bool:
    return bool(type(x).__dictoffset__) and not isinstance(x, type | FunctionType | ModuleType)


def _label(key: object) -> Hashable:
    """A key in the fingerprint. Equality would confuse 1 and 1.0."""
    if isinstance(key, tuple):
        return tuple(map(_label, key))
    return key if type(key) in (str, int) else (repr(key),) if isinstance(key, PLAIN) else id(key)


def _compares_identities(code: CodeType) -> bool:
    """Other than with a constant, such as None."""
    ops, test = code.co_code[::2], dis.opmap["IS_OP"]
    has_test = ops.count(test) > ops.count(bytes([dis.opmap["LOAD_CONST"], test]))
    return has_test or not {"id", "hash", "is_", "is_not"}.isdisjoint(code.co_names)


def _constants_of(code: CodeType) -> Iterator[object]:
    """A class pattern has the names of its attributes in a tuple."""
    has_pattern = dis.opmap["MATCH_CLASS"] in code.co_code[::2]
    for x in code.co_consts:
        yield from x if has_pattern and isinstance(x, tuple) else [x]


def _names_in(constant: object) -> list[str]:
    if not isinstance(constant, str):
        return []
    parts = constant.split(".")
    is_path = all(x.isidentifier() or x.isdigit() for x in parts)
    return parts if is_path else _formatted_attributes(constant)


def _formatted_attributes(text: str) -> list[str]:
    """Those that `text.format` reads, as in "{0.name}"."""
    return "".join(_FORMATTED_ATTRIBUTE.findall(text)).split(".")[1:]


def _imported_by(code: CodeType, scope: dict[str, Any]) -> Iterator[ModuleType]:
    """The modules in its own import statements, as far as they are loaded."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        for name in code.co_names:
            for full in (name, f"{scope.get('__package__')}.{name}".rstrip(".")):
                module = sys.modules.get(full)
                if (
                    module
                    and _package(full) not in _FIXED_PACKAGES
                    and is_local_file(vars(module).get("__file__"))
                ):
                    yield module


def _is_compiled_function(x: object) -> bool:
    return type(x).__module__.startswith("fusewright._frontends") and hasattr(x, "__wrapped__")


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_nested(inner)
