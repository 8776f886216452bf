"""The type of each op's result, by family. Importing a family registers it."""

from fusewright._tracer.types import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    layers,
    reductions,
    views,
)
from fusewright._tracer.types.registry import Call, rule_for

__all__ = ["Call", "rule_for"]
