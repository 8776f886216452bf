"""What Dynamo makes of `addcmul_` and `addcdiv_`, and of `add_` with a tensor for `alpha`."""

from torch._inductor import inductor_prims

from fusewright._importer.registry import pointwise
from fusewright._importer.tensor import Tensor


@pointwise(inductor_prims.fma, wide=True)
def multiply_add(a: Tensor, b: Tensor, addend: Tensor) -> Tensor:
    return a * b + addend
