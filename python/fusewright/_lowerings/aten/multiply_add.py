"""What Dynamo makes of `addcmul_` and `addcdiv_`, and of `add_` with a tensor for `alpha`."""

from fusewright._lowerings.registry import pointwise
from fusewright._lowerings.tensor import Tensor
from fusewright._torch.private import fused_multiply_add


@pointwise(fused_multiply_add(), wide=True)
def multiply_add(a: Tensor, b: Tensor, addend: Tensor) -> Tensor:
    return a * b + addend
