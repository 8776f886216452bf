"""PyTorch's own transformer modules, which call fused ops in inference."""

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import fusewright as fw
from support.harness import assert_matches_eager, each


def layer(**how):
    module = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, **how).eval()
    for parameter in module.parameters():
        parameter.data += torch.randn_like(parameter) / 8
    return module


def padding(*lengths):
    return torch.arange(5) >= torch.tensor(lengths)[:, None]


def test_a_layer_and_its_attention():
    post, pre = layer(), layer(norm_first=True, activation="gelu")
    attend, future = post.self_attn, torch.ones(5, 5).triu(1).bool()
    ops = {
        "padded": lambda x, mask: post(x, src_key_padding_mask=mask),
        "both masks": lambda x, mask: pre(x, future, mask),
        "weights": lambda x, mask: attend(x, x, x, mask),
        "each head's weights": lambda x, mask: attend(x, x, x, average_attn_weights=False),
    }
    assert_matches_eager(each(ops), (torch.randn(3, 5, 16), padding(5, 2, 0)))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@torch.no_grad()
def test_an_encoder_gives_eagers_tokens_and_the_traced_graphs_padding():
    encoder, x, mask = (
        nn.TransformerEncoder(layer(), 2).eval(),
        torch.randn(3, 5, 16),
        padding(5, 2, 1),
    )
    compiled = torch.compile(
        encoder, backend="fusewright", fullgraph=True, options={"fallback": False}
    )
    ours, eagers = (fn(x, src_key_padding_mask=mask) for fn in (compiled, encoder))
    assert_close(ours[~mask], eagers[~mask])

    # PyTorch turns the nested-tensor path off while it traces, so no graph has eager's zeros.
    traced = export(encoder, (x,), {"src_key_padding_mask": mask}).module()
    assert_close(ours, traced(x, src_key_padding_mask=mask))
    assert ours[mask].all()
    assert not eagers[mask].any()


@torch.no_grad()
def test_under_autocast_a_layer_has_the_traced_dtype():
    module, x = layer(), torch.randn(3, 5, 16)
    with torch.autocast("cpu"):
        for backend in ("aot_eager", "fusewright"):
            assert torch.compile(module, backend=backend)(x).dtype == x.dtype


@torch.no_grad()
def test_a_strict_export_has_an_attention_kernel():
    module, x = layer(), torch.randn(1, 7, 16)
    shapes = ({0: Dim("batch"), 1: Dim("tokens")},)
    exported = export(module, (torch.randn(3, 5, 16),), dynamic_shapes=shapes, strict=True)
    program = fw.compile(exported, fallback=False)
    assert_close(program(x), module(x))
    assert "attention" in str(program)
