"""Telling GPU targets from CPU targets, by name."""

import re

from fusewright._base.errors import UnsupportedError

OLDEST_GPU = 80  # sm_80 is the first with asynchronous copies


def is_cuda(target: object) -> bool:
    """Whether the target is "cuda", or names a supported GPU architecture."""
    found = isinstance(target, str) and re.fullmatch(r"cuda(?::sm_(?:([1-9]\d{1,2})|90a))?", target)
    return bool(found and int(found[1] or OLDEST_GPU) >= OLDEST_GPU)


def require_cpu(target: str, feature: str) -> None:
    if is_cuda(target):
        raise UnsupportedError(f"{feature} is only for CPUs, but this is compiled for {target!r}")
