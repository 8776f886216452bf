"""The lowerings, by family. Importing a family registers it."""

from fusewright._importer.lowerings import (  # noqa: F401
    activations,
    arithmetic,
    creation,
    fake_quantized,
    indexing,
    joining,
    logic,
    matmul,
    norms,
    ordering,
    quantized,
    quantized_matmul,
    reductions,
    scattering,
    selection,
    views,
)
from fusewright._importer.registry import LOWERINGS

__all__ = ["LOWERINGS"]
