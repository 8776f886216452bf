"""State that code reads other than from a dict, a list or an attribute."""

import gc
import operator
import os
import weakref
from collections.abc import Callable, Hashable, Iterable, MappingView
from contextvars import ContextVar
from types import BuiltinMethodType, MappingProxyType, ModuleType
from typing import Any

from fusewright._program.places import MISSING

Reader = Callable[[], Hashable]

_WINDOWS = (MappingProxyType, MappingView, operator.attrgetter, operator.methodcaller)


def shown_by(x: Any) -> list[object]:
    """What a view, a weak reference or a built-in method gives access to."""
    if type(x) is weakref.ref:
        return [x()]
    if isinstance(x, BuiltinMethodType):
        return [] if isinstance(x.__self__, ModuleType | type) else [x.__self__]
    return gc.get_referents(x) if isinstance(x, _WINDOWS) else []


def environment(texts: Iterable[str]) -> Reader:
    """Reads the variables that these may name. `os.environ.get` takes a microsecond for each."""
    variables: Any = os.environ
    names = (text for text in texts if text.isidentifier())
    keys = [variables.encodekey(name) for name in names if name.isupper() or name in variables]
    get = variables._data.get
    return lambda: (*map(get, keys),)


def context_value(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING


def identity_in_context(variable: ContextVar[Any]) -> Reader:
    """The reader holds the present value, so that no other can take its id."""
    held = variable.get(MISSING)
    return lambda: id(held) if variable.get(MISSING) is held else None
