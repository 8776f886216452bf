"""The flags and argument types that subcommands share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"got {text!r}, expected a whole number of at least {least}")
        return int(text)

    return parse


def declare_program(parser: ArgumentParser) -> None:
    parser.add_argument("program", type=Path, help="a .fw file")
    declare_weight_check(parser)


def declare_weight_check(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-weight-check",
        dest="check_weights",
        action="store_false",
        help="load without reading the weights for their checksum",
    )


def declare_call(parser: ArgumentParser, other_inputs: str = "") -> None:
    declare_program(parser)
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="input",
        help=f"{other_inputs}.npy files in order or as NAME=FILE, or .npz or .safetensors files of "
        "named arrays",
    )
    declare_threads(parser)


def declare_threads(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--threads", type=at_least(1), metavar="N", help="by default, one for each core"
    )
