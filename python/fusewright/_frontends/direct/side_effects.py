"""What traced code has done to the Python values that it can reach, and the means to undo it."""

import dis
import linecache
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CellType
from typing import Any

from fusewright._native import SourceLine
from fusewright._program.places import MISSING, Place, entries_of, keeps_order, set_entries
from fusewright._program.reach import Reach


@dataclass(frozen=True)
class Change:
    path: str
    holder: Any
    place: Place | None
    """None if a list or a set has grown or shrunk, or a dict's keys have another order."""
    before: Any
    value: Any
    """The place's new value, or the container's new items."""
    order: Sequence[Any] = ()
    """The former keys of a dict that has lost this one."""

    def undo(self) -> None:
        self._set(self.before)
        if self.order:
            now = entries_of(self.holder)
            former = {key: now[key] for key in self.order if key in now}
            set_entries(self.holder, (former | now).items())

    def redo(self) -> None:
        self._set(self.value)

    def _set(self, value: Any) -> None:
        if self.place:
            self.place.write(value)
        elif isinstance(self.holder, dict):
            set_entries(self.holder, value.items())
        else:
            self.holder.clear()
            (self.holder.update if isinstance(self.holder, set) else self.holder.extend)(value)


class Baseline:
    """Take it before the code runs."""

    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        containers = (x for x in reach.reached if isinstance(x, dict | list | set | deque))
        holders = {id(x): x for x in containers if id(x) in reach.keys} | reach.namespaces
        self._copies = [
            (x, entries_of(x) if isinstance(x, dict) else [*x]) for x in holders.values()
        ]

    def take_back(self, is_chosen: Callable[[Any], bool] = lambda value: True) -> list[Change]:
        """Undo the changes whose new values are chosen, and return them."""
        chosen = [change for change in self._changes() if is_chosen(change.value)]
        for change in chosen:
            change.undo()
        return chosen

    def _changes(self) -> Iterator[Change]:
        reach = self._reach
        for holder, before in self._copies:
            if isinstance(holder, dict):
                yield from self._changes_of_dict(holder, before)
            elif len(holder) != len(before) or (
                isinstance(holder, set) and not holder.issuperset(before)
            ):
                yield Change(reach.paths[id(holder)], holder, None, before, [*holder])
            elif not isinstance(holder, set):
                for i, old in enumerate(before):
                    if (new := holder[i]) is not old:
                        yield Change(reach.path_to(holder, i), holder, Place(holder, i), old, new)
        for owner, name, old in reach.attributes:
            if (place := Place(owner, name, True)).read() is not old:
                path = reach.paths[id(owner)] if isinstance(owner, CellType) else name
                yield Change(path, owner, place, old, place.read())

    def _changes_of_dict(self, holder: dict[Any, Any], before: Any) -> Iterator[Change]:
        """An attribute that no code names is another thread's, or the interpreter's."""
        reach, now = self._reach, entries_of(holder)
        is_namespace = id(holder) in reach.namespaces
        if not (is_namespace or keeps_order(before, now)):
            yield Change(reach.paths[id(holder)], holder, None, before, now)
            return
        for key in now | before:
            old, new = before.get(key, MISSING), now.get(key, MISSING)
            if new is not old and (not is_namespace or reach.is_named(key)):
                order = [*before] if new is MISSING and not is_namespace else ()
                place = Place(holder, key)
                yield Change(reach.path_to(holder, key), holder, place, old, new, order)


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
