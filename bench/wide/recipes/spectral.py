"""Fourier transforms, and the complex arithmetic that follows them."""

from functools import partial

import torch
from torch import Tensor

from bench.wide.recipe import FULL_FLOATS, Gradient, Recipe
from bench.wide.recipes.inputs import vector
from bench.wide.variant import Variant

spectral = partial(Recipe, dtypes=FULL_FLOATS)


def _frames(v: Variant) -> list[Tensor]:
    return [v.normal(v.length(8, 256, 4096), 400 if v.odd else 512)]


def _pictures(v: Variant) -> list[Tensor]:
    return [v.normal(v.pick(2, 4, 16), v.length(16, 128, 256), v.length(32, 256, 512))]


def _sound(v: Variant) -> list[Tensor]:
    samples = v.normal(v.pick(1, 2, 8), v.length(2048, 48000, 160000))
    return [samples, torch.hann_window(512, dtype=v.dtype)]


def _pairs(v: Variant) -> list[Tensor]:
    return [v.normal(*v.matrix(cost=2), 2) for _ in range(2)]


def _filtered(x: Tensor) -> Tensor:
    return torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(x[:1]).conj(), x.shape[-1])


def _windowed(x: Tensor) -> Tensor:
    length = x.shape[0]
    return x * (torch.hann_window(length) + torch.kaiser_window(length))


def _complex_product(a: Tensor, b: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(a) * torch.view_as_complex(b))


SPECTRAL = [
    spectral("rfft", lambda x: torch.view_as_real(torch.fft.rfft(x)), _frames),
    spectral("rfft_irfft", _filtered, _frames),
    spectral("fft", lambda x: torch.fft.fft(torch.complex(x, x.flip(0))).real, _frames),
    spectral("rfft2", lambda x: torch.fft.rfft2(x).abs(), _pictures),
    spectral("stft", lambda x, w: x.stft(512, 128, window=w, return_complex=True).abs(), _sound),
    spectral("windows", _windowed, vector, gradient=Gradient.NONE),
    spectral("complex_product", _complex_product, _pairs),
]
