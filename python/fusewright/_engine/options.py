"""The options, with users' rules loaded, and whether their target runs on this machine."""

from collections.abc import Mapping
from typing import Any

import torch

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._base.options import Options, checked_options
from fusewright._base.targets import is_cuda
from fusewright._rules.loading import load_rules
from fusewright._torch import cuda


def parse_options(given: Mapping[str, Any]) -> Options:
    if follows_torch(given):
        given = {**given, "precision": matmul_precision()}
    return checked_options(given, load_rules)


def follows_torch(given: Mapping[str, Any]) -> bool:
    return given.get("precision") is None


def matmul_precision() -> str:
    """What `set_float32_matmul_precision` set for the CPU. CUDA's `allow_tf32` does not count."""
    backends: Any = torch.backends
    return {"tf32": "high", "bf16": "medium"}.get(backends.mkldnn.matmul.fp32_precision, "highest")


def check_runs_here(target: str) -> None:
    if is_cuda(target):
        cuda.check_runs_here(target)
    elif not _native.runs_on_host(target):
        runnable = filter(_native.runs_on_host, ["host", *_native.target_names()])
        raise InvalidInputError(
            f"this CPU cannot run code for the target {target!r}, expected one of "
            f"{', '.join(map(repr, runnable))}. Any target can be explained or saved."
        )
