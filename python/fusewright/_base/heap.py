"""Giving freed memory back to the system."""

import ctypes


def trim_heap() -> None:
    """glibc keeps what was freed between live blocks, which for a large model is gigabytes."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
