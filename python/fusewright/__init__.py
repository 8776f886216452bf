"""A tensor-graph compiler for PyTorch: `fw.compile(model)`, or `fw.accelerate(pipeline)`.

Importing this package does not import PyTorch.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from fusewright import sym
from fusewright._api.compiling import accelerate, backend, compile, explain, restore
from fusewright._api.quantizing import kv_cache, load_quantized, quantize
from fusewright._api.saving import save
from fusewright._api.verifying import verify
from fusewright._base.errors import (
    Error,
    FallbackWarning,
    InternalError,
    InvalidInputError,
    MismatchError,
    OutOfMemoryError,
    UnsupportedError,
)
from fusewright._base.refreeze import refreeze
from fusewright._base.stats import stats
from fusewright._base.torch_release import require_torch as _require_torch
from fusewright._frontends.direct.signature import Dim, DTypeVar, Tensor
from fusewright._loaded.decoder import Decoder, Sampling
from fusewright._loaded.entry import Port
from fusewright._loaded.program import LoadedProgram, load
from fusewright._program.program import Program
from fusewright._rules.rule import Rule, rule, tail
from fusewright._tasks.base import Pipeline
from fusewright._tasks.pipeline import pipeline
from fusewright._verify.result import Verification

if _TYPE_CHECKING:
    from fusewright import ops, testing
    from fusewright._frontends.direct.captured import CapturedFunction
    from fusewright._frontends.direct.function import TypedFunction

__version__ = _version("fusewright")

__all__ = [
    "CapturedFunction",
    "DTypeVar",
    "Decoder",
    "Dim",
    "Error",
    "FallbackWarning",
    "InternalError",
    "InvalidInputError",
    "LoadedProgram",
    "MismatchError",
    "OutOfMemoryError",
    "Pipeline",
    "Port",
    "Program",
    "Rule",
    "Sampling",
    "Tensor",
    "TypedFunction",
    "UnsupportedError",
    "Verification",
    "__version__",
    "accelerate",
    "backend",
    "compile",
    "explain",
    "kv_cache",
    "load",
    "load_quantized",
    "ops",
    "pipeline",
    "quantize",
    "refreeze",
    "restore",
    "rule",
    "save",
    "stats",
    "sym",
    "tail",
    "testing",
    "verify",
]


_CLASSES = {"CapturedFunction": "captured", "TypedFunction": "function"}


def __getattr__(name: str) -> _Any:
    """These import PyTorch, so they wait until they are used."""
    if name not in (*_CLASSES, "ops", "testing"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require_torch(f"fusewright.{name}")
    if name in _CLASSES:
        return getattr(_import_module(f"fusewright._frontends.direct.{_CLASSES[name]}"), name)
    return _import_module(f"fusewright.{name}")
