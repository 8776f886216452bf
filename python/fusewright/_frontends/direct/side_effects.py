"""What traced code has done to the Python values that it can reach, and the means to undo it."""

import dis
import linecache
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType
from typing import Any

from fusewright._native import SourceLine
from fusewright._program.places import MISSING, Place
from fusewright._program.reach import Reach


@dataclass(frozen=True)
class Change:
    path: str
    holder: Any
    place: Place | None
    """None if a list or a set has grown or shrunk."""
    before: Any
    value: Any
    """The place's new value, or the container's new items."""

    def undo(self) -> None:
        self._set(self.before)

    def redo(self) -> None:
        self._set(self.value)

    def _set(self, value: Any) -> None:
        if self.place:
            self.place.write(value)
        else:
            self.holder.clear()
            (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(value)


class Baseline:
    """Take it before the code runs."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        containers = (x for x in reach.reached if isinstance(x, dict | list | set | deque))
        entered = {id(x) for x, _ in (*reach.lengths, *reach.contents)}
        holders = {id(x): x for x in containers if id(x) in entered} | reach.namespaces
        self._copies = [(x, _entries(x) if isinstance(x, dict) else [*x]) for x in holders.values()]

    def take_back(self, is_chosen: Callable[[Any], bool] = lambda value: True) -> list[Change]:
        """Undo the changes whose new values are chosen, and return them."""
        chosen = [change for change in self._changes() if is_chosen(change.value)]
        for change in chosen:
            change.undo()
        return chosen

    def _changes(self) -> Iterator[Change]:
        reach = self._reach
        for holder, before in self._copies:
            is_resized = type(before) is list and len(holder) != len(before)
            if is_resized or (isinstance(holder, set) and not holder.issuperset(before)):
                yield Change(reach.paths[id(holder)], holder, None, before, [*holder])
            elif not isinstance(holder, set):
                for key, old in self._rebound(holder, before):
                    place = Place(holder, key)
                    yield Change(reach.path_to(holder, key), holder, place, old, place.read())
        for owner, name, old in reach.attributes:
            if (place := Place(owner, name, True)).read() is not old:
                path = reach.paths[id(owner)] if isinstance(owner, CellType) else name
                yield Change(path, owner, place, old, place.read())

    def _rebound(self, holder: Any, before: Any) -> Iterator[tuple[Any, Any]]:
        """An attribute that no code names is another thread's, or the interpreter's."""
        if isinstance(before, list):
            yield from [(i, old) for i, old in enumerate(before) if holder[i] is not old]
            return
        now, is_namespace = _entries(holder), id(holder) in self._reach.namespaces
        for key in now | before:
            old = before.get(key, MISSING)
            if now.get(key, MISSING) is not old and (not is_namespace or key in self._reach.names):
                yield key, old


def _entries(x: dict[Any, Any]) -> dict[Any, Any]:
    """`dict.copy` would go through a subclass's own `__getitem__`."""
    return dict(dict.items(x))


def line_naming(reach: Reach, name: str) -> SourceLine:
    """The first line of the user's code that uses a variable or an attribute of this name."""
    for code in reach.codes:
        if name in (*code.co_names, *code.co_freevars):
            found = next(
                (x for x in dis.get_instructions(code) if x.argval == name and x.positions), None
            )
            if found and found.positions and (line := found.positions.lineno):
                text = linecache.getline(code.co_filename, line).strip()
                return SourceLine("", code.co_filename, line, code.co_name, text)
    return SourceLine("", "", 0, "", "")
