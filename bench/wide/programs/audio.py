"""Audio front ends."""

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randn

from bench.wide.programs.registry import program, weight


@program(lambda: [randn(160_000), torch.hann_window(400), rand(80, 201)])
def log_mel_spectrogram(samples: Tensor, window: Tensor, filters: Tensor) -> Tensor:
    power = torch.stft(samples, 400, 160, window=window, return_complex=True).abs() ** 2
    levels = (filters @ power).clamp(min=1e-10).log10()
    return (torch.maximum(levels, levels.max() - 8) + 4) / 4


@program(lambda: [randn(80_000), torch.hamming_window(400), rand(257, 40), randn(40, 13)])
def mfcc(samples: Tensor, window: Tensor, filters: Tensor, cosines: Tensor) -> Tensor:
    frames = (samples[1:] - 0.97 * samples[:-1]).unfold(0, 400, 160) * window
    cepstra = (torch.fft.rfft(frames, 512).abs().square() @ filters).log() @ cosines
    return (cepstra - cepstra.mean(0)) / cepstra.std(0)


@program(lambda: [randn(2, 1, 144_000), weight(2, 1, 41)], free_axes=(2,))
def polyphase_resampling(samples: Tensor, phases: Tensor) -> Tensor:
    return F.conv1d(samples, phases, stride=3, padding=20).transpose(1, 2).flatten(1)


@program(lambda: [rand(4, 160_000) * 2 - 1], outliers=1e-3)
def mu_law_encoding(samples: Tensor) -> Tensor:
    compressed = samples.sign() * torch.log1p(255 * samples.abs()) / 5.545177
    return ((compressed + 1) / 2 * 255 + 0.5).long()
