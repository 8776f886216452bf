"""Locks that a fork waits for.

Only the thread that forks goes on in the child. There, a lock that another thread held would stay
held for good, and what it guards would be half changed.
"""

import os
import threading
from contextlib import AbstractContextManager, ExitStack
from weakref import WeakSet

_locks: WeakSet[AbstractContextManager[bool]] = WeakSet()
_locks_lock = threading.RLock()
_held = ExitStack()


def fork_safe_lock() -> AbstractContextManager[bool]:
    """Take no other lock while holding it: a fork takes them all, in no order."""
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
