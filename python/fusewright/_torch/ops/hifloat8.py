"""HiFloat8 in eager PyTorch, which has no such dtype. The compiler lowers these to casts."""

import functools
import math

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError

_SIGN = _NAN = 0x80
_INFINITY = 0x6F


def _magnitude(code: int) -> float:
    """A code's magnitude, as if none were reserved for infinity. See src/graph/float8.cpp."""
    if code < 0x10:
        return code / 8 if code >= 0x08 else 2.0 ** (code - 23) if code else 0
    span = 1 << code // 0x20
    one = min(8, 16 // span)
    exponent = span + code // one % span
    return math.ldexp(1 + code % one / one, -exponent if code // one // span % 2 else exponent)


@functools.cache
def _tables() -> tuple[Tensor, Tensor, Tensor]:
    """Each code's value; the positive codes in ascending order; and the boundaries between them."""
    magnitudes = torch.tensor(
        [_magnitude(code) for code in range(_SIGN)], dtype=torch.float32, device="cpu"
    )
    ascending, codes = magnitudes.sort()
    magnitudes[_INFINITY] = math.inf
    values = torch.cat([magnitudes, -magnitudes])
    values[_NAN] = math.nan
    return values, codes.to(torch.uint8), (ascending[:-1] + ascending[1:]) / 2


def _empty_codes(x: Tensor) -> Tensor:
    if not x.is_floating_point():
        raise InvalidInputError(f"x should be of a float type, got {x.dtype}")
    return x.new_empty(x.shape, dtype=torch.uint8)


def _empty_values(codes: Tensor) -> Tensor:
    if codes.dtype != torch.uint8:
        raise InvalidInputError(f"codes should be uint8, got {codes.dtype}")
    return codes.new_empty(codes.shape, dtype=torch.float32)


@torch.library.custom_op("fusewright::to_hifloat8", mutates_args=())
def _encode(x: Tensor) -> Tensor:
    result, x = _empty_codes(x), x.float().contiguous()
    _, ascending, boundaries = (table.to(x.device) for table in _tables())
    codes = ascending[torch.bucketize(x.abs(), boundaries, right=True)]
    signed = codes.where((x > 0) | (codes == 0), codes | _SIGN)
    return result.copy_(signed.masked_fill(x.isnan(), _NAN))


@torch.library.custom_op("fusewright::from_hifloat8", mutates_args=())
def _decode(codes: Tensor) -> Tensor:
    return _empty_values(codes).copy_(_tables()[0].to(codes.device)[codes.long()])


_encode.register_fake(_empty_codes)
_decode.register_fake(_empty_values)

ENCODE = torch.ops.fusewright.to_hifloat8.default
DECODE = torch.ops.fusewright.from_hifloat8.default
