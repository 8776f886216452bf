"""Giving freed memory back to the system."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def trim_heap() -> None:
    """glibc keeps what was freed between live blocks, which for a large model is gigabytes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


@contextmanager
def importing_libraries() -> Iterator[None]:
    """What they make lives as long as the process, so no later collection need walk it."""
    count = len(sys.modules)
    with tidying_afterwards():
        yield
        if len(sys.modules) > count:
            gc.freeze()


@contextmanager
def tidying_afterwards() -> Iterator[None]:
    """For a burst of allocations. With transformers loaded, one full collection takes 0.25 s."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
        trim_heap()
