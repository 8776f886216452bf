"""The user's line behind an FX node."""

import functools
import os
import re
from collections.abc import Iterable
from typing import TypeAlias

import torch
from torch.fx import Node

from fusewright._native import SourceLine
from fusewright._torch.private import OpOverload

_Frame: TypeAlias = tuple[str, int, str, str]

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n {4}(.*))?')
TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep


def source_line(node: Node) -> SourceLine:
    """A node that tracing added, such as a view of an input, takes a consumer's line."""
    return first_line([node, *node.users], op_name(node))


def first_line(nodes: Iterable[Node], what: str) -> SourceLine:
    for node in nodes:
        if frame := _users_frame(node.meta.get("stack_trace") or "") or _module_frame(node):
            return SourceLine(what, *frame)
    return SourceLine(what, "", 0, "", "")


def line_in(stack_trace: str, what: str) -> SourceLine:
    return SourceLine(what, *(_users_frame(stack_trace) or ("", 0, "", "")))


def op_name(node: Node) -> str:
    """As in "aten.sort.default". An op that another one merely wraps is named instead."""
    for target in (*node.args[:2], node.target):
        if isinstance(target, OpOverload):
            return str(target)
    return getattr(node.target, "__name__", str(node.target))


@functools.lru_cache(maxsize=1024)
def _users_frame(stack_trace: str) -> _Frame | None:
    """The innermost frame outside PyTorch, if there is one."""
    frames = [frame for frame in _FRAME.findall(stack_trace) if not frame[0].startswith(OWN_FOLDER)]
    frames = [frame for frame in frames if not frame[0].startswith(TORCH_FOLDER)] or frames
    if not frames:
        return None
    file, line, function, code = frames[-1]
    return file, int(line), function, code


def _module_frame(node: Node) -> _Frame | None:
    """Dynamo records no frame inside `torch.nn`, but it knows the module."""
    for _, kind in reversed((node.meta.get("nn_module_stack") or {}).values()):
        if code := getattr(getattr(kind, "forward", None), "__code__", None):
            return code.co_filename, code.co_firstlineno, code.co_qualname, ""
    return None
