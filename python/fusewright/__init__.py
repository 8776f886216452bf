"""A tensor-graph compiler behind `torch.compile(model, backend="fusewright")`.

Importing this package does not import PyTorch.
"""

from importlib.metadata import version as _version

from fusewright._backend import backend
from fusewright._errors import (
    Error,
    FallbackWarning,
    InternalError,
    InvalidInputError,
    UnsupportedError,
)
from fusewright._explain import explain
from fusewright._stats import stats

__version__ = _version("fusewright")

__all__ = [
    "Error",
    "FallbackWarning",
    "InternalError",
    "InvalidInputError",
    "UnsupportedError",
    "__version__",
    "backend",
    "explain",
    "stats",
]
