"""Locks that are safe across `fork`, which waits for them.

Only the forking thread survives in the child. There, a lock that another thread held would never be
released, and the data that it guards would be half updated.
"""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from weakref import WeakSet

_locks: WeakSet[AbstractContextManager[bool]] = WeakSet()
_locks_lock = threading.RLock()
_held = ExitStack()


def fork_safe_lock() -> AbstractContextManager[bool]:
    """Take no other lock while holding this one: a fork takes them all, in arbitrary order."""
    lock = threading.RLock()
    with _locks_lock:
        _locks.add(lock)
    return lock


def _hold_all() -> None:
    _locks_lock.acquire()
    for lock in _locks:
        _held.enter_context(lock)


def _release_all() -> None:
    _held.close()
    _locks_lock.release()


os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
