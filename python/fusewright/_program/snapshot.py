"""What a function could read when it was traced, so that a call can tell if that is stale."""

import functools
from collections.abc import Callable, Hashable, Iterable
from itertools import chain
from operator import attrgetter
from typing import Any

import torch

from fusewright import _native
from fusewright._program.places import Place
from fusewright._program.reach import Reach, type_of

_VERSION_BYTES = 8
_UNREAD = object()
_DTYPE_AND_SHAPE = attrgetter("dtype", "shape")


class Snapshot:
    def __init__(self, reach: Reach) -> None:
        flags = [(read, read()) for read in reach.noticed.flags]
        self.fingerprint: Hashable = (*reach.descriptions, *flags)
        """Equal for two snapshots that differ only by tensors of the same types."""
        self.tensors = reach.tensors
        self.names, self.local_names = reach.names | reach.noticed.names, reach.local_names
        self._types = list(map(type_of, reach.tensors))
        self._reached = reach.reached  # the fingerprint holds their ids
        self._items, self._attributes = reach.items, reach.attributes

        holders, entries = _entries(reach)
        readings = reach.readings + flags
        any_rebound = functools.partial(
            _native.any_rebound,
            holders,
            entries,
            _UNREAD,
            bytearray(_VERSION_BYTES * len(entries)),
            tuple(chain.from_iterable(reach.attributes)),
            tuple(chain.from_iterable(readings)),
        )
        is_empty = not (entries or reach.attributes or readings)
        self.has_changed: Callable[[], bool] | None = None if is_empty else any_rebound
        """The check that runs on every call. None if the function reads nothing that can change."""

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


def _entries(reach: Reach) -> tuple[tuple[Any, ...], tuple[tuple[Any, ...], ...]]:
    """The holders, and their entries as `any_rebound` takes them."""
    found = {number: (x, dict.fromkeys(keys, _UNREAD)) for number, (x, keys) in reach.keys.items()}
    for holder, key, value in reach.items:
        found.setdefault(id(holder), (holder, {}))[1][key] = value
    return (
        tuple(holder for holder, _ in found.values()),
        tuple(
            (number in reach.keys, *chain.from_iterable(values.items()))
            for number, (_, values) in found.items()
        ),
    )
