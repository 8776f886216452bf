"""The lowerings, by family. Importing a family registers it."""

from fusewright._lowerings.aten import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    binary_entropy,
    combining,
    complex_numbers,
    convolution,
    creation,
    distances,
    fake_quantized,
    floats,
    foreach,
    fourier,
    gradients,
    grid_sampling,
    grouped_matmul,
    indexing,
    interpolation,
    joining,
    logic,
    losses,
    matmul,
    multiply_add,
    norms,
    ordering,
    padding,
    pooling,
    products,
    quantized,
    quantized_matmul,
    quantized_packed,
    rearranging,
    recurrent,
    reductions,
    sampling,
    scans,
    scattering,
    searching,
    seeded,
    segments,
    selection,
    sliding,
    special,
    views,
    windows,
)
from fusewright._lowerings.complex import COMPLEX_LOWERINGS
from fusewright._lowerings.registry import LOWERINGS

__all__ = ["COMPLEX_LOWERINGS", "LOWERINGS", "lower_ops_defined_since"]


def lower_ops_defined_since() -> None:
    """Register the ops of those modules that take too long to import, if they are imported."""
    grouped_matmul.lower_ops_of_transformers()
    multiply_add.lower_ops_of_inductor()
