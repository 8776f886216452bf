"""The lowerings, by family. Importing a family registers it."""

from fusewright._importer.lowerings import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    convolution,
    creation,
    fake_quantized,
    foreach,
    gradients,
    indexing,
    joining,
    logic,
    losses,
    matmul,
    multiply_add,
    norms,
    ordering,
    quantized,
    quantized_matmul,
    reductions,
    sampling,
    scans,
    scattering,
    selection,
    views,
)
from fusewright._importer.registry import LOWERINGS

__all__ = ["LOWERINGS"]
