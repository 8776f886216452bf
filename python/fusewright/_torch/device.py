"""The device that a graph's kernels run on, which decides the tensors that they can read."""

from dataclasses import dataclass

import torch
from torch.fx import GraphModule

from fusewright._base.targets import is_cuda
from fusewright._torch import cuda


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    is_gpu: bool = False
    """True for a CUDA target, even on a machine with no GPU, where `torch_device` is the CPU."""

    def is_host_scalar(self, x: object) -> bool:
        """Whether it is a CPU tensor of rank 0, which PyTorch lets a GPU op take as a number."""
        is_on_cpu = isinstance(x, torch.Tensor) and x.device.type == "cpu" and x.dim() == 0
        return is_on_cpu and self.torch_device.type != "cpu"


CPU = Device(torch.device("cpu"))


def device_of(module: GraphModule, target: str) -> Device:
    """A graph that spans several GPUs is compiled for the first that it uses."""
    if not is_cuda(target):
        return CPU
    values = (node.meta.get("val") for node in module.graph.nodes)
    gpus = (x.device for x in values if isinstance(x, torch.Tensor) and x.device.type == "cuda")
    return Device(next(gpus, None) or cuda.current_device(), is_gpu=True)
