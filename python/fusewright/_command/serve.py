"""Serve .fw files over HTTP, with OpenAI's API."""

import os
import socket
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path

import fusewright
from fusewright._base.errors import InvalidInputError
from fusewright._command import flags
from fusewright._command.report import Report
from fusewright._server.settings import Limits
from fusewright._tasks.pipeline import missing_library

_KEY_VARIABLE = "FUSEWRIGHT_API_KEY"
_PORTS = 2**16


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="file",
        help="a .fw file, which is served under its name without the suffix, or NAME=FILE",
    )
    parser.add_argument("--host", default="127.0.0.1", help="by default the loopback address")
    parser.add_argument(
        "--port", type=flags.at_least(0), default=8000, help="by default 8000; 0 picks a free one"
    )
    parser.add_argument(
        "--api-key", metavar="KEY", help=f"which clients must send; by default ${_KEY_VARIABLE}"
    )
    flags.declare_threads(parser)
    flags.declare_weight_check(parser)
    for limit in fields(Limits):
        parser.add_argument(
            f"--{limit.name.replace('_', '-')}",
            type=flags.at_least(0 if limit.name == "prefix_cache" else 1),
            default=limit.default,
            metavar="N",
            help=f"the most {limit.metadata['meaning']}; by default {limit.default}",
        )


def execute(settings: Namespace) -> Report:
    try:
        from fusewright._server.app import serve
    except ModuleNotFoundError as error:
        raise missing_library(error, "the server") from error
    key = os.environ.get(_KEY_VARIABLE) if settings.api_key is None else settings.api_key
    if key == "":
        raise InvalidInputError("the API key is empty")
    models = {
        name: fusewright.pipeline(x, threads=settings.threads, check_weights=settings.check_weights)
        for name, x in _named(settings.inputs).items()
    }
    limits = Limits(**{limit.name: getattr(settings, limit.name) for limit in fields(Limits)})
    with _listen(settings.host, settings.port) as listener:
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        greeting = f"serving {', '.join(models)} at {url}"
        serve(models, listener, limits, key, lambda: print(greeting, file=sys.stderr, flush=True))
    return Report({"url": url, "models": list(models)}, "")


def _named(words: list[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for word in words:
        name, _, path = word.partition("=")
        if not (name and path) or os.path.exists(word):
            name, path = Path(word).name.removesuffix(".fw"), word
        if name in paths:
            raise InvalidInputError(f"two models are named {name}: give one as NAME=FILE")
        paths[name] = path
    return paths


def _listen(host: str, port: int) -> socket.socket:
    if port >= _PORTS:
        raise InvalidInputError(f"--port is {port}, expected less than {_PORTS}")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInputError(
            f"cannot listen on {host}, port {port}: {error.strerror}"
        ) from error
    # Connections inherit it. Without it, the body would wait for the headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
