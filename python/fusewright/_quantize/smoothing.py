"""Column scales that move part of an input's outliers into the weight, as in SmoothQuant."""

import torch
from torch import Tensor


def column_scale(matrix: Tensor, input_sizes: Tensor) -> Tensor:
    """What to divide the matrix's columns by, and to multiply its inputs by, to balance them."""
    sizes = torch.linalg.vector_norm(matrix.detach().float(), dim=0)
    # A feature that happened to be quiet says little about other inputs.
    ratios = (sizes / input_sizes.clamp(min=input_sizes.median())).sqrt()
    ratios /= ratios.median()
    return torch.where(ratios.isfinite() & (ratios > 0), ratios, 1)
