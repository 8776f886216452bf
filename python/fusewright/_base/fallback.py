"""Telling the user about ops that run in PyTorch."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from fusewright._base.errors import FallbackWarning, UnsupportedError
from fusewright._native import SourceLine


@dataclass(frozen=True)
class Fallback:
    source: SourceLine
    reason: str

    def __str__(self) -> str:
        place = f"\n  at {self.source}" if self.source.file else ""
        return f"{self.source.op}: {self.reason}{place}"


def forbid(fallbacks: Sequence[Fallback]) -> None:
    if fallbacks:
        distinct = "\n".join(dict.fromkeys(map(str, fallbacks)))
        raise UnsupportedError(f"fallback=False, but fusewright cannot compile\n{distinct}")


class Warner:
    """Warns once for each op and source line, however many graphs they appear in.

    The `warnings` module's own deduplication resets whenever a filter changes, as during tracing.
    """

    def __init__(self) -> None:
        self._seen: set[tuple[str, str, int]] = set()

    def warn(self, fallback: Fallback) -> None:
        source = fallback.source
        key = source.op, source.file, source.line
        if key not in self._seen:
            message = f"fusewright falls back to PyTorch for {fallback}"
            warnings.warn_explicit(message, FallbackWarning, source.file or __file__, source.line)
            self._seen.add(key)
