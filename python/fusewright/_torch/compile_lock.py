"""The lock under which one thread at a time compiles. A fork waits for it too.

PyTorch's tracers keep their state in globals. Two at once leave it broken for the whole process,
and so does a fork in the middle of one. The native compiler has locks that a child would inherit.
"""

# A fork runs the newest hook first. These modules' hooks take locks that a compilation may need.
import concurrent.futures.thread  # noqa: F401
import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import fusewright._base.forks  # noqa: F401
from fusewright._torch.caller_modes import keeping_subnormals
from fusewright._torch.private import dynamo_lock

P = ParamSpec("P")
T = TypeVar("T")

_LOCK = threading.RLock()


class _Holder(threading.local):
    depth = 0
    dynamo_lock: "threading.RLock | None" = None


_holder = _Holder()


def _acquire() -> None:
    """Dynamo's lock comes first, if Dynamo is in use: it holds that when it calls a back end."""
    if not _holder.depth:
        _holder.dynamo_lock = dynamo_lock()
        if _holder.dynamo_lock:
            _holder.dynamo_lock.acquire()
    _LOCK.acquire()
    _holder.depth += 1


def _release() -> None:
    _holder.depth -= 1
    _LOCK.release()
    if not _holder.depth and _holder.dynamo_lock:
        _holder.dynamo_lock.release()


os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_release)


def with_compile_lock(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        _acquire()
        try:
            with keeping_subnormals():
                return function(*args, **kwargs)
        finally:
            _release()

    return locked
