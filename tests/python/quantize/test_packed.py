"""Weights of packed codes: their values, and their products in eager and compiled."""

import pytest
import torch
from torch import nn

from fusewright._quantize.layers import convert
from fusewright._quantize.packed import PackedWeight, Packing

ROWS = 40  # the last panel is partial


def spread(values, group, columns):
    return values.float().repeat_interleave(group, -1)[:, :columns]


def symmetric(bits, group, columns):
    codes = torch.randint(2**bits, (ROWS, columns), dtype=torch.uint8)
    scales = torch.randn(ROWS, -(-columns // group)).half()
    scheme = Packing(ROWS, columns, bits, group, zero=2 ** (bits - 1))
    values = (codes.float() - scheme.zero) * spread(scales, group, columns)
    return PackedWeight.from_codes(scheme, torch.float32, codes, scales=scales), values


def k_quant():
    codes = torch.randint(32, (ROWS, 512), dtype=torch.uint8)
    scales, offsets = torch.randint(64, (2, ROWS, 16), dtype=torch.uint8)
    super_scales, super_offsets = torch.rand(2, ROWS, 2).half()
    weight = PackedWeight.from_codes(
        Packing(ROWS, 512, 5, 32),
        torch.float32,
        codes,
        scales=scales,
        offsets=offsets,
        super_scales=super_scales,
        super_offsets=super_offsets,
    )
    scale = spread(scales, 32, 512) * spread(super_scales, 256, 512)
    return weight, codes * scale - spread(offsets, 32, 512) * spread(super_offsets, 256, 512)


def reordered():
    codes = torch.randint(16, (ROWS, 256), dtype=torch.uint8)
    scales, zeros = torch.rand(ROWS, 2).half(), torch.randint(16, (ROWS, 2), dtype=torch.uint8)
    order = torch.randperm(256)
    weight = PackedWeight.from_codes(
        Packing(ROWS, 256, 4, 128),
        torch.float32,
        codes,
        scales=scales,
        zero_points=zeros,
        order=order.int(),
    )
    values = torch.empty(ROWS, 256)
    values[:, order] = (codes - spread(zeros, 128, 256)) * spread(scales, 128, 256)
    return weight, values


WEIGHTS = {
    "4 bits, a partial chunk": lambda: symmetric(4, 32, 72),
    "6 bits, groups of 16": lambda: symmetric(6, 16, 80),
    "8 bits, whole rows": lambda: symmetric(8, 100, 100),
    "super-blocks": k_quant,
    "zero points and an order": reordered,
}


def layers_of(weight, activations=True):
    rows, columns = weight.shape
    embedding, linear = nn.Embedding(rows, columns), nn.Linear(columns, rows, bias=False)
    convert(embedding, weight, None, tied=False)
    convert(linear, weight, weight.activations() if activations else None, tied=True)
    return embedding, linear


def distance(a, b):
    return ((a - b).norm() / b.norm()).item()


@pytest.mark.parametrize("name", WEIGHTS)
def test_the_values_are_exact(name):
    weight, values = WEIGHTS[name]()
    embedding, linear = layers_of(weight, activations=False)
    ids, x = torch.tensor([[0, 17, ROWS - 1]]), torch.randn(3, values.shape[1])
    assert torch.equal(weight.dequantize(), values)
    assert torch.equal(embedding(ids), values[ids])
    assert distance(linear(x), x @ values.t()) < 1e-6


@pytest.mark.parametrize("name", WEIGHTS)
def test_the_compiled_product_is_eagers(name):
    weight, values = WEIGHTS[name]()
    embedding, linear = layers_of(weight)
    ids, x = torch.tensor([0, 17, ROWS - 1]), torch.randn(2, 5, values.shape[1])

    def both(ids, x):
        return embedding(ids), linear(x)

    compiled = torch.compile(both, backend="fusewright", options={"fallback": False})
    rows, product = compiled(ids, x)
    assert torch.equal(rows, values[ids])
    assert distance(product, linear(x)) < 1e-6
    assert distance(product, x @ values.t()) < 0.01


@pytest.mark.parametrize("outside", [-1, ROWS])
def test_an_id_outside_the_table_raises(outside):
    embedding, _ = layers_of(symmetric(4, 32, 64)[0])
    with pytest.raises(IndexError):
        embedding(torch.tensor([outside]))


def test_the_gradient_passes_through_the_rounding():
    weight, values = symmetric(4, 32, 72)
    x, grad = torch.randn(3, 72, requires_grad=True), torch.randn(3, ROWS)
    layers_of(weight)[1](x).backward(grad)
    assert distance(x.grad, grad @ values) < 1e-6
