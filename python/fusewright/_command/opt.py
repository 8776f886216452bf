"""Run passes on a graph's text, and print the result."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from fusewright import _native
from fusewright._base.errors import Error, InvalidInputError
from fusewright._base.mistaken_files import refuse_mistaken
from fusewright._command.report import Report


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("file", help="the graph, or - for standard input")
    parser.add_argument(
        "--passes", metavar="a,b", help="only these passes and rules; by default all"
    )


def execute(settings: Namespace) -> Report:
    if settings.file != "-":
        refuse_mistaken(Path(settings.file), "a graph's text")
    data = sys.stdin.buffer.read() if settings.file == "-" else Path(settings.file).read_bytes()
    try:
        lines = data.splitlines()  # handles every kind of line ending
        graph = _native.Graph.parse(b"\n".join(lines).decode("utf-8-sig"))
    except (UnicodeError, Error) as error:
        raise InvalidInputError(f"{settings.file}: {error}") from error
    names = None if settings.passes is None else settings.passes.replace(",", " ").split()
    _native.run_passes(graph, names)
    return Report({"graph": str(graph)}, str(graph).removesuffix("\n"))
