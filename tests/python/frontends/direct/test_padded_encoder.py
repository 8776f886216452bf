"""`nn.TransformerEncoder` gives what eager's nested tensors give at padded positions."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import fusewright as fw

pytestmark = [
    pytest.mark.usefixtures("without_gradients"),
    pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors"),
]

AT_THE_END = torch.tensor([[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1]]).bool()
IN_THE_MIDDLE = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 1], [0, 0, 1, 1]]).bool()


def encoder(**how):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, **how).eval()
    if model.norm:
        model.norm.bias.normal_()
    return model


@pytest.mark.parametrize(
    "how", [{}, {"norm": nn.LayerNorm(8)}, {"mask_check": False}, {"enable_nested_tensor": False}]
)
def test_one_trace_serves_any_padding(how):
    model, before = encoder(**how), fw.stats().compiles
    fast = fw.accelerate(copy.deepcopy(model), fallback=False)
    for padding in (AT_THE_END, IN_THE_MIDDLE, AT_THE_END[1:, :3].clone()):
        x = torch.randn(*padding.shape, 8)
        assert_close(fast(x, None, padding), model(x, None, padding))
    assert fw.stats().compiles == before + 1


def test_a_typed_function_and_a_mask_of_floats():
    model, length = encoder(), fw.Dim("length", min=1)

    def fn(x: fw.Tensor([3, length, 8], torch.float32), y: fw.Tensor([3, length], torch.float32)):
        return model(x, src_key_padding_mask=y)

    inputs = torch.randn(3, 4, 8), AT_THE_END * -1e9
    assert_close(fw.compile(fn, fallback=False)(*inputs), fn(*inputs))


def test_it_follows_what_turns_the_nested_tensors_off(monkeypatch):
    model, inputs = encoder(), (torch.randn(3, 4, 8), None, AT_THE_END)
    fast = fw.compile(model, fallback=False)
    assert not fast(*inputs)[AT_THE_END].any()
    model.train()
    assert_close(fast(*inputs), model(*inputs))
    model.eval()
    monkeypatch.setattr(torch.backends.mha, "_is_fastpath_enabled", False)
    assert_close(fast(*inputs), model(*inputs))
    assert fast(*inputs)[AT_THE_END].all()
