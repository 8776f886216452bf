"""Discrete Fourier transforms, as matmuls: Cooley-Tukey in Stockham's self-sorting form.

A signal of length n = r * m is split as j = m * j1 + j2, and its spectrum as k = k1 + r * k2:

    X[k] = sum over j2 of w_m^(j2 k2) * w_n^(j2 k1) * (sum over j1 of w_r^(j1 k1) * x[j])

The inner sum is a matmul with a small table, the middle factor is a twiddle, and the outer sum is a
transform of length m. Signals never meet in one sum, so a NaN stays in its own.
"""

import functools
import math
from collections.abc import Sequence
from typing import cast

import torch

from fusewright._lowerings.complex import Complex, lowers_complex
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Tensor, where
from fusewright._native import equal
from fusewright._torch.declined import Declined

# These two bound the tables that a program carries, to about 1 MB each in float32.
_LARGEST_RADIX = 256
_LONGEST = 2**17

# A stage's trip through memory costs about as much as this many more terms in each of its sums.
_STAGE_COST = 48
# The first radix is the width of the later stages' matmuls, which should be whole vectors.
_LANES = 16

# On Zen 3, MKL transforms many signals of 256 to 1,024 samples about four times as fast as these
# matmuls. They win only on so few samples that the call into PyTorch costs more.
_FEW_SAMPLES = 8192


