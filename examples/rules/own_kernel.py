"""A rule that calls a kernel of your own, whatever elementwise ops follow the product.

This kernel multiplies float64 matrices with NumPy.
"""

import torch

import fusewright as fw


@torch.library.custom_op("example::numpy_matmul", mutates_args=())
def numpy_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(a.detach().numpy() @ b.detach().numpy())


@numpy_matmul.register_fake
def _(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.matmul(a, b)


@fw.rule(
    pattern=lambda a, b: fw.tail(a @ b), guard=lambda a, b: a.dtype == torch.float64, priority=-1
)
def own_kernel(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return fw.tail(numpy_matmul(a, b))
