"""Matrix products. Operands stay in their dtype: kernels accumulate in float32."""

from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.tensor import Operand, Tensor


@lowers(aten.dot.default, aten.vdot.default)
def dot(out: Result, a: Tensor, b: Tensor) -> Tensor:
    """A reduction adds in blocks, so its error does not grow with the length."""
    return (a.widen() * b.widen().reshape(a.shape)).reduce("sum", [0])


@lowers(aten.mm.default, aten.bmm.default, aten.mv.default)
def matmul(out: Result, a: Tensor, b: Tensor) -> Tensor:
    rows, columns = a.unsqueeze(0) if a.rank == 1 else a, b.unsqueeze(1) if b.rank == 1 else b
    return (rows @ columns).reshape(out.shape)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv.default)
def matmul_add(
    out: Result, addend: Tensor, a: Tensor, b: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    product = matmul(out, a, b)
    if beta == 0:  # the addend is ignored, even if it holds NaN
        return product if alpha == 1 else product.widen() * alpha
    if (alpha, beta) == (1, 1):
        return product + addend.broadcast_to(out.shape)
    return product.widen() * alpha + addend.widen().broadcast_to(out.shape) * beta
