"""The `fusewright` command."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from fusewright import _native
from fusewright._errors import Error


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="fusewright")
    commands = parser.add_subparsers(required=True, metavar="command")
    opt = commands.add_parser("opt", help="run passes on a graph's text, and print the result")
    opt.add_argument("--passes", metavar="a,b", help="only these passes and rules; by default all")
    opt.add_argument("file", help="the graph, or - for standard input")
    settings = parser.parse_args(arguments)

    try:
        data = sys.stdin.buffer.read() if settings.file == "-" else Path(settings.file).read_bytes()
        lines = data.splitlines()  # whichever way they end
        graph = _native.Graph.parse(b"\n".join(lines).decode("utf-8-sig"))
    except (OSError, UnicodeError, Error) as error:
        sys.exit(f"fusewright: {settings.file}: {error}")
    try:
        names = None if settings.passes is None else settings.passes.replace(",", " ").split()
        _native.run_passes(graph, names)
    except Error as error:
        sys.exit(f"fusewright: {error}")
    sys.stdout.write(str(graph))
