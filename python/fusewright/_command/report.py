"""The result of a subcommand, as text and as JSON."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Report:
    data: dict[str, Any]
    """For --json."""
    text: str
    failure: str | None = None
    """Why the command exits with an error despite having a result, as on a mismatch."""


def table(rows: Iterable[Sequence[str]], indent: str = "") -> str:
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def type_text(dtype: object, shape: Iterable[object]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def size_text(count: int) -> str:
    for unit, size in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"
