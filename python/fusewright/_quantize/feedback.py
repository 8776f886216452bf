"""Rounding a matrix to packed codes with error feedback, as in GPTQ, in a rotated basis.

The columns are rounded in turn. Each one's error is made up for in the later columns whose inputs
are correlated with its own, which keeps the layer's outputs close rather than its weights.
"""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fusewright._quantize.packed import PackedWeight, Packing
from fusewright._torch.ops.rotation import rotate_input, rotate_weight

GROUP = 64
# It has float32's range. The codes are chosen for the rounded scale, so its few bits cost nothing.
_SCALE_TYPE = torch.bfloat16
_CLIPPINGS = (1, 0.94, 0.88, 0.82, 0.76)  # the parts of a group's range that its scale may cover
_ROWS_AT_ONCE = 8192
_LEAST_DAMPING = 0.01  # GPTQ's
_DAMPING_FOR_FEW_ROWS = 0.1


@dataclass(frozen=True)
class Moments:
    """The sum of the outer products of a layer's input rows, and the number of those."""

    products: Tensor
    count: int

    @classmethod
    def of(cls, inputs: Tensor) -> Self:
        rows = inputs.detach().reshape(-1, inputs.shape[-1]).float()
        return cls(rows.t() @ rows, len(rows))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.products + other.products, self.count + other.count)


def packed(
    like: Tensor, bits: int, codes: Tensor, scales: Tensor, column_scale: Tensor | None = None
) -> PackedWeight:
    """The results of `round_matrix`, for a matrix or a stack of this shape and dtype."""
    codes, scales = (x.reshape(*like.shape[:-1], -1) for x in (codes, scales))
    # The levels lie evenly on both sides of 0, since rotated weights are close to Gaussian.
    scheme = Packing(like.shape[-2], like.shape[-1], bits, GROUP, (2**bits - 1) / 2, rotated=True)
    return PackedWeight.from_codes(
        scheme, like.dtype, codes, scales=scales, column_scale=column_scale
    )


def round_matrix(
    matrix: Tensor, bits: int, moments: Moments | None, column_scale: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The codes [N, padded K] and scales [N, groups]. Without `moments` there is no feedback."""
    padding = -matrix.shape[1] % GROUP
    feedback = None if moments is None else _feedback(moments, padding, column_scale)
    parts = []
    for rows in matrix.detach().split(_ROWS_AT_ONCE):
        values = rows.float() if column_scale is None else rows.float() / column_scale
        columns = rotate_weight(F.pad(values, (0, padding)), GROUP).t().contiguous()
        parts.append(_round_columns(columns, bits, feedback))
    codes, scales = (torch.cat([part.t() for part in each]) for each in zip(*parts, strict=True))
    return codes, scales


def _feedback(moments: Moments, padding: int, column_scale: Tensor | None) -> Tensor | None:
    """The unit upper triangular U for which the damped moments are U D U', with D diagonal.

    U[i, j] is how much of column i's error is added to column j before that is rounded.
    """
    products = moments.products
    if column_scale is not None:
        products = products * column_scale * column_scale[:, None]
    if not products.any():
        return None
    products = F.pad(products, (0, padding, 0, padding))
    products = rotate_input(rotate_input(products, GROUP).t(), GROUP)
    products /= products.diagonal().mean()
    # The fewer rows there were, the less their correlations say about other inputs.
    products.diagonal().add_(_LEAST_DAMPING + _DAMPING_FOR_FEW_ROWS * len(products) / moments.count)
    upper: Tensor = torch.linalg.cholesky(products.flip(0, 1)).flip(0, 1)
    return upper / upper.diagonal()


def _round_columns(columns: Tensor, bits: int, feedback: Tensor | None) -> tuple[Tensor, Tensor]:
    """For a transposed matrix, its transposed codes and scales."""
    largest = 2**bits - 1
    codes, errors = torch.empty_like(columns, dtype=torch.uint8), torch.empty_like(columns)
    scales = []
    for start in range(0, len(columns), GROUP):
        own = slice(start, start + GROUP)
        values = columns[own]
        if feedback is not None:
            carried = feedback[:start, own].t() @ errors[:start]
            within = feedback[own, own].t().contiguous()
            values = values + torch.linalg.solve_triangular(within, carried, upper=False)
        scale = _best_scale(values, largest)
        levels = _levels(values, scale, largest)
        if feedback is None:
            rounded = levels.round().clamp(0, largest)
        else:
            rounded = _round_in_turn(levels, within, largest)
        codes[own], errors[own] = rounded, columns[own] - (rounded - largest / 2) * scale
        scales.append(scale)
    return codes, torch.stack(scales).to(_SCALE_TYPE)


def _round_in_turn(levels: Tensor, within: Tensor, largest: int) -> Tensor:
    rounded, errors = torch.empty_like(levels), torch.zeros_like(levels)
    by_rows = errors.t()
    for level, shares, code, error in zip(levels, within, rounded, errors, strict=True):
        torch.addmv(level, by_rows, shares, out=code).round_().clamp_(0, largest)
        torch.sub(level, code, out=error)
    return rounded


def _levels(values: Tensor, scale: Tensor, largest: int) -> Tensor:
    """The codes before they are rounded."""
    return values / scale.clamp(min=torch.finfo(torch.float32).tiny) + largest / 2


def _best_scale(values: Tensor, largest: int) -> Tensor:
    """For each column of `values`, the scale with the least squared error."""
    whole = values.abs().amax(0) / (largest / 2)
    candidates = torch.stack([whole * part for part in _CLIPPINGS]).to(_SCALE_TYPE).float()
    losses = []
    for scale in candidates:
        levels = _levels(values, scale, largest)
        losses.append((levels.round().clamp_(0, largest) - levels).square_().sum(0).sqrt() * scale)
    return candidates.gather(0, torch.stack(losses).argmin(0, keepdim=True))[0]
