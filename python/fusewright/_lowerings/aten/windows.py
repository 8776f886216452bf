"""The window functions of spectral analysis."""

import math
from collections.abc import Callable
from typing import Any

import torch

from fusewright._lowerings.aten.special import modified_bessel
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Operand, Tensor, apply, sqrt, where


def _window(packet: Any) -> Callable[[Callable[..., Tensor]], None]:
    """Register a function of the position, which runs from 0 to 1 in a symmetric window."""

    def register(shape: Callable[..., Tensor]) -> None:
        @lowers(*(getattr(packet, name) for name in packet.overloads() if "out" not in name))
        def lowering(
            out: Result, length: Size, periodic: bool = True, *how: Operand, **placement: object
        ) -> Tensor:
            expect(out, out.dtype.is_floating_point, "a window is made of floats")
            steps = out.emitter.iota(length).cast(torch.float64)
            values = shape(steps / (length if periodic else length - 1), *how)
            return where(out.emitter.tensor(length, torch.int64).eq(1), 1, values)

    return register


def _cos(turns: Tensor) -> Tensor:
    return apply("cos", turns * math.tau)


@_window(aten.hann_window)
def _hann(x: Tensor) -> Tensor:
    return 0.5 - 0.5 * _cos(x)


@_window(aten.hamming_window)
def _hamming(x: Tensor, alpha: Operand = 0.54, beta: Operand = 0.46) -> Tensor:
    return alpha - _cos(x) * beta


@_window(aten.blackman_window)
def _blackman(x: Tensor) -> Tensor:
    return 0.08 * _cos(2 * x) - 0.5 * _cos(x) + 0.42


@_window(aten.bartlett_window)
def _bartlett(x: Tensor) -> Tensor:
    return 1 - abs(2 * x - 1)


@_window(aten.kaiser_window)
def _kaiser(x: Tensor, beta: Operand = 12.0) -> Tensor:
    peak = x.emitter.tensor(beta, x.dtype)
    return modified_bessel(0, False, 2 * peak * sqrt(x * (1 - x))) / modified_bessel(0, False, peak)
