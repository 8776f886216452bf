"""Sums of products that are matmuls once their axes are regrouped."""

from collections.abc import Sequence

from fusewright._lowerings.aten.matmul import matmul_add
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import product
from fusewright._lowerings.tensor import Operand, Tensor, common_shape


@lowers(aten.addbmm.default)
def add_batch_of_products(
    out: Result, addend: Tensor, a: Tensor, b: Tensor, *, beta: Operand = 1, alpha: Operand = 1
) -> Tensor:
    batch, rows, depth = a.shape
    a, b = a.move_axis(0, 1).reshape([rows, batch * depth]), b.reshape([batch * depth, b.shape[2]])
    return matmul_add(out, addend, a, b, beta=beta, alpha=alpha)


def _contract(a: Tensor, b: Tensor, summed: Sequence[int]) -> Tensor:
    """The sum of `a * b`. The summed axes stay, with size 1."""
    shape, kept = common_shape([a, b]), [axis for axis in range(a.rank) if axis not in summed]
    rows = [axis for axis in kept if b.shape[axis] == 1]
    columns = [axis for axis in kept if a.shape[axis] == 1 and axis not in rows]
    batch = [axis for axis in kept if axis not in rows + columns]

    def as_matrices(
        x: Tensor, down: Sequence[int], across: Sequence[int], ones: list[int]
    ) -> Tensor:
        x = x.broadcast_to([1 if axis in ones else size for axis, size in enumerate(shape)])
        sizes = [product(shape[axis] for axis in group) for group in (batch, down, across)]
        return x.permute([*batch, *down, *across, *ones]).reshape(sizes)

    sums = as_matrices(a, rows, summed, columns) @ as_matrices(b, summed, columns, rows)
    order = [*batch, *rows, *columns, *summed]
    sums = sums.reshape([1 if axis in summed else shape[axis] for axis in order])
    return sums.permute([order.index(axis) for axis in range(a.rank)])


def _with_new_axes(x: Tensor, dims: Sequence[int]) -> Tensor:
    rank = x.rank + len(dims)
    for axis in sorted(dim % rank for dim in dims):
        x = x.unsqueeze(axis)
    return x


@lowers(aten._trilinear.default)
def trilinear(
    out: Result,
    a: Tensor,
    b: Tensor,
    c: Tensor,
    new_in_a: Sequence[int],
    new_in_b: Sequence[int],
    new_in_c: Sequence[int],
    dims: Sequence[int],
    unrolled: int = 1,
) -> Tensor:
    a, b, c = map(_with_new_axes, (a, b, c), (new_in_a, new_in_b, new_in_c))
    summed = sorted(map(a.axis, dims))
    early = [axis for axis in summed if c.shape[axis] == 1]
    late = [axis for axis in summed if axis not in early]
    pairs = _contract(a, b, early) if early else a * b
    return (_contract(pairs, c, late) if late else pairs * c).reshape(out.shape)
