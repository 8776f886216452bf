"""Counters of the compiler's work in this process."""

from dataclasses import dataclass

from fusewright._base.forks import fork_safe_lock


@dataclass(frozen=True)
class Stats:
    compiles: int = 0
    """Graphs compiled. A forward and its backward are two."""
    kernels_compiled: int = 0
    """Kernels compiled to machine code."""
    cache_hits: int = 0
    """Kernels whose machine code was reused from an earlier compilation."""
    fallbacks: int = 0
    """Ops in those graphs that run in PyTorch."""


_totals = Stats()
_lock = fork_safe_lock()


def stats() -> Stats:
    """Return the totals so far. The result is a snapshot: it does not change afterwards."""
    return _totals


def count_compile(kernels_compiled: int, cache_hits: int, fallbacks: int) -> None:
    global _totals
    with _lock:
        _totals = Stats(
            _totals.compiles + 1,
            _totals.kernels_compiled + kernels_compiled,
            _totals.cache_hits + cache_hits,
            _totals.fallbacks + fallbacks,
        )
