"""The option `freeze`."""

import copy
import gc
import os
import subprocess
import sys
import weakref

import pytest
import torch
from torch import nn

import fusewright as fw
from fusewright._base.refreeze import FROZEN
from fusewright._engine.constants import narrowest_dtypes
from support.harness import examples_in, runnable


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


def frozen(model, dynamic=None, **options):
    options |= {"freeze": True, "fallback": False}
    return torch.compile(model, backend="fusewright", dynamic=dynamic, options=options)


def perceptron():
    return nn.Sequential(nn.Linear(24, 70), nn.GELU(), nn.Linear(70, 48)).eval()


def normed(convolution):
    norm = nn.BatchNorm2d(convolution.out_channels)
    for x in norm.weight, norm.bias, norm.running_mean, norm.running_var:
        x.uniform_(0.5, 1.5)
    return nn.Sequential(convolution, norm, nn.ReLU()).eval()


def assert_close(actual, expected):
    assert actual.stride() == expected.stride()
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())


def test_packed_weights_serve_any_number_of_rows():
    model = perceptron()
    compiled = frozen(model, dynamic=True)
    for rows in 5, 1, 2, 33, 300:
        x = torch.randn(rows, 24)
        assert_close(compiled(x), model(x))
    assert fw.explain(model, x, freeze=True).rewrites["pack_weights"] == 2
    assert "pack_weights" not in fw.explain(model, x).rewrites


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_weight_that_fits_16_bits_is_kept_so(dtype):
    model, x = perceptron(), torch.randn(9, 24)
    model[0].to(dtype).float()
    assert fw.explain(model, x, freeze=True).rewrites["narrow_weights"] == 1
    assert frozen(model)(x).equal(frozen(model, disable=["narrow_weights"])(x))


def test_narrowing_is_exact_for_every_16_bit_value_and_its_neighbours():
    def narrowest(x):
        return narrowest_dtypes([x], [0])[0]

    codes = torch.arange(-(2**15), 2**15).to(torch.int16)
    for dtype, name in [(torch.bfloat16, "bf16"), (torch.float16, "f16")]:
        values = codes.view(dtype).float().view(256, 256)
        values[values.isnan()] = torch.nan
        assert narrowest(values) == narrowest(values.t()) == narrowest(values[::3, ::5]) == name
        values[-1, 0] = 1 + 2**-11
        assert narrowest(values) == narrowest(values.t()) == "f32"
    for misfit in [2.0**-25, 3 * 2.0**-25, 2.0**-14 - 2.0**-25, 2.0**-140, 65536.0, -(2.0**100)]:
        assert narrowest(torch.tensor([[1 + 2**-10, misfit]])) == "f32"


@pytest.mark.parametrize(
    ("convolution", "shape", "rewrite"),
    [
        (lambda: nn.Conv2d(64, 72, 3, padding=1), (2, 64, 19, 22), "winograd"),
        (lambda: nn.Conv2d(96, 96, 3), (1, 96, 11, 12), "winograd"),
        (lambda: nn.Conv2d(16, 20, 3, 2, 1), (3, 16, 9, 14), "channels_last"),
        (lambda: nn.Conv2d(32, 16, (1, 5), dilation=2), (1, 32, 4, 17), "channels_last"),
        (lambda: nn.Conv2d(20, 40, 1), (2, 20, 5, 7), "channels_last"),
        (lambda: nn.Conv2d(20, 40, 1, 2), (1, 20, 6, 7), "fold_scales"),
        (lambda: nn.Conv2d(3, 16, 7, 2, 3), (1, 3, 20, 20), "fold_scales"),
        (lambda: nn.Conv2d(16, 16, 3, groups=16), (1, 16, 8, 8), "fold_scales"),
    ],
)
def test_convolutions_with_batch_norms(convolution, shape, rewrite):
    model, x = normed(convolution()), torch.randn(shape)
    assert {rewrite, "fold_scales"} <= fw.explain(model, x, freeze=True).rewrites.keys()
    assert_close(frozen(model)(x), model(x))


def test_convolutions_with_dynamic_sizes():
    model = nn.Sequential(normed(nn.Conv2d(64, 64, 3, 1, 1)), normed(nn.Conv2d(64, 16, 3, 2, 1)))
    compiled = frozen(model, dynamic=True)
    for shape in (2, 64, 9, 13), (3, 64, 16, 5):
        x = torch.randn(shape)
        assert_close(compiled(x), model(x))


def test_two_checkpoints_share_a_graph_and_not_their_weights():
    models, x = [perceptron(), perceptron()], torch.randn(6, 24)
    before = fw.stats().compiles
    for model in models * 6:
        assert_close(frozen(model)(x), model(x))
    assert fw.stats().compiles == before + 1


def test_two_checkpoints_through_the_disk_cache(tmp_path):
    script = """
import sys, torch, fusewright as fw
torch.manual_seed(int(sys.argv[1]))
model, x = torch.nn.Linear(24, 48).requires_grad_(False), torch.randn(6, 24)
compiled = fw.compile(torch.export.export(model, (x,)), freeze=True)
torch.testing.assert_close(compiled(x), model(x))
print(fw.stats().kernels_compiled)
"""
    settings = os.environ | {"FUSEWRIGHT_CACHE_DIR": str(tmp_path), "FUSEWRIGHT_CACHE_MB": "10"}
    first, second = (
        int(subprocess.check_output([sys.executable, "-c", script, seed], env=settings))
        for seed in "12"
    )
    assert first > 0
    assert second == 0


