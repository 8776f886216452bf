"""The `fusewright` command. Only `export` imports PyTorch."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import fusewright
from fusewright._base.causes import cause_of
from fusewright._command import bench, config, export, inspect, opt, run, serve
from fusewright._command.report import Report

# Each subcommand is a module with a docstring, `declare(parser)` and `execute(settings) -> Report`.
_SUBCOMMANDS = {
    "export": export,
    "run": run,
    "serve": serve,
    "bench": bench,
    "inspect": inspect,
    "config": config,
    "opt": opt,
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    try:
        settings = _parse(arguments)
        report = settings.execute(settings)
        if output := json.dumps(report.data, indent=2) if settings.json else report.text:
            print(output, flush=True)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would report the broken pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except Exception as error:  # third-party loaders raise all kinds of exceptions
        return _fail(cause_of(error))
    return _fail(report.failure) if report.failure else 0


def _fail(reason: str) -> int:
    print(f"fusewright: {reason}", file=sys.stderr)
    return 1


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    # Without a default, a subcommand does not undo a --json that came before it.
    common = _Parser(add_help=False, argument_default=argparse.SUPPRESS)
    common.add_argument("--json", action="store_true", help="print the result as JSON")
    # A later flag could make an abbreviation ambiguous, so none is accepted.
    parser = _Parser(
        prog="fusewright",
        description="Make and use .fw files: models that run without Python or PyTorch.",
        parents=[common],
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(metavar="command")
    for name, module in _SUBCOMMANDS.items():
        summary = module.__doc__
        command = commands.add_parser(
            name, help=summary, description=summary, parents=[common], allow_abbrev=False
        )
        module.declare(command)
        command.set_defaults(execute=module.execute)

    settings, rest = parser.parse_known_args(arguments, argparse.Namespace(json=False))
    # argparse ends a list of positional arguments at the first flag.
    if "inputs" in settings and not any(word.startswith("-") for word in rest):
        settings.inputs = [*settings.inputs, *rest]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if settings.version:
        settings.execute = _version
    elif "execute" not in settings:
        parser.error(f"expected a command: {', '.join(_SUBCOMMANDS)}")
    return settings


def _version(_: argparse.Namespace) -> Report:
    return Report({"version": fusewright.__version__}, f"fusewright {fusewright.__version__}")
