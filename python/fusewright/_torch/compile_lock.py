"""The lock under which one thread at a time compiles. A fork waits for it too.

PyTorch's tracers keep their state in globals. Two at once leave it broken for the whole process,
and so does a fork in the middle of one. The native compiler has locks that a child would inherit.
"""

# A fork runs the newest hook first. These modules' hooks take locks that a compilation may need.
import concurrent.futures.thread  # noqa: F401
import functools
import os
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import fusewright._base.forks  # noqa: F401
from fusewright._torch.caller_modes import keeping_subnormals
from fusewright._torch.private import compile_lock

P = ParamSpec("P")
T = TypeVar("T")

COMPILE_LOCK = compile_lock()
"""Dynamo's own lock, which is reentrant."""

os.register_at_fork(
    before=COMPILE_LOCK.acquire,
    after_in_parent=COMPILE_LOCK.release,
    after_in_child=COMPILE_LOCK.release,
)


def with_compile_lock(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def locked(*args: P.args, **kwargs: P.kwargs) -> T:
        with COMPILE_LOCK, keeping_subnormals():
            return function(*args, **kwargs)

    return locked
