"""Whole small programs, each of which stands for a kind of fault in tensor compilers."""

from collections.abc import Callable
from typing import Any

from support.harness import Builder, Case

CASES: dict[str, Case] = {}


def case(*, kind: str, **how: Any) -> Callable[[Builder], Builder]:
    """Register the decorated function under its own name. `how` sets the fields of `Case`."""

    def register(build: Builder) -> Builder:
        name = f"{kind}-{build.__name__}"
        assert name not in CASES
        CASES[name] = Case(build, **how)
        return build

    return register
