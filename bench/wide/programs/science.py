"""Stencils, particles and other numerics."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randn

from bench.wide.programs.registry import program


@program(lambda: [randn(1000, 1200)], free_axes=(0, 1))
def heat_2d(u: Tensor) -> Tensor:
    inner = u[1:-1, 1:-1]
    return inner + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner)


@program(lambda: [randn(96, 100, 104), randn(96, 100, 104)], free_axes=(0, 1, 2))
def wave_3d(u: Tensor, previous: Tensor) -> Tensor:
    laplacian = sum(u.roll(shift, axis) for axis in range(3) for shift in (1, -1)) - 6 * u
    return 2 * u - previous + 0.1 * laplacian


@program(lambda: [(rand(768, 1024) < 0.3).to(torch.uint8)], free_axes=(0, 1))
def game_of_life(cells: Tensor) -> Tensor:
    height, width = cells.shape
    padded = F.pad(cells, (1, 1, 1, 1))
    around = sum(padded[i : i + height, j : j + width] for i in range(3) for j in range(3)) - cells
    return ((around == 3) | ((around == 2) & (cells == 1))).to(torch.uint8)


@program(lambda: [randn(1024, 3), rand(1024)])
def n_body(positions: Tensor, masses: Tensor) -> Tensor:
    offsets = positions[None] - positions[:, None]
    inverse_cubes = (offsets.square().sum(-1) + 0.01) ** -1.5
    return (offsets * (masses * inverse_cubes)[..., None]).sum(1)


@program(lambda: [rand(800, 3) * 10])
def lennard_jones(positions: Tensor) -> Tensor:
    offsets = positions[:, None] - positions[None]
    offsets = offsets - 10 * torch.round(offsets / 10)
    squares = (offsets**2).sum(-1).clamp(min=0.8)
    return torch.triu(4 * (squares**-6 - squares**-3), 1).sum(1)


@program(lambda: [rand(500_000) * 50 + 75, rand(500_000) * 50 + 75, rand(500_000) + 0.1])
def black_scholes(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
    rate, volatility = 0.02, 0.3
    spread = volatility * years.sqrt()
    d1 = (torch.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    n1, n2 = (0.5 * (1 + torch.erf(d / math.sqrt(2))) for d in (d1, d1 - spread))
    return spot * n1 - strike * torch.exp(-rate * years) * n2


@program(lambda: [rand(4096) + 100], random=True)
def monte_carlo_paths(spot: Tensor) -> Tensor:
    steps = 0.0002 + 0.02 * randn(spot.shape[0], 128)
    paths = spot[:, None] * steps.cumsum(1).exp()
    return (paths.mean(1) - 100).clamp(min=0).mean()


@program(lambda: [rand(512, 640) * 3 - 2, rand(512, 640) * 2 - 1], outliers=1e-3)
def mandelbrot(real: Tensor, imaginary: Tensor) -> Tensor:
    x, y, count = real, imaginary, torch.zeros_like(real)
    for _ in range(8):
        count = count + (x * x + y * y < 4)
        x, y = (x * x - y * y + real).clamp(-4, 4), (2 * x * y + imaginary).clamp(-4, 4)
    return count


@program(lambda: [rand(700, 2) * 2 - 1, rand(900, 2) * 2 - 1])
def haversine(a: Tensor, b: Tensor) -> Tensor:
    half = (a[:, None] - b[None]) / 2
    cosines = a[:, None, 0].cos() * b[None, :, 0].cos()
    h = half[..., 0].sin() ** 2 + cosines * half[..., 1].sin() ** 2
    return 2 * 6371 * torch.atan2(h.sqrt(), (1 - h).sqrt())


@program(lambda: [randn(100_000, 4), randn(100_000, 3)])
def quaternion_rotation(q: Tensor, points: Tensor) -> Tensor:
    q = F.normalize(q, dim=-1)
    t = 2 * torch.linalg.cross(q[:, 1:], points)
    return points + q[:, :1] * t + torch.linalg.cross(q[:, 1:], t)


@program(lambda: [rand(4096, 64) * 3, rand(4096, 64, 3), rand(4096, 64) / 16])
def volume_rendering(density: Tensor, colors: Tensor, steps: Tensor) -> Tensor:
    alpha = 1 - torch.exp(-density * steps)
    clear = torch.cat([torch.ones_like(alpha[:, :1]), 1 - alpha[:, :-1] + 1e-10], 1)
    return ((alpha * clear.cumprod(1))[..., None] * colors).sum(1)
