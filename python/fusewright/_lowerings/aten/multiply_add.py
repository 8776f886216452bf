"""What Dynamo makes of `addcmul_` and `addcdiv_`, and of `add_` with a tensor for `alpha`."""

import torch

from fusewright._lowerings.registry import pointwise
from fusewright._lowerings.tensor import Tensor


def _multiply_add(a: Tensor, b: Tensor, addend: Tensor) -> Tensor:
    return a * b + addend


def lower_ops_of_inductor() -> None:
    """Inductor defines the op, but Dynamo emits it for every back end."""
    if op := getattr(torch.ops.prims, "fma", None):
        pointwise(op.default, wide=True)(_multiply_add)
