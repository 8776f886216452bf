import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusewright as fw
from support.harness import FLOATS, Case, assert_matches_eager, check, sample

TOLERANCE = (1e-4, 1e-4)

# Channels in and out, taps, and the other arguments.
LAYERS = [
    (5, 7, 3, {"padding": 1}),
    (3, 20, 5, {"stride": 2, "padding": 2}),
    (4, 9, 3, {"stride": 3, "dilation": 2, "padding": 4}),
    (6, 12, 2, {"groups": 3, "stride": 2}),
    (6, 6, 3, {"groups": 6, "padding": 1}),
    (4, 8, 3, {"groups": 4, "stride": 2, "dilation": 2, "bias": False}),
    (20, 10, 1, {}),
    (5, 6, 1, {"stride": 2}),
    (3, 1, 4, {"stride": 2, "padding": 1}),
]
SIZES = {1: (37,), 2: (11, 19), 3: (7, 6, 9)}


class SideBySide(nn.ModuleList):
    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self, inputs, strict=True)]


@pytest.mark.parametrize("kind", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("rank", SIZES)
def test_layers_and_their_gradients(kind, rank):
    def build():
        layer = getattr(nn, f"{kind}{rank}d")
        layers = SideBySide(layer(*sizes, **how) for *sizes, how in LAYERS)
        inputs = [torch.randn(2, c, *SIZES[rank], requires_grad=True) for c, *_ in LAYERS]
        return layers, [tuple(inputs)]

    check(Case(build, grad=True, tol=TOLERANCE))


@pytest.mark.parametrize("dtype", [*FLOATS[1:], torch.int64])
def test_dtypes(dtype):
    def convolve(x, w, b):
        return F.conv2d(x, w, b, padding=1), F.conv2d(x, w[:4, :1], groups=4)

    # Small integers keep every sum exact.
    x, w, b = (sample(torch.int64, *s) // 4 for s in ((2, 4, 6, 7), (5, 4, 3, 3), (5,)))
    assert_matches_eager(convolve, (x.to(dtype), w.to(dtype), b.to(dtype)), tol=(0, 1e-12))


def test_output_padding_and_unequal_axes():
    def convolve(x, w):
        up = F.conv_transpose2d(x, w, stride=(2, 3), padding=(1, 0), output_padding=(1, 2))
        return up, F.conv2d(up, w, stride=(1, 2), padding=(0, 3)), F.conv2d(up, w, padding="same")

    assert_matches_eager(
        convolve, (torch.randn(1, 4, 5, 6), torch.randn(4, 3, 3, 5)), tol=TOLERANCE
    )


@pytest.mark.parametrize("groups", [1, 2])
def test_filters_as_large_as_the_image(groups):
    def build():
        x = torch.randn(9, 4, 2, 5, 6, requires_grad=True)
        return nn.Conv3d(4, 10, (2, 5, 6), stride=2, groups=groups), [(x,)]

    check(Case(build, grad=True, tol=TOLERANCE))


def test_a_gradient_whose_channels_have_another_formula():
    def upscale(x, w):
        return F.pixel_shuffle(F.conv2d(x, w, padding=1), 2)

    args = torch.randn(2, 5, 7, 9, requires_grad=True), torch.randn(12, 5, 3, 3, requires_grad=True)
    assert_matches_eager(upscale, args, grad=True, dynamic=True, tol=TOLERANCE)


def test_a_transposed_convolution_spreads_an_infinity_only_where_its_taps_reach():
    x = torch.ones(1, 1, 9)
    x[0, 0, 4] = torch.inf
    assert_matches_eager(lambda x, w: F.conv_transpose1d(x, w, stride=2), (x, torch.ones(1, 4, 3)))


def block():
    return nn.Sequential(
        nn.Conv2d(3, 40, 3, padding=1),
        nn.BatchNorm2d(40),
        nn.ReLU(),
        nn.Conv2d(40, 16, 3, stride=2, padding=1),
        nn.Conv2d(16, 16, 3, groups=16, padding=1),
        nn.Conv2d(16, 8, 1),
        nn.ConvTranspose2d(8, 4, 3, stride=2),
    ).eval()


@pytest.mark.parametrize("layouts", list(itertools.product([False, True], repeat=2)))
def test_channels_last_keeps_eagers_strides(layouts):
    of_model, of_input = (torch.channels_last if x else torch.contiguous_format for x in layouts)

    def build():
        x = torch.randn(2, 3, 9, 21).to(memory_format=of_input)
        return block().to(memory_format=of_model), [(x,)]

    check(Case(build, tol=TOLERANCE))


def test_one_compile_serves_all_sizes():
    calls = [(torch.randn(n, 3, h, w),) for n, h, w in [(2, 9, 21), (5, 40, 7), (4, 6, 70)]]
    before = fw.stats().compiles
    check(Case(lambda: (block(), calls), dynamic=True, tol=TOLERANCE))
    assert fw.stats().compiles == before + 1


def test_filters_and_steps_may_be_dynamic():
    def convolve(x, w, step):
        y = F.conv2d(x, w, stride=step, padding=step)
        return y, F.conv_transpose2d(y, w, stride=step)

    calls = [
        (torch.randn(2, c, 12, 13), torch.randn(o, c, h, w), step)
        for c, o, h, w, step in [(3, 7, 4, 5, 2), (5, 9, 2, 3, 3)]
    ]
    assert_matches_eager(convolve, *calls, dynamic=True, tol=TOLERANCE)


def test_the_epilogue_is_fused_and_no_windows_are_stored():
    convolution, norm = nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32).eval()
    x = torch.randn(1, 32, 64, 64)
    report = fw.explain(lambda x: (norm(convolution(x)) + x).relu(), x, disable=["channels_last"])
    assert [kernel.kind for kernel in report.kernels] == ["convolution"]
    assert report.peak_memory == x.nbytes


def test_unfrozen_winograd_is_accurate_and_keeps_outliers_in_their_windows():
    x, w = torch.randn(4, 32, 61, 64), torch.randn(48, 32, 3, 3)
    x[0, 0, 9, 9], x[1, 3, 20, 20] = 1e6, torch.nan

    def fn(x, w):
        return F.conv2d(x, w, padding=1)

    report = fw.explain(fn, x, w)
    assert "winograd" in report.ops_after
    assert report.peak_memory < 5 * x.nbytes  # the transformed tiles alone would take 4
    actual, exact = torch.compile(fn, backend="fusewright")(x, w), fn(x.double(), w.double())
    assert torch.equal(actual.isnan(), exact.isnan())
    errors = (actual - exact).abs() / exact.abs().amax(1, keepdim=True)
    assert errors.nan_to_num().max() < 2e-6


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_training_with_many_channels(layout, dynamic):
    def fn(x, dense, strided, depthwise):
        y = F.batch_norm(F.conv2d(x, dense, padding=1), None, None, training=True)
        return y, F.conv2d(x, strided, None, 2, 1), F.conv2d(x, depthwise, None, 2, 2, groups=32)

    shapes = (3, 32, 21, 20), (32, 32, 3, 3), (16, 32, 3, 3), (32, 1, 5, 5)
    tensors = [(torch.randn(s) / 8).to(memory_format=layout).requires_grad_() for s in shapes]
    assert_matches_eager(fn, tuple(tensors), grad=True, dynamic=dynamic, tol=(1e-4, 1e-4))


@pytest.mark.parametrize("groups", [1, 12])
def test_one_compilation_serves_filters_of_any_size(groups):
    compiled = torch.compile(
        lambda x, w: F.conv2d(x, w, groups=groups), backend="fusewright", dynamic=True
    )
    before = fw.stats().compiles
    for images, side, taps in (2, 9, 5), (4, 14, 5), (2, 11, 7):
        x = torch.randn(images, 12, side, side, requires_grad=True)
        w = torch.randn(12, 12 // groups, taps, taps, requires_grad=True)
        actual, expected = (
            (y, *torch.autograd.grad(y.sin().sum(), (x, w)))
            for y in (compiled(x, w), F.conv2d(x, w, groups=groups))
        )
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    assert fw.stats().compiles - before == 2  # the forward graph and the backward one


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_infinite_tap_meets_the_zeros_on_every_side(layout):
    x, w = torch.ones(1, 16, 6, 6).contiguous(memory_format=layout), torch.ones(16, 1, 3, 3)
    w[0, 0, 0, 1] = w[1, 0, 2, 1] = w[2, 0, 1, 0] = w[3, 0, 1, 2] = torch.inf
    assert_matches_eager(lambda x, w: F.conv2d(F.pad(x, (1, 1, 1, 1)), w, groups=16), (x, w))
