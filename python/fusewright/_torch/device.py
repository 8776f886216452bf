"""Where a graph's kernels run, and so which tensors they can read."""

from dataclasses import dataclass

import torch
from torch.fx import GraphModule

from fusewright._base.targets import is_cuda
from fusewright._torch import cuda


@dataclass(frozen=True)
class Place:
    device: torch.device
    is_gpu: bool = False
    """It is so even where the CPU's tensors stand for a GPU's."""

    def is_host_scalar(self, x: object) -> bool:
        """PyTorch lets such a tensor meet a GPU's, as if it were a number."""
        is_on_cpu = isinstance(x, torch.Tensor) and x.device.type == "cpu" and x.dim() == 0
        return is_on_cpu and self.device.type != "cpu"


CPU = Place(torch.device("cpu"))


def place_of(module: GraphModule, target: str) -> Place:
    """A graph that spans several GPUs is compiled for the first that it uses."""
    if not is_cuda(target):
        return CPU
    values = (node.meta.get("val") for node in module.graph.nodes)
    gpus = (x.device for x in values if isinstance(x, torch.Tensor) and x.device.type == "cuda")
    return Place(next(gpus, None) or cuda.current_device(), is_gpu=True)
