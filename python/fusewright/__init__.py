"""A tensor-graph compiler behind `torch.compile(model, backend="fusewright")`.

Importing this package does not import PyTorch.
"""

from importlib import import_module as _import_module
from importlib.metadata import version as _version
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from fusewright import sym
from fusewright._api.compiling import backend, compile, explain
from fusewright._api.quantizing import load_quantized, quantize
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
from fusewright._loaded.program import LoadedProgram, Port, load
from fusewright._program.program import Program
from fusewright._rules.rule import Rule, rule, tail
from fusewright._verify.result import Verification

if _TYPE_CHECKING:
    from fusewright import ops, testing
    from fusewright._frontends.direct.function import TypedFunction

__version__ = _version("fusewright")

__all__ = [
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
    "Port",
    "Program",
    "Rule",
    "Sampling",
    "Tensor",
    "TypedFunction",
    "UnsupportedError",
    "Verification",
    "__version__",
    "backend",
    "compile",
    "explain",
    "load",
    "load_quantized",
    "ops",
    "quantize",
    "refreeze",
    "rule",
    "stats",
    "sym",
    "tail",
    "testing",
    "verify",
]


def __getattr__(name: str) -> _Any:
    """These three import PyTorch, so they wait until they are used."""
    if name not in ("TypedFunction", "ops", "testing"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _require_torch(f"fusewright.{name}")
    if name == "TypedFunction":
        return _import_module("fusewright._frontends.direct.function").TypedFunction
    return _import_module(f"fusewright.{name}")
