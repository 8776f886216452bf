"""Antialiased interpolation. PyTorch itself turns the other kinds into indexing as it traces."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from fusewright._lowerings.aten.taps import Taps
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Emitter, Tensor, apply, maximum, minimum, where
from fusewright._native import size_max


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' cubic convolution kernel, for distances up to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance <= 1, near, far)


def _sinc(x: Tensor) -> Tensor:
    return where(x.eq(0), 1, apply("sin", math.pi * x) / (math.pi * x))


@dataclass(frozen=True)
class _Filter:
    radius: int
    weight: Callable[[Tensor], Tensor]


_FILTERS = {
    "bilinear": _Filter(1, lambda distance: 1 - distance),
    "bicubic": _Filter(2, partial(cubic, a=-0.5)),
    "lanczos": _Filter(3, lambda distance: _sinc(distance) * _sinc(distance / 3)),
}


def _weighted_taps(
    kind: _Filter,
    emitter: Emitter,
    dtype: torch.dtype,
    length: Size,
    count: Size,
    aligned: bool,
    factor: float | None,
) -> tuple[Taps, Tensor]:
    reach: Size
    if factor and not aligned:
        pitch, reach = emitter.tensor(1 / factor, dtype), math.ceil(kind.radius / factor)
    else:
        span, steps = (length - 1, count - 1) if aligned else (length, count)
        steps_taken = emitter.tensor(steps, dtype)
        pitch = where(steps_taken > 0, emitter.tensor(span, dtype) / steps_taken, 0)
        reach = -(-kind.radius * span // size_max(steps, 1))

    stretch = maximum(pitch, 1)
    center = pitch * (emitter.iota(count).cast(dtype) + 0.5)
    first = maximum((center - kind.radius * stretch + 0.5).cast(torch.int64), 0)
    end = minimum((center + kind.radius * stretch + 0.5).cast(torch.int64), length)
    taps = Taps(first, end, 2 * size_max(reach, kind.radius) + 1)

    distance = abs((taps.positions.cast(dtype) - center + 0.5) * (1 / stretch))
    weights = where(taps.used & (distance < kind.radius), kind.weight(distance), 0)
    total = weights.reduce("sum", [0])
    return taps, where(total.eq(0), weights, weights / total)


def _resize(
    kind: _Filter, out: Result, x: Tensor, size: object, aligned: bool, *factors: float | None
) -> Tensor:
    expect(out, x.dtype.is_floating_point, "eager resizes integers with fixed-point weights")
    x = x.widen()
    for axis, factor in zip((2, 3), (*factors, None, None), strict=False):
        length, count = x.shape[axis], out.shape[axis]
        if length != count:
            taps, weights = _weighted_taps(kind, x.emitter, x.dtype, length, count, aligned, factor)
            x = taps.apply(x, axis, weights)
    return x


def _resize_backward(
    kind: _Filter,
    out: Result,
    gradient: Tensor,
    size: object,
    shape: Sequence[Size],
    aligned: bool,
    *factors: float | None,
) -> Tensor:
    x = gradient.widen()
    if x.shape == out.shape:
        return x
    for axis, factor in reversed(list(zip((2, 3), (*factors, None, None), strict=False))):
        length, count = out.shape[axis], x.shape[axis]
        taps, weights = _weighted_taps(kind, x.emitter, x.dtype, length, count, aligned, factor)
        x = taps.transpose(x, axis, weights, length)
    return x


for _name, _kind in _FILTERS.items():
    if hasattr(aten, _op := f"_upsample_{_name}2d_aa"):  # older releases have no Lanczos filter
        lowers(getattr(aten, _op).default)(partial(_resize, _kind))
        lowers(getattr(aten, f"{_op}_backward").default)(partial(_resize_backward, _kind))