def exported(model):
    return fw.compile(torch.export.export(model, (torch.randn(6, 24),)), freeze=True)


@pytest.mark.parametrize("compile_", [frozen, exported])
def test_changes_are_seen_and_a_lora_merge_after_refreeze(compile_):
    model, x = perceptron(), torch.randn(6, 24)
    compiled = compile_(model)
    assert_close(compiled(x), model(x))
    model.load_state_dict(perceptron().state_dict())
    assert_close(compiled(x), model(x))

    before = model(x)
    model[0].weight.data[1:9] += torch.randn(8, 2) @ torch.randn(2, 24)
    assert_close(compiled(x), before)
    fw.refreeze()
    assert_close(compiled(x), model(x))


def fused_step(model, x):
    with torch.enable_grad():
        model(x).square().sum().backward()
    torch.optim.AdamW(model.parameters(), 0.1, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [fused_step, lambda model, x: model.train()(x), lambda model, x: model.bfloat16().float()],
)
def test_changes_that_pytorch_does_not_count_are_seen(change):
    model, x = normed(nn.Conv2d(16, 16, 1)), torch.randn(2, 16, 3, 3)
    compiled = frozen(model)
    compiled(x)
    change(model, x)
    model.eval()
    assert_close(compiled(x), model(x))


def test_freezing_keeps_what_cancels_and_what_divides_by_zero():
    class Standardize(nn.Module):
        def __init__(self):
            super().__init__()
            self.mean = nn.Buffer(torch.tensor([1.7e9, 1.0]))
            self.deviation = nn.Buffer(torch.tensor([300.0, 0.0]))
            self.gain = nn.Buffer(torch.tensor([1.5, 2.0]))

        def forward(self, x):
            return ((x - self.mean) / self.deviation * self.gain).clamp(-5, 5)

    model, x = Standardize(), torch.tensor([[1.7e9 + 256, 3.0], [1.7e9 - 512, 0.5]])
    torch.testing.assert_close(frozen(model)(x), model(x))


def test_scales_whose_product_overflows_stay_apart():
    class Scale(nn.Module):
        def __init__(self):
            super().__init__()
            self.scales = nn.Buffer(torch.tensor([1e30, 1e-30]))

        def forward(self, x):
            return x * self.scales * self.scales

    model, x = Scale(), torch.tensor([[1e-35, 1e35], [0, 1e30]])
    torch.testing.assert_close(frozen(model)(x), model(x), rtol=1e-6, atol=0)


def test_a_weight_that_keeps_changing_is_read_where_it_lies():
    model, x = perceptron(), torch.randn(6, 24)
    compiled = frozen(model)
    for _ in range(8):
        model[0].weight.mul_(1.1)
        assert_close(compiled(x), model(x))
    model[0].weight.data[1].neg_()
    assert_close(compiled(x), model(x))


def test_a_buffer_that_the_graph_changes_is_not_frozen():
    model = nn.Sequential(nn.Linear(24, 32), nn.BatchNorm1d(32)).train()
    twin = copy.deepcopy(model)
    compiled = frozen(model)
    for x in torch.randn(3, 6, 24):
        assert_close(compiled(x), twin(x))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_constants_go_with_their_model():
    model = perceptron()
    frozen(model)(torch.randn(6, 24))
    other = perceptron()
    known = {id(x) for program in FROZEN for x in program._instances.values()}
    frozen(other)(torch.randn(6, 24))
    (constant,) = (
        weakref.ref(x.constants[0])
        for program in FROZEN
        for x in program._instances.values()
        if id(x) not in known
    )
    del other
    gc.collect()
    assert constant() is None


def test_gradients_are_an_error():
    with torch.enable_grad(), pytest.raises(Exception, match=r"freeze=True is for inference"):
        frozen(perceptron())(torch.randn(6, 24))


def test_the_manual():
    names = {}
    for example in examples_in("docs/inference.md", "Freezing weights"):
        exec(example, names)
    assert_close(names["result"], names["model"](names["x"]))


@pytest.mark.parametrize("target", ["host", "avx512", "neon"])
@pytest.mark.parametrize("side", [5, 23])
@torch.no_grad()
def test_a_network_of_odd_widths_with_explicit_padding(side, target):
    model = nn.Sequential(
        nn.ZeroPad2d((0, 1, 0, 1)),
        nn.Conv2d(3, 21, 3, stride=2),
        nn.ReLU6(),
        nn.ZeroPad2d((2, 1, 0, 3)),
        nn.Conv2d(21, 21, 3, groups=21),
        nn.Conv2d(21, 150, 1),
        nn.Conv2d(150, 150, 5, stride=2, padding=4, dilation=2, groups=150),
        nn.Conv2d(150, 17, (2, 3), padding=(1, 2), dilation=(1, 2)),
        nn.Conv2d(17, 40, 3, padding=1),
    ).eval()
    x, options = torch.randn(2, 3, side, side), {"freeze": True, "target": runnable(target)}
    report = fw.explain(model, x, **options)
    assert report.rewrites["fold_padding"] == 2
    assert_close(torch.compile(model, backend="fusewright", options=options)(x), model(x))
