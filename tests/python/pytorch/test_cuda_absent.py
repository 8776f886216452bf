"""The CUDA targets on a machine without a GPU, and the import of graphs of CUDA tensors."""

import re
import subprocess
import sys
from unittest.mock import patch

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves

import fusewright as fw
from fusewright._fx.importer import Role, import_guarded
from fusewright._torch import cuda
from support.gpu import IS_REAL

pytestmark = pytest.mark.skipif(IS_REAL, reason="this machine has a GPU")
aten = torch.ops.aten


def run(target):
    return torch.compile(torch.relu, backend="fusewright", options={"target": target})(
        torch.ones(3)
    )


def test_a_missing_gpu_is_named():
    with pytest.raises(Exception, match="needs an NVIDIA GPU, its driver and a CUDA build"):
        run("cuda")
    with pytest.raises(fw.UnsupportedError, match="needs an NVIDIA GPU"):
        fw.compile(torch.export.export(torch.nn.ReLU(), (torch.ones(3),)), target="cuda")


@pytest.mark.parametrize(
    ("own", "target"), [(75, "cuda"), (90, "cuda:sm_80"), (80, "cuda:sm_86"), (100, "cuda:sm_90a")]
)
def test_the_wrong_gpu_is_named(own, target):
    with (
        patch.object(cuda, "capability", lambda _: own),
        pytest.raises(Exception, match=f"this GPU is sm_{own}"),
    ):
        run(target)


def test_without_nvrtc_a_function_is_explained_but_not_run():
    with patch.multiple(cuda, capability=lambda _: 90, nvrtc=lambda: None):
        (kernel,) = fw.explain(torch.relu, torch.ones(3), target="cuda").kernels
        with pytest.raises(Exception, match="needs NVRTC"):
            run("cuda")
    assert kernel.code.startswith("// cuda:sm_90: not compiled, for want of NVRTC")
    assert "__global__" in kernel.code


def test_a_missing_driver_is_named():
    """In a process of its own, where the emulator does not answer for the driver."""
    script = """
import torch, fusewright as fw
from fusewright._torch import cuda
cuda.capability = lambda _: 80
fw.compile(torch.export.export(torch.nn.ReLU(), (torch.ones(3),)), target="cuda")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "NVIDIA's driver cannot be loaded: libcuda.so.1" in result.stderr


@pytest.mark.parametrize("target", ["cuda:", "cuda:0", "cuda:sm_75", "cuda:sm_080", "cuda:sm_80a"])
def test_an_unknown_target_lists_the_known_ones(target):
    with pytest.raises(fw.InvalidInputError, match="'cuda', 'cuda:sm_80', 'cuda:sm_90'"):
        fw.explain(torch.relu, torch.ones(3), target=target)


def test_what_is_only_for_cpus_says_so():
    for how in ({"profile": True}, {"verify": True}):
        with pytest.raises(fw.UnsupportedError, match="is only for CPUs"):
            fw.explain(torch.relu, torch.ones(3), target="cuda", **how)
    with pytest.raises(fw.UnsupportedError, match="is only for CPUs"):
        fw.verify(torch.relu, torch.ones(3), target="cuda")


def imported(fn, *devices_and_shapes, target="cuda", role=Role.INFERENCE):
    with FakeTensorMode():
        args = [torch.empty(n, device=device, dtype=torch.half) for device, n in devices_and_shapes]
        module = make_fx(lambda *xs: tree_leaves(fn(*xs)))(*args)
    return import_guarded(module, role=role, eager_random=False, target=target)


def reasons(graph):
    return [fallback.reason for fallback in graph.fallbacks]


def test_cuda_tensors_need_the_target():
    assert not imported(torch.relu, ("cuda", 3)).callees
    (reason,) = reasons(imported(torch.relu, ("cuda", 3), target="host"))
    assert 'only with target="cuda"' in reason


def test_tensors_elsewhere_are_left_to_pytorch():
    graph = imported(lambda x, y, z: (-x, -y, -z), ("cuda:1", 3), ("cpu", 3), ("cuda:0", 3))
    assert graph.device.torch_device == torch.device("cuda:1")
    assert reasons(graph) == [
        f"it has a tensor on {device}, but the kernels run on cuda:1"
        for device in ("cpu", "cuda:0")
    ]


def test_a_scalar_on_the_cpu_is_brought_over_without_a_warning():
    graph = imported(lambda x, s: x * (s + 1), ("cuda", 3), ("cpu", ()))
    assert (reasons(graph), len(graph.callees)) == ([], 2)
    assert "= mul " in str(graph.graph)


def test_a_scalar_with_several_readers_is_brought_over_once():
    assert len(imported(lambda x, s: x * s + s, ("cuda", 3), ("cpu", ())).callees) == 1


ATTENTIONS = {
    "flash": aten._scaled_dot_product_flash_attention,
    "efficient": lambda *x: aten._scaled_dot_product_efficient_attention(
        *x[:3], None, False, *x[3:]
    ),
    "cudnn": lambda *x: aten._scaled_dot_product_cudnn_attention(*x[:3], None, False, *x[3:]),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_each_of_pytorchs_attentions_for_cuda_is_one_primitive(name):
    def attention(dropout=0.0, keys=8, result=0):
        def fn(q, k):
            return ATTENTIONS[name](q, k, k, dropout, True)[result]

        return imported(fn, ("cuda", (1, 2, 8, 16)), ("cuda", (1, 2, keys, 16)))

    assert not attention().callees
    assert "causal" in str(attention().graph)
    assert "dropout" in reasons(attention(dropout=0.1))[0]
    assert "does not keep" in reasons(attention(result=1))[0]
    assert bool(attention(keys=24).callees) == (name == "flash")


def test_in_training_the_seeds_of_attention_stay_wherever_they_are():
    graph = imported(
        lambda q: ATTENTIONS["efficient"](q, q, q), ("cuda", (1, 2, 8, 16)), role=Role.FORWARD
    )
    assert re.findall(r"number=(\d) : opaque", str(graph.graph)) == ["2", "3"]


def test_log_sigmoid_keeps_the_empty_buffer_of_cuda():
    assert not imported(aten.log_sigmoid_forward, ("cuda", (4, 8))).callees
