"""ggml's types of tensor. Each reader takes blocks [rows, blocks, bytes] and names their parts.

`d` and `dmin` are float16. A table's levels are uneven, so they become wider codes.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from fusewright._quantize.formats.codes import Codes, bit_fields

FLOAT_TYPES = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}

_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_E2M1 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _split(blocks: Tensor, *sizes: int) -> tuple[Tensor, ...]:
    return torch.split(blocks, list(sizes), -1)


def _half(data: Tensor) -> Tensor:
    return data.contiguous().view(torch.float16)


def _codes(values: Tensor, bits: int, group: int, zero: int = 0, **buffers: Tensor) -> Codes:
    by_rows = {name: buffer.flatten(1) for name, buffer in buffers.items()}
    return Codes(values.flatten(1), bits, group, by_rows, zero)


def _five_bits(high: Tensor, low: Tensor) -> Tensor:
    return bit_fields(low, 4, 16) | bit_fields(high, 1) << 4


def _levels(nibbles: Tensor, table: tuple[int, ...], zero: int) -> Tensor:
    codes = torch.tensor([level + zero for level in table], dtype=torch.uint8)
    return codes[bit_fields(nibbles, 4, 16).int()]


def _q8_0(blocks: Tensor) -> Codes:
    d, signed = _split(blocks, 2, 32)
    return _codes(signed ^ 128, 8, 32, zero=128, scales=_half(d))


def _q4_0(blocks: Tensor) -> Codes:
    d, low = _split(blocks, 2, 16)
    return _codes(bit_fields(low, 4, 16), 4, 32, zero=8, scales=_half(d))


def _q4_1(blocks: Tensor) -> Codes:
    d, least, low = _split(blocks, 2, 2, 16)
    return _codes(bit_fields(low, 4, 16), 4, 32, scales=_half(d), offsets=-_half(least))


def _q5_0(blocks: Tensor) -> Codes:
    d, high, low = _split(blocks, 2, 4, 16)
    return _codes(_five_bits(high, low), 5, 32, zero=16, scales=_half(d))


def _q5_1(blocks: Tensor) -> Codes:
    d, least, high, low = _split(blocks, 2, 2, 4, 16)
    return _codes(_five_bits(high, low), 5, 32, scales=_half(d), offsets=-_half(least))


def _iq4_nl(blocks: Tensor) -> Codes:
    d, nibbles = _split(blocks, 2, 16)
    return _codes(_levels(nibbles, _IQ4_LEVELS, 128), 8, 32, zero=128, scales=_half(d))


def _iq4_xs(blocks: Tensor) -> Codes:
    d, high, low, nibbles = _split(blocks, 2, 2, 4, 128)
    scales = (bit_fields(low, 4) | bit_fields(high, 2) << 4).view(torch.int8) - 32
    values = _levels(nibbles, _IQ4_LEVELS, 128)
    return _codes(values, 8, 32, zero=128, scales=scales, super_scales=_half(d))


def _mxfp4(blocks: Tensor) -> Codes:
    exponents, nibbles = _split(blocks, 1, 16)
    halved = (exponents.double() - 128).exp2().bfloat16()  # E8M0 lacks the smallest of these
    return _codes(_levels(nibbles, _DOUBLED_E2M1, 16), 5, 32, zero=16, scales=halved)


def _q2_k(blocks: Tensor) -> Codes:
    factors, low, d, dmin = _split(blocks, 16, 64, 2, 2)
    supers = {"super_scales": _half(d), "super_offsets": _half(dmin)}
    values = bit_fields(low, 2, 32)
    return _codes(values, 4, 16, 0, scales=factors & 15, offsets=factors >> 4, **supers)


def _q3_k(blocks: Tensor) -> Codes:
    high, low, low_scales, high_scales, d = _split(blocks, 32, 64, 8, 4, 2)
    scales = (bit_fields(low_scales, 4, 8) | bit_fields(high_scales, 2, 4) << 4).view(torch.int8)
    values = bit_fields(low, 2, 32) | bit_fields(high, 1, 32) << 2
    return _codes(values, 4, 16, zero=4, scales=scales - 32, super_scales=_half(d))


def _k_factors(head: Tensor) -> dict[str, Tensor]:
    """Eight scales and offsets of 6 bits. The last four's high bits lie above the first four."""
    d, dmin, scales, offsets, rest = _split(head, 2, 2, 4, 4, 4)
    return {
        "scales": torch.cat([scales & 63, rest & 15 | scales >> 6 << 4], -1),
        "offsets": torch.cat([offsets & 63, rest >> 4 | offsets >> 6 << 4], -1),
        "super_scales": _half(d),
        "super_offsets": _half(dmin),
    }


def _q4_k(blocks: Tensor) -> Codes:
    head, low = _split(blocks, 16, 128)
    return _codes(bit_fields(low, 4, 32), 4, 32, 0, **_k_factors(head))


def _q5_k(blocks: Tensor) -> Codes:
    head, high, low = _split(blocks, 16, 32, 128)
    values = bit_fields(low, 4, 32) | bit_fields(high, 1, 32) << 4
    return _codes(values, 5, 32, 0, **_k_factors(head))


def _q6_k(blocks: Tensor) -> Codes:
    low, high, scales, d = _split(blocks, 128, 64, 16, 2)
    values = bit_fields(low, 4, 64) | bit_fields(high, 2, 32) << 4
    return _codes(values, 6, 16, zero=32, scales=scales.view(torch.int8), super_scales=_half(d))


READERS: dict[str, Callable[[Tensor], Codes]] = {
    "Q8_0": _q8_0,
    "Q4_0": _q4_0,
    "Q4_1": _q4_1,
    "Q5_0": _q5_0,
    "Q5_1": _q5_1,
    "Q2_K": _q2_k,
    "Q3_K": _q3_k,
    "Q4_K": _q4_k,
    "Q5_K": _q5_k,
    "Q6_K": _q6_k,
    "IQ4_NL": _iq4_nl,
    "IQ4_XS": _iq4_xs,
    "MXFP4": _mxfp4,
}
