"""Notices the names that traced code computes, and gives to `getattr` and its like."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fusewright._program.reach import Reach
from fusewright._tracer.refusals import Untraceable

# After this many, one restart covers all of an object's attributes.
_RESTARTS_FOR_ONE_NAME = 4


class Unforeseen(Untraceable):
    """Trace again: the next walk takes the attribute in, before any code can change it."""


def naming_stand_ins(reach: Reach) -> dict[Any, Callable[..., Any]]:
    return {x: partial(_by_name, reach, x) for x in (getattr, hasattr, setattr, delattr)}


def _by_name(reach: Reach, real: Callable[..., Any], owner: Any, name: Any, /, *rest: Any) -> Any:
    if isinstance(name, str) and name not in reach.names:
        noticed = reach.noticed
        noticed.names.add(name)
        if reach.has_passed_over(owner, name):
            noticed.restarts += 1
            if noticed.restarts > _RESTARTS_FOR_ONE_NAME:
                noticed.names.update(getattr(owner, "__dict__", ()))
            raise Unforeseen(f"it computes the name {name}")
    return real(owner, name, *rest)
