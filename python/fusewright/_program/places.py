"""The places where Python binds a value: an item, an attribute, a global or a closure's cell."""

import gc
import weakref
from collections.abc import Hashable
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


def class_dict(kind: type) -> dict[str, Any]:
    """The dict behind `vars`, which has a version that a guard can compare."""
    (members,) = gc.get_referents(vars(kind))
    _CLASSES[id(members)] = kind
    return members  # type: ignore[no-any-return]


def _class_of(holder: object) -> type | None:
    """A class caches its members, so it must be told of a write."""
    return _CLASSES.get(id(holder))


_CLASSES: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()
