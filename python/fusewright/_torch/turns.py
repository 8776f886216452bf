"""Threads take turns to compile, and a fork waits for the turn in progress to end.

PyTorch's tracers keep their state in globals. Two at once leave it broken for the whole process,
and so does a fork in the middle of one. The native compiler has locks that a child would inherit.
"""

# A fork runs the newest hook first. These modules' hooks take locks that a turn may still need.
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

TRACING = compile_lock()
"""Dynamo's own lock, which is reentrant."""

os.register_at_fork(
    before=TRACING.acquire, after_in_parent=TRACING.release, after_in_child=TRACING.release
)


def takes_a_turn(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def in_turn(*args: P.args, **kwargs: P.kwargs) -> T:
        with TRACING, keeping_subnormals():
            return function(*args, **kwargs)

    return in_turn
