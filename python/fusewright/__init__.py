"""A tensor-graph compiler behind `torch.compile(model, backend="fusewright")`.

Importing this package does not import PyTorch.
"""

from importlib.metadata import version as _version

from fusewright import sym
from fusewright._backend import backend
from fusewright._errors import (
    Error,
    FallbackWarning,
    InternalError,
    InvalidInputError,
    UnsupportedError,
)
from fusewright._explain import explain
from fusewright._program import Program, compile
from fusewright._rules.rule import Rule, rule, tail
from fusewright._stats import stats

__version__ = _version("fusewright")

__all__ = [
    "Error",
    "FallbackWarning",
    "InternalError",
    "InvalidInputError",
    "Program",
    "Rule",
    "UnsupportedError",
    "__version__",
    "backend",
    "compile",
    "explain",
    "rule",
    "stats",
    "sym",
    "tail",
]
