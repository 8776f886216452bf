"""Describe a .fw file, even one for another CPU."""

from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Iterable, Sequence
from textwrap import shorten
from typing import Any

from fusewright._command import flags
from fusewright._command.report import Report, size_text, table, type_text
from fusewright._loaded.describe import describe

_Row = Sequence[str]


def declare(parser: ArgumentParser) -> None:
    flags.declare_program(parser)


def execute(settings: Namespace) -> Report:
    file = describe(settings.program, check_weights=settings.check_weights)
    sections: dict[str, Iterable[_Row]] = {}
    for name, entry in file["entries"].items():
        of = f" of {name}" if len(file["entries"]) > 1 else ""
        sections[f"inputs{of}"] = map(_port, entry["inputs"])
        sections[f"outputs{of}"] = map(_port, entry["outputs"])
        sections[f"dimensions{of}"] = map(_dimension, entry["dimensions"])
    sections |= {
        "weights": _totals(file["weights"]),
        "state": _totals(file["state"]),
        "targets": map(_target, file["targets"]),
        "metadata": [(key, shorten(value, 72)) for key, value in file["metadata"].items()],
        "assets": [(name, size_text(size)) for name, size in file["assets"].items()],
    }
    parts = [
        f"{settings.program}: {size_text(file['bytes'])}, format {file['format_version']}, "
        f"written by {file['written_by']}"
    ]
    for title, rows in sections.items():
        if body := table(rows, indent="  "):
            parts.append(f"{title}\n{body}")
    return Report(file, "\n\n".join(parts))


def _port(port: dict[str, Any]) -> _Row:
    return port["name"], type_text(port["dtype"], port["shape"])


def _dimension(dimension: dict[str, Any]) -> _Row:
    low, high = dimension["min"], dimension["max"]
    if high is None:
        return dimension["name"], "any" if low is None else f"{low} or more"
    return dimension["name"], f"at most {high}" if low is None else f"{low} to {high}"


def _totals(tensors: Iterable[dict[str, Any]]) -> list[_Row]:
    sizes = defaultdict(list)
    for tensor in tensors:
        sizes[tensor["dtype"]].append(tensor["bytes"])
    return [
        (dtype, _counted(len(each), "tensor"), size_text(sum(each)))
        for dtype, each in sizes.items()
    ]


def _target(target: dict[str, Any]) -> _Row:
    return (
        target["name"],
        _counted(target["kernels"], "kernel"),
        size_text(target["code_bytes"]),
        "runs here" if target["runs_here"] else "",
    )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
