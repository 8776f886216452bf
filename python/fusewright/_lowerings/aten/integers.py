"""Integer ops that loop for as long as their largest operand needs."""

import torch

from fusewright._lowerings.regions import repeat
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, apply, maximum, where

_BITS_PER_ROUND = 4


def _square_and_multiply(
    number: Size, total: Tensor, square: Tensor, exponent: Tensor
) -> list[Tensor]:
    for _ in range(_BITS_PER_ROUND):
        total = where((exponent & 1).ne(0), total * square, total)
        square, exponent = square * square, apply("shr", exponent, 1)
    return [total, square, exponent]


def integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    """It wraps around. As in eager, a negative power is 0 unless the base is 1 or -1."""
    emitter, is_negative = base.emitter, exponent < 0
    bits = where(is_negative, exponent & 1, exponent)
    highest = maximum(bits.flatten().reduce("reduce_max", [0]), 0).cast(torch.int64)
    is_needed = apply("shr", highest, emitter.iota(64 // _BITS_PER_ROUND) * _BITS_PER_ROUND) > 0
    rounds = is_needed.cast(torch.int64).reduce("sum", [0]).item(low=0)
    ones = emitter.full(base.shape, 1, base.dtype)
    total, *_ = repeat(rounds, _square_and_multiply, [ones, base, bits])
    return where(is_negative & abs(base).ne(1), 0, total)
