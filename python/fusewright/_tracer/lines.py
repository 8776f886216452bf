"""Finding the user's source line during tracing."""

import functools
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Iterable
from types import FrameType
from typing import Any

from fusewright._fx.source import OWN_FOLDER, TORCH_FOLDER, line_in
from fusewright._native import SourceLine

_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep

ENTRY = "_run_traced"
"""The function that calls the user's. Its callers are left out of stack traces."""

# What these modules do, such as log a warning or import another, may happen just once.
_EXEMPT = (
    "fusewright._tracer",
    "importlib",
    "_frozen_importlib",
    "linecache",
    "logging",
    "warnings",
)
_PASSING_ON = (".methods", ".stand_ins", ".padded_encoder")


def current_stack() -> str:
    """The user's innermost frame, formatted like an FX node's `stack_trace`."""
    return _innermost(traceback.walk_stack(sys._getframe(1)))


def here(what: str = "") -> SourceLine:
    """Outside of the traced code, no line."""
    is_traced = any(frame.f_code.co_name == ENTRY for frame, _ in traceback.walk_stack(None))
    return line_in(current_stack() if is_traced else "", what)


def line_of(error: BaseException) -> SourceLine:
    return line_in(_innermost(reversed([*traceback.walk_tb(error.__traceback__)])), "")


def line_of_definition(function: Any) -> SourceLine:
    """Of a function, or of a module's `forward`."""
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return line_in(
        _formatted(code.co_filename, code.co_firstlineno, code.co_name) if code else "", ""
    )


def is_called_by_traced_code(frame: FrameType) -> bool:
    if frame.f_code.co_filename.startswith((OWN_FOLDER, TORCH_FOLDER)):
        return False
    return any(outer.f_code.co_name == ENTRY for outer, _ in traceback.walk_stack(frame))


def is_traced_codes_own(frame: FrameType) -> bool:
    """Whether what the frame does is part of the traced function's meaning."""
    for outer, _ in traceback.walk_stack(frame):
        if outer.f_code.co_name == ENTRY:
            break
        module = outer.f_globals.get("__name__") or ""
        if module.startswith(_EXEMPT) and not module.endswith(_PASSING_ON):
            return False
    return True


def _innermost(frames: Iterable[tuple[FrameType, int]]) -> str:
    """A frame of PyTorch's serves if there is no other, as for a bare `nn.Sequential`."""
    found = None
    for frame, line in frames:
        code = frame.f_code
        if code.co_name == ENTRY:
            break
        if not _is_library(code.co_filename):
            return _formatted(code.co_filename, line, code.co_name)
        if found is None and code.co_name == "forward":
            found = code.co_filename, line, code.co_name
    return _formatted(*found) if found else ""


@functools.cache
def _is_library(file: str) -> bool:
    is_standard = file.startswith((_STANDARD_FOLDER, "<frozen")) and "-packages" not in file
    return is_standard or file.startswith((OWN_FOLDER, TORCH_FOLDER))


@functools.lru_cache(maxsize=4096)
def _formatted(file: str, line: int, function: str) -> str:
    text = linecache.getline(file, line or 0).strip()
    return f'  File "{file}", line {line}, in {function}\n    {text}\n'
