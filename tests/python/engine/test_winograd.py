"""Winograd's method lets no pixel spoil the results whose windows do not hold it."""

import math

import pytest
import torch
from torch import nn
from torch.export import export
from torch.testing import assert_close

import fusewright as fw
from support.harness import INF, NAN


def masked(convolution):
    """As in PixelCNN: no result sees its own pixel, or a later one."""
    convolution.weight.data[..., 2, :] = convolution.weight.data[..., 1, 1:] = 0
    return convolution


@pytest.mark.parametrize(
    ("build", "side"),
    [
        (lambda: nn.Conv2d(32, 32, 3, padding=1), 28),
        (lambda: nn.Conv2d(64, 41, 3, padding=1), 27),
        (lambda: nn.Conv2d(96, 96, 3), 12),
        (lambda: masked(nn.Conv2d(32, 32, 3, padding=1)), 28),
    ],
    ids=["plain", "ragged", "small tiles", "masked"],
)
@torch.no_grad()
def test_a_bad_pixel_stays_within_its_window(build, side, tmp_path):
    model = build().eval()
    x = torch.rand(1, model.in_channels, side, side)
    assert "winograd" in fw.explain(model, x, freeze=True).rewrites
    fw.compile(export(model, (x,))).save(tmp_path / "model.fw", targets=["host"])
    program = fw.load(tmp_path / "model.fw")

    for value in NAN, INF, 10, 100, 1e3, 65535, -1e30:
        for place in range(4, 8):
            for channels in slice(None), 3:
                spoilt = x.clone()
                spoilt[0, channels, place, place] = value
                actual, expected = program(spoilt), model(spoilt)
                is_outside = expected == model(x)
                assert_close(actual[is_outside], expected[is_outside], rtol=1e-5, atol=5e-5)
                scale = abs(value) if math.isfinite(value) else 10
                assert_close(actual, expected, rtol=1e-4, atol=1e-5 * scale, equal_nan=True)


@torch.no_grad()
def test_a_dark_hole_among_bright_pixels_keeps_its_digits():
    model, x = nn.Conv2d(32, 32, 3, padding=1, bias=False), torch.rand(1, 32, 28, 28) * 1e6
    x[..., 8:11, 8:11] /= 1e9
    actual = torch.compile(model, backend="fusewright", options={"freeze": True})(x)
    assert_close(actual[..., 9, 9], model(x)[..., 9, 9], rtol=1e-5, atol=1e-8)
