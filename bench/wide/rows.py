"""All the rows, in the order in which they run."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache

from bench.wide import recipes
from bench.wide.programs import PROGRAMS
from bench.wide.recipe import Row
from bench.wide.sample import every_row, sampled_rows
from bench.wide.training import STEPS, Step

FAMILIES = {"programs": PROGRAMS, **recipes.FAMILIES}


@cache
def by_name() -> dict[str, Row | Step]:
    return {row.name: row for row in _with_steps(every_row(FAMILIES))}


def chosen(everything: bool, seed: int, patterns: Sequence[str]) -> list[Row | Step]:
    """A pattern that is the whole name of a row selects it even if the sample lacks it."""
    rows = list(by_name().values()) if everything else _with_steps(sampled_rows(FAMILIES, seed))
    if not patterns:
        return rows
    names = [row.name for row in rows if any(_matches(row, pattern) for pattern in patterns)]
    names += [pattern for pattern in patterns if ":" in pattern and pattern in by_name()]
    return [by_name()[name] for name in dict.fromkeys(names)]


def _with_steps(rows: list[Row]) -> list[Row | Step]:
    programs = sum(row.family == "programs" for row in rows)
    return [*rows[:programs], *STEPS, *rows[programs:]]


def _matches(row: Row | Step, pattern: str) -> bool:
    return any(fnmatchcase(n, pattern) for n in (row.name, row.name.split(":")[0], row.family))
