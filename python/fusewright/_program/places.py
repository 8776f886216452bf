"""The places where Python binds a value: an item, an attribute, a global or a closure's cell."""

import gc
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any


class _Missing(Enum):
    MISSING = "missing"


MISSING = _Missing.MISSING
"""The value of a place that has none."""


@dataclass(frozen=True, eq=False)
class Place:
    holder: Any
    key: Any
    is_attribute: bool = False

    @property
    def identity(self) -> Hashable:
        return id(self.holder), self.key

    def read(self) -> Any:
        if isinstance(self.holder, dict) and not self.is_attribute:
            return dict.get(self.holder, self.key, MISSING)
        try:
            return getattr(self.holder, self.key) if self.is_attribute else self.holder[self.key]
        except (AttributeError, IndexError, ValueError):  # the last is for an empty cell
            return MISSING

    def write(self, value: Any) -> None:
        owner = self.holder if self.is_attribute else _class_of(self.holder)
        if value is not MISSING:
            if owner is None:
                self.holder[self.key] = value
            else:
                setattr(owner, self.key, value)
        elif self.read() is not MISSING:
            if owner is None:
                del self.holder[self.key]
            else:
                delattr(owner, self.key)


def entries_of(x: dict[Any, Any]) -> dict[Any, Any]:
    """A copy, in order. Here and below, no code of a subclass runs."""
    return dict(_base_of(x).items(x))


def set_item(x: dict[Any, Any], key: Any, value: Any) -> None:
    _base_of(x).__setitem__(x, key, value)


def delete_item(x: dict[Any, Any], key: Any) -> None:
    _base_of(x).__delitem__(x, key)


def set_entries(x: dict[Any, Any], entries: Iterable[tuple[Any, Any]]) -> None:
    _base_of(x).clear(x)
    for key, value in entries:
        set_item(x, key, value)


def keeps_order(before: dict[Any, Any], now: dict[Any, Any]) -> bool:
    """Whether stores and deletions, one for each key at most, can turn one into the other."""
    kept = [key for key in before if key in now]
    return all(a is b for a, b in zip(kept, now, strict=False))


def _base_of(x: dict[Any, Any]) -> Any:
    return OrderedDict if isinstance(x, OrderedDict) else dict


def class_dict(kind: type) -> dict[str, Any]:
    """The dict behind `vars`, which has a version that a guard can compare."""
    (members,) = gc.get_referents(vars(kind))
    _CLASSES[id(members)] = kind
    return members  # type: ignore[no-any-return]


def _class_of(holder: object) -> type | None:
    """A class caches its members, so it must be told of a write."""
    return _CLASSES.get(id(holder))


_CLASSES: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