@functools.cache
def _radices(length: int, is_first: bool = True) -> tuple[int, ...]:
    """The cheapest factorization. It is empty if a prime factor is too large."""

    def cost(radices: tuple[int, ...]) -> float:
        waste = -radices[0] % _LANES / radices[0] if is_first and len(radices) > 1 else 0
        return sum(radix + _STAGE_COST for radix in radices) * (1 + waste)

    choices: list[tuple[int, ...]] = [(length,)] if length <= _LARGEST_RADIX else []
    for radix in range(2, min(length // 2, _LARGEST_RADIX) + 1):
        if length % radix == 0 and (rest := _radices(length // radix, False)):
            choices.append((radix, *rest))
    return min(choices, key=cost, default=())


def _roots(rows: int, columns: int, length: int, sign: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Both parts of exp(sign * 2 pi i * row * column / length), with exact zeros."""
    row, column = (torch.arange(n, device="cpu") for n in (rows, columns))
    angle = (torch.outer(row, column) % length).double() * (sign * math.tau / length)
    real, imag = (torch.where(x.abs() < 1e-12, 0, x) for x in (angle.cos(), angle.sin()))
    return real, imag


def _table(inputs: int, outputs: int, radix: int, sign: int) -> torch.Tensor:
    """A transform as a real matrix: [input, its part, the output's part, output]."""
    real, imag = _roots(inputs, outputs, radix, sign)
    return torch.stack([torch.stack([real, imag], 1), torch.stack([-imag, real], 1)], 1)


def _twiddle(x: Tensor, rest: int, radix: int, sign: int) -> Tensor:
    """Multiply x[signal, j2, part, k1, done] by w^(j2 k1)."""
    real, imag = _roots(rest, radix, rest * radix, sign)
    of_real, of_imag = (
        x.emitter.constant(torch.stack(parts, 1).to(x.dtype)).unsqueeze(3)
        for parts in ((real, imag), (-imag, real))
    )
    return x.narrow(2, 0, 1) * of_real + x.narrow(2, 1, 1) * of_imag


def _transform(pairs: Tensor, length: int, count: int, parts: int, sign: int) -> Tensor:
    """From [signal, sample, 1 or 2 parts] to the first `count` bins, as [signal, parts, bin].

    Samples that are missing at the end count as 0.
    """
    radices = _radices(length)
    signals, rest, done = pairs.shape[0], length, 1
    x = pairs.unsqueeze(3)  # [signal, sample, part, the bins so far]
    for radix in radices:
        rest //= radix
        given, given_parts = cast(tuple[int, int], x.shape[1:3])
        inputs, depth = -(-given // rest), -(-given // rest) * given_parts
        outputs, made_parts = (-(-count // done), parts) if rest == 1 else (radix, 2)
        table = _table(inputs, outputs, radix, sign)[:, :given_parts, :made_parts]
        table = table.reshape(depth, made_parts * outputs).to(x.dtype)

        x = x.pad(1, 0, inputs * rest - given).reshape([signals, inputs, rest, given_parts, done])
        x = x.move_axis(1, 2).reshape([signals * rest, depth, done])
        if done == 1:
            x = x.reshape(x.shape[:2]) @ x.emitter.constant(table)
        else:
            x = x.emitter.constant(table.T).broadcast_to([signals * rest, *table.T.shape]) @ x
        x = x.reshape([signals, rest, made_parts, outputs, done])
        done *= outputs
        x = (x if rest == 1 else _twiddle(x, rest, radix, sign)).reshape(
            [signals, rest, made_parts, done]
        )
    return x.reshape([signals, parts, done]).narrow(2, 0, count)


def _along(
    x: Tensor | Complex, axis: int, length: int, count: int, parts: int, sign: int
) -> list[Tensor]:
    """The parts of the transform along one axis."""
    pairs = x.pairs() if isinstance(x, Complex) else x.unsqueeze(x.rank)
    last = pairs.rank - 2
    pairs = pairs.move_axis(axis, last)
    others = pairs.shape[:last]
    signals = pairs.reshape([product(others), *pairs.shape[last:]])
    bins = _transform(signals, length, count, parts, sign)
    planes = (bins.narrow(1, part, 1).reshape([*others, count]) for part in range(parts))
    return [plane.move_axis(last, axis) for plane in planes]


def _lengths(out: Result, shape: Sequence[Size], dims: Sequence[int]) -> list[int]:
    """The lengths along `dims`, if this is a transform that kernels can and should make."""
    expect(out, out.dtype.itemsize >= 4, f"there is no kernel for it in {out.dtype}")
    lengths = [size for dim in dims if isinstance(size := shape[dim], int)]
    expect(out, len(lengths) == len(dims), "its length is not a constant")
    for length in lengths:
        is_usual = 0 < length <= _LONGEST and bool(_radices(length))
        expect(out, is_usual, f"there is no kernel for a length of {length}")
    samples = math.prod(out.emitter.sizes.traced_value(size) or 1 for size in shape)
    if samples > _FEW_SAMPLES and out.emitter.may_fall_back:
        raise Declined("PyTorch's is faster at this size; fallback=False compiles it")
    out.emitter.require(~equal(product(shape), 0), "there is no signal to transform")
    return lengths


def _normalized(x: Tensor, lengths: Sequence[int], normalization: int) -> Tensor:
    """The modes divide by 1, by the root of the length, and by the length."""
    return x * math.prod(lengths) ** (-normalization / 2) if normalization else x


def _along_each(z: Complex, dims: Sequence[int], lengths: Sequence[int], sign: int) -> Complex:
    for dim, length in zip(dims, lengths, strict=True):
        z = Complex(*_along(z, dim, length, length, 2, sign))
    return z


@lowers_complex(aten._fft_c2c.default)
def complex_to_complex(
    out: Result, z: Complex, dims: Sequence[int], normalization: int, forward: bool
) -> Complex:
    lengths = _lengths(out, z.real.shape, dims)
    spectrum = _along_each(z, dims, lengths, -1 if forward else 1)
    return spectrum.map(lambda part: _normalized(part, lengths, normalization))


@lowers_complex(aten._fft_r2c.default)
def real_to_complex(
    out: Result, x: Tensor, dims: Sequence[int], normalization: int, onesided: bool
) -> Complex:
    *others, last = lengths = _lengths(out, x.shape, dims)
    half = Complex(*_along(x, dims[-1], last, last // 2 + 1 if onesided else last, 2, -1))
    spectrum = _along_each(half, dims[:-1], others, -1)
    return spectrum.map(lambda part: _normalized(part, lengths, normalization))


@lowers_complex(aten._fft_c2r.default)
def complex_to_real(
    out: Result, z: Complex, dims: Sequence[int], normalization: int, length: Size
) -> Tensor:
    """A bin stands for its mirror image too, unless it is its own: then it is real."""
    axis = dims[-1]
    *others, last = lengths = _lengths(out, z.real.resized(axis, length), dims)
    z = _along_each(z.map(lambda part: part.narrow(axis, 0, last // 2 + 1)), dims[:-1], others, 1)
    bins = out.emitter.iota(last // 2 + 1).along(axis, z.real.rank)
    is_own_image = bins.eq(0) | (bins * 2).eq(last)
    z = Complex(where(is_own_image, z.real, z.real * 2), where(is_own_image, 0, z.imag * 2))
    return _normalized(_along(z, axis, last, last, 1, 1)[0], lengths, normalization)
