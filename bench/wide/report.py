"""Prints the results. A lead is the time of the faster of eager and Inductor, divided by ours."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from bench import table
from bench.table import Table
from bench.wide.interfaces import RIVALS
from bench.wide.result import Result
from bench.wide.training import Step

SLOW_SECONDS = 50e-6  # below this, a call's overhead counts for more than its kernels
WORST_ON_PAGE = 10
NAME_WIDTH = 52


class Report:
    def __init__(self, interfaces: Sequence[str]) -> None:
        self._interfaces = interfaces

    def print_header(self, title: str) -> None:
        _print_line(self._header(title))

    def print_row(self, result: Result) -> None:
        notes = [f"FAILED, {engine}: {why}" for engine, why in result.failures.items()]
        if result.fallbacks:
            notes.append(f"falls back: {', '.join(result.fallbacks)}")
        if "inductor" in result.skipped:
            notes.append("Inductor fails")
        if result.disturbed:
            notes.append("disturbed")
        if result.borrowed:
            notes.append("not side by side")
        _print_line(self._cells(result), "; ".join(notes))

    def print_summary(self, results: Sequence[Result]) -> list[Table]:
        """Returns the tables for the performance page."""
        steps = [result for result in results if result.family == Step.family]
        rows = sorted((r for r in results if r.family != Step.family), key=self._least_lead)
        for title, group in [("worst first", rows), ("training step", steps)]:
            if group:
                print()
                self.print_header(title)
                for result in group:
                    self.print_row(result)
        print()
        self._print_means([result for result in results if result.family != Step.family])
        return [
            table.TABLES[-1],
            [self._header("training step"), *map(self._cells, steps)],
            [self._header("the worst rows"), *map(self._cells, rows[:WORST_ON_PAGE])],
        ]

    def _print_means(self, rows: Sequence[Result]) -> None:
        table.print_header("geometric mean of the leads", "rows", *self._interfaces)
        groups = {r.family: [s for s in rows if s.family == r.family] for r in rows}
        for name, group in (groups | {"all": rows}).items():
            table.print_row(name, str(len(group)), *(_mean(group, i) for i in self._interfaces))
        slow = [r for r in rows if min(r.rivals().values(), default=0) > SLOW_SECONDS]
        behind = (sum(lead < 1 for lead in _leads(slow, i)) for i in self._interfaces)
        table.print_row("rows timed", "", *(str(len(_leads(rows, i))) for i in self._interfaces))
        table.print_row("rows over 50 µs: below 1.0", str(len(slow)), *map(str, behind))
        blanks = [""] * len(self._interfaces)
        table.print_row("rows with a fallback", str(sum(bool(r.fallbacks) for r in rows)), *blanks)

    def _header(self, title: str) -> tuple[str, ...]:
        return title, "eager", "Inductor", "ours", *self._interfaces

    def _cells(self, result: Result) -> tuple[str, ...]:
        """The time that is called ours is the first interface's."""
        times = (_time(result.seconds(engine)) for engine in [*RIVALS, self._interfaces[0]])
        leads = (f"{lead:.2f}" if (lead := result.lead(i)) else "-" for i in self._interfaces)
        return result.name, *times, *leads

    def _least_lead(self, result: Result) -> float:
        if result.failures:
            return 0.0
        return min(filter(None, map(result.lead, self._interfaces)), default=math.inf)


def _leads(rows: Sequence[Result], interface: str) -> list[float]:
    return [lead for row in rows if (lead := row.lead(interface))]


def _mean(rows: Sequence[Result], interface: str) -> str:
    leads = _leads(rows, interface)
    return f"{geometric_mean(leads):.2f}" if leads else "-"


def _time(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.2f} ms"


def _print_line(cells: Sequence[str], note: str = "") -> None:
    line = f"{cells[0]:<{NAME_WIDTH}}" + "".join(f" {cell:>10}" for cell in cells[1:])
    print(f"{line}  {note}".rstrip(), flush=True)
