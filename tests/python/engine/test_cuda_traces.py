"""Whole models as PyTorch traces them on CUDA tensors, which are fake and so need no GPU."""

import pytest
import torch
from functorch.compile import aot_function

from fusewright._fx.importer import Role, import_guarded
from fusewright._torch.private import claiming_to_compile
from support.gpu import fake_cuda_tensors
from support.tiny_models import ARCHITECTURES, build

CONVOLVING = ["clip", "convnext", "dinov2", "resnet", "swin", "vit", "wav2vec2", "whisper"]
IN_PYTORCH = {
    **{name: {"aten.convolution.default"} for name in CONVOLVING},
    **{name: {"aten.cumsum.default"} for name in ("mpnet", "xlm-roberta")},
}


def on_cuda(tensors):
    return {
        name: torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda")
        for name, x in tensors
    }


@pytest.mark.parametrize("name", ARCHITECTURES)
@torch.no_grad()
def test_only_what_the_docs_list_falls_back(name):
    (model, inputs), graphs = build(name), []

    def forward(state, inputs):
        return torch.func.functional_call(model, state, (), inputs)[0]

    with fake_cuda_tensors(), claiming_to_compile():
        state = on_cuda([*model.named_parameters(), *model.named_buffers()])
        traced = aot_function(forward, lambda graph, _: graphs.append(graph) or graph)
        assert traced(state, on_cuda(inputs.items())).is_cuda
        imported = import_guarded(*graphs, role=Role.INFERENCE, eager_random=False, target="cuda")
    # With no GPU, `torch.tensor` makes its constant on the CPU, and copies that.
    copies = {"aten.lift_fresh_copy.default", "aten._to_copy.default"}
    ops = {
        x.source.op
        for x in imported.fallbacks
        if x.source.op not in copies or "on cpu" not in x.reason
    }
    assert ops == IN_PYTORCH.get(name, set())
