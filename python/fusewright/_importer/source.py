"""The user's line behind an FX node."""

import functools
import os
import re

import torch
from torch.fx import Node

from fusewright._native import SourceLine

_FRAME = re.compile(r'File "(.*)", line (\d+), in (.*)(?:\n {4}(.*))?')
_TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep


def source_line(node: Node) -> SourceLine:
    return SourceLine(op_name(node), *_users_frame(node.meta.get("stack_trace") or ""))


def op_name(node: Node) -> str:
    """As in "aten.sort.default". An op that another one merely wraps is named instead."""
    for target in (*node.args[:2], node.target):
        if isinstance(target, torch._ops.OpOverload):
            return str(target)
    return getattr(node.target, "__name__", str(node.target))


@functools.lru_cache(maxsize=1024)
def _users_frame(stack_trace: str) -> tuple[str, int, str, str]:
    """The innermost frame outside PyTorch, if there is one."""
    frames = _FRAME.findall(stack_trace)
    frames = [frame for frame in frames if not frame[0].startswith(_TORCH_FOLDER)] or frames
    file, line, function, code = frames[-1] if frames else ("", "0", "", "")
    return file, int(line), function, code
