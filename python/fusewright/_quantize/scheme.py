"""How a matrix is cut into blocks, and how each block becomes 8-bit codes and one scale.

Everywhere, real value = code x scale.
"""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

Rounding = Literal["round_up", "ocp"]

CODE_TYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8)
MX_BLOCK = 32


@dataclass(frozen=True)
class Scheme:
    """A block of `rows` x `columns` elements shares a scale. None stands for the whole axis.

    With `mx`, the scales are E8M0 bytes chosen by that rule. Otherwise they are float32. With a
    `rotation`, the codes are those of `rotate_weight`'s result, for blocks of that many columns.
    """

    dtype: torch.dtype
    rows: int | None = 1
    columns: int | None = None
    mx: Rounding | None = None
    rotation: int | None = None

    def __str__(self) -> str:
        block = f"{self.rows or 'all'} x {self.columns or 'all'}"
        text = f"{type_name(self.dtype)} with {'an E8M0' if self.mx else 'a'} scale per {block}"
        return f"{text}, rotated in blocks of {self.rotation}" if self.rotation else text

    @property
    def per_tensor(self) -> bool:
        return self.rows is None and self.columns is None

    @property
    def blocked(self) -> bool:
        """Whether the scales must be applied before a product, instead of after it."""
        return self.columns is not None or self.rows not in (None, 1)

    def scale_shape(self, rows: int, columns: int) -> tuple[int, ...]:
        if self.per_tensor:
            return (1,)
        return -(-rows // (self.rows or rows)), -(-columns // (self.columns or columns))


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def largest_code(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).max if dtype.is_floating_point else 127


def block_maxima(values: Tensor, scheme: Scheme) -> Tensor:
    """The largest magnitude in each block of a matrix. The blocks at the edges may be partial."""
    maxima = values.abs()
    if scheme.columns is None:
        maxima = maxima.amax(-1, keepdim=True)
    else:
        maxima = F.pad(maxima, (0, -maxima.shape[-1] % scheme.columns))
        maxima = maxima.unflatten(-1, (-1, scheme.columns)).amax(-1)
    if scheme.rows is None:
        return maxima.amax(0, keepdim=True)
    if scheme.rows == 1:
        return maxima
    maxima = F.pad(maxima, (0, 0, 0, -maxima.shape[0] % scheme.rows))
    return torch.unflatten(maxima, 0, (-1, scheme.rows)).amax(1)


def scale_for(maxima: Tensor, scheme: Scheme) -> Tensor:
    """The scales, in their stored dtype, for blocks with these largest float32 magnitudes."""
    if scheme.mx is None:
        return (maxima / largest_code(scheme.dtype)).clamp(min=torch.finfo(torch.float32).tiny)
    # The largest E4M3 is 1.75 x 2^8. To round up, a larger mantissa carries into the exponent.
    bits = maxima.view(torch.int32)
    if scheme.mx == "round_up":
        bits = bits + 0x1FFFFF
    exponent = ((bits >> 23) - 8).clamp(min=0)
    # Any scale suits a block of zeros, and byte 0 is a subnormal, which is slow to multiply by.
    return torch.where(maxima == 0, 127, exponent).to(torch.uint8)


def widen(scale: Tensor) -> Tensor:
    """Stored scales as float32."""
    return (scale.view(torch.float8_e8m0fnu) if scale.dtype == torch.uint8 else scale).float()


def spread(scale: Tensor, like: Tensor, rows: int | None, columns: int | None) -> Tensor:
    """Stored scales as float32, repeated over their blocks so that they broadcast with `like`."""
    scale = widen(scale)
    if rows is not None and rows > 1:
        scale = scale.repeat_interleave(rows, 0)[: like.shape[0]]
    if columns is not None and columns > 1:
        scale = scale.repeat_interleave(columns, -1)[..., : like.shape[-1]]
    return scale


def encode(scaled: Tensor, dtype: torch.dtype) -> Tensor:
    """Round and clamp to codes. A bare cast to FP8 saturates only in some PyTorch releases."""
    if dtype.is_floating_point:
        return scaled.clamp(-largest_code(dtype), largest_code(dtype)).to(dtype)
    return scaled.round().clamp(-128, 127).to(dtype)
