"""Finding the user's source line during tracing."""

import traceback
from collections.abc import Iterable
from types import FrameType

from fusewright._fx.source import line_in
from fusewright._native import SourceLine

ENTRY = "_run_traced"
"""The function that calls the user's. Its callers are left out of stack traces."""


def current_stack() -> str:
    """The user's stack, formatted like an FX node's `stack_trace`."""
    return _formatted(traceback.walk_stack(None))


def here(what: str = "") -> SourceLine:
    return line_in(current_stack(), what)


def line_of(error: BaseException) -> SourceLine:
    frames = list(traceback.walk_tb(error.__traceback__))
    return line_in(_formatted(reversed(frames)), "")


def _formatted(innermost_first: Iterable[tuple[FrameType, int]]) -> str:
    frames = []
    for frame, line in innermost_first:
        if frame.f_code.co_name == ENTRY:
            break
        frames.append((frame.f_code.co_filename, line, frame.f_code.co_name, None))
    return "".join(traceback.format_list(frames[::-1]))
