"""Interpolation, grid sampling, padding and shuffles, with dynamic sizes and gradients."""

import itertools
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from support.harness import EXACT, INF, assert_matches_eager, each

REORDERED_SUM = (1e-4, 1e-4)


def images(dynamic):
    shapes = [(2, 4, 8, 10), (3, 8, 12, 6)] if dynamic else [(2, 4, 8, 10)]
    return [(torch.randn(shape, requires_grad=True),) for shape in shapes]


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_interpolation(mode, dynamic):
    def fn(x):
        return F.interpolate(x, (5, 17), mode=mode)

    assert_matches_eager(fn, *images(dynamic), grad=True, dynamic=dynamic, tol=REORDERED_SUM)


# PyTorch cannot trace the bicubic gradient with dynamic sizes.
@pytest.mark.parametrize(
    ("mode", "dynamic"), [("bilinear", False), ("bilinear", True), ("bicubic", False)]
)
def test_antialiased_interpolation(mode, dynamic):
    resize = partial(F.interpolate, mode=mode, antialias=True)
    ways = {
        "size": partial(resize, size=(3, 17)),
        "aligned": partial(resize, size=(1, 4), align_corners=True),
        "factor": partial(resize, scale_factor=(0.4, 1.7)),
    }
    calls = images(dynamic)
    assert_matches_eager(each(ways), *calls, grad=True, dynamic=dynamic, tol=REORDERED_SUM)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_grid_sampling(mode):
    ways = {
        f"{padding} {aligned}": partial(
            F.grid_sample, mode=mode, padding_mode=padding, align_corners=aligned
        )
        for padding, aligned in itertools.product(["zeros", "border", "reflection"], [False, True])
    }
    args = (*images(False)[0], torch.randn(2, 5, 7, 2, requires_grad=True))
    assert_matches_eager(each(ways), args, grad=True, tol=REORDERED_SUM)


def test_an_affine_grid_in_a_volume_of_any_size():
    def fn(x, theta):
        grid = F.affine_grid(theta.detach(), x.shape, align_corners=False)
        return F.grid_sample(x, grid, align_corners=False)

    calls = [
        tuple(torch.randn(size, requires_grad=True) for size in (shape, (shape[0], 3, 4)))
        for shape in ((2, 3, 4, 5, 6), (3, 2, 6, 7, 5))
    ]
    assert_matches_eager(fn, *calls, grad=True, dynamic=True, tol=REORDERED_SUM)


def test_zero_padding_hides_an_infinity_at_the_edge():
    x, grid = torch.full((1, 1, 2, 2), INF), torch.tensor([[[[5.0, 5.0], [0.0, 0.0], [-1e30, 0]]]])
    assert_matches_eager(lambda x, grid: F.grid_sample(x, grid, align_corners=True), (x, grid))


MOVES = {
    "reflect": lambda x: F.pad(x, (2, 3, 1, 0), "reflect"),
    "reflect and cut": lambda x: F.pad(x, (-1, 4, 2, -2), "reflect"),
    "replicate": lambda x: F.pad(x, (2, 0, 1, 9), "replicate"),
    "replicate and cut": lambda x: F.pad(x, (-1, 4, 2, -2), "replicate"),
    "circular": lambda x: F.pad(x, (2, 1, 0, 3), "circular"),
    "pixel shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "channel shuffle": lambda x: F.channel_shuffle(x, 2),
}


@pytest.mark.parametrize("dynamic", [False, True])
def test_padding_and_shuffles(dynamic):
    volume = {"3d": lambda x: F.pad(x, (1, 2, 2, 1, 3, 0), "reflect")}
    moves = {name: move for name, move in MOVES.items() if not (dynamic and name == "circular")}
    assert_matches_eager(each(moves | volume), *images(dynamic), grad=True, dynamic=dynamic)


def test_padding_by_a_size():
    def fn(x):
        return F.pad(x, (0, -x.shape[-1] % 4), "reflect"), F.pad(x, (x.shape[0], 1), "replicate")

    calls = [(torch.randn(n, 2, 5 + n),) for n in (4, 5, 3, 6)]
    assert_matches_eager(fn, *calls, dynamic=True, tol=EXACT)


@pytest.mark.parametrize("name", MOVES)
def test_moves_of_channels_last(name):
    assert_matches_eager(MOVES[name], (channels_last(torch.randn(2, 8, 6, 10)),), tol=EXACT)


def test_interpolation_of_channels_last():
    ways = {
        mode: partial(F.interpolate, size=(5, 17), mode=mode) for mode in ("nearest", "bicubic")
    }
    ways["antialiased"] = partial(F.interpolate, size=(5, 4), mode="bilinear", antialias=True)
    assert_matches_eager(each(ways), (channels_last(torch.randn(2, 20, 6, 10)),), tol=REORDERED_SUM)
