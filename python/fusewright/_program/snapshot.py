"""What a function could read when it was traced, so that a call can tell if that is stale."""

import functools
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

import torch

from fusewright import _native
from fusewright._program.outside import Reader
from fusewright._program.places import Place
from fusewright._program.reach import Reach, contents_of, type_of

_VERSION_BYTES = 8
_DTYPE_AND_SHAPE = attrgetter("dtype", "shape")


class Snapshot:
    def __init__(self, reach: Reach) -> None:
        self.fingerprint: Hashable = tuple(reach.descriptions)
        """Equal for two snapshots that differ only by tensors of the same types."""
        self.tensors = reach.tensors
        self.names, self.local_names = reach.names, reach.local_names
        self._types = list(map(type_of, reach.tensors))
        self._reached = reach.reached  # the fingerprint holds their ids
        self._items, self._attributes = reach.items, reach.attributes

        entries: dict[int, list[Any]] = {id(x): [x, length] for x, length in reach.lengths}
        for holder, key, value in reach.items:
            entries.setdefault(id(holder), [holder, None]).extend((key, value))
        any_rebound = functools.partial(
            _native.any_rebound,
            tuple(holder for holder, *_ in entries.values()),
            tuple(tuple(rest) for _, *rest in entries.values()),
            bytearray(_VERSION_BYTES * len(entries)),
            tuple(chain.from_iterable(reach.attributes)),
        )
        is_empty = not (entries or reach.attributes)
        self.has_changed: Callable[[], bool] | None = None if is_empty else any_rebound
        """The check that runs on every call. None if the function reads nothing that can change."""
        contents = [(functools.partial(contents_of, x), before) for x, before in reach.contents]
        if readings := reach.readings + contents:
            self.has_changed = lambda: any_rebound() or _any_differs(readings)

    def watch_types(self, checked: Iterable[torch.Tensor]) -> None:
        """Have `has_changed` cover the tensors whose types the runtime does not check.

        `Module.to` and an assignment to `data` keep a tensor's identity.
        """
        known = set(map(id, checked))
        pairs = zip(self.tensors, self._types, strict=True)
        unread = [x for x, kind in pairs if id(x) not in known and isinstance(kind, tuple)]
        if unread:
            before, others = [*map(_DTYPE_AND_SHAPE, unread)], self.has_changed or bool
            self.has_changed = lambda: others() or [*map(_DTYPE_AND_SHAPE, unread)] != before

    def has_retyped_tensors(self) -> bool:
        return list(map(type_of, self.tensors)) != self._types

    def rebound_places(self) -> list[Place]:
        items = ((Place(holder, key), x) for holder, key, x in self._items)
        attributes = ((Place(owner, name, True), x) for owner, name, x in self._attributes)
        return [place for place, x in chain(items, attributes) if place.read() is not x]


def _any_differs(readings: Iterable[tuple[Reader, Hashable]]) -> bool:
    return any(read() != before for read, before in readings)
