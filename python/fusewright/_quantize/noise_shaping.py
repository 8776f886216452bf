"""Rounding a weight so that its errors cancel along the directions that its inputs mostly take.

In a language model one direction often holds half of an input's energy. Rounding a few codes in a
hundred the other way takes the errors out of it, at a small part of what GPTQ costs.
"""

import torch
from torch import Tensor

# On three texts, four directions lower SmolLM2-135M's divergence by 10 to 30%. More gain less.
_DIRECTIONS = 4
_POWER_STEPS = 4
_GAINS = 0.8, 0.6  # below 1, since each correction brings rounding errors of its own
_ELEMENTS_AT_ONCE = 1 << 17


def shape_noise(levels: Tensor, inputs: Tensor) -> None:
    """Move `levels` [N, K] in place, ahead of rounding them, for rows like `inputs` [M, K]."""
    basis = _principal_directions(inputs)
    for rows in levels.split(max(_ELEMENTS_AT_ONCE // levels.shape[1], 1)):
        exact = rows.clone()
        for gain in _GAINS:
            rows.addmm_(rows.round().sub_(exact) @ basis, basis.t(), alpha=-gain)


def _principal_directions(inputs: Tensor) -> Tensor:
    """Orthonormal columns, by subspace iteration from the last rows."""
    basis = inputs[-_DIRECTIONS:].t()
    for _ in range(_POWER_STEPS):
        basis = torch.linalg.qr(inputs.t() @ (inputs @ basis)).Q
    return basis
