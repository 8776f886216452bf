"""Ops built on vector norms: distances and renormalization."""

import math

import torch

from fusewright._lowerings.aten.arithmetic import sign
from fusewright._lowerings.aten.indexing import as_index
from fusewright._lowerings.aten.norms import all_but
from fusewright._lowerings.aten.reductions import Dims, vector_norm
from fusewright._lowerings.aten.selection import triangle
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.tensor import Operand, Tensor, apply, maximum, minimum, sqrt, where
from fusewright._native import INDEXED
from fusewright._torch.declined import Declined


@lowers(aten.norm.Scalar, aten.norm.ScalarOpt_dtype)
@lowers(aten.norm.ScalarOpt_dim, aten.norm.ScalarOpt_dim_dtype)
def norm(
    out: Result,
    x: Tensor,
    order: Operand | None = 2,
    dims: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    return vector_norm(out, x, 2 if order is None else order, dims)


@lowers(aten.dist.default)
def distance(out: Result, a: Tensor, b: Tensor, order: Operand = 2) -> Tensor:
    return vector_norm(out, a.cast(out.dtype) - b.cast(out.dtype), order)


@lowers(aten._cdist_forward.default)
def cross_distances(out: Result, a: Tensor, b: Tensor, order: Operand, how: object) -> Tensor:
    if a.shape[-1] == 0:
        return out.promote(0)
    return vector_norm(out, a.unsqueeze(a.rank - 1) - b.unsqueeze(b.rank - 2), order, -1)


@lowers(aten._euclidean_dist.default)
def euclidean_distances(out: Result, a: Tensor, b: Tensor) -> Tensor:
    """From a matmul, as `cdist` chooses to do for more than 25 rows."""
    batch, last = out.shape[:-2], len(out.shape) - 1
    a, b = (x.broadcast_to([*batch, *x.shape[-2:]]) for x in (a, b))
    of_a, of_b = ((x.widen() * x.widen()).reduce("sum", [last]) for x in (a, b))
    products = (a @ b.move_axis(last, last - 1)).widen()
    return sqrt(maximum(of_a - 2 * products + of_b.move_axis(last, last - 1), 0))


@lowers(aten._pdist_forward.default)
def pair_distances(out: Result, x: Tensor, order: Operand = 2) -> Tensor:
    if x.shape[1] == 0:
        return out.promote(0)
    rows, columns = triangle(out.emitter, x.shape[0], x.shape[0], 1, out.shape[0], upper=True)
    return vector_norm(out, x.take(0, rows) - x.take(0, columns), order, 1)


def _pulls(grad: Tensor, differences: Tensor, distances: Tensor, order: Operand) -> Tensor:
    """The gradient of each difference, [..., row, other row, feature]. At a kink it is 0."""
    if not isinstance(order, int | float):
        raise Declined("its order is not a constant")
    grad, distances = (x.unsqueeze(x.rank) for x in (grad, distances))
    if order in (0, 1):
        return sign(differences) * grad * order
    if order == math.inf:
        gap = apply("ceil", abs(abs(differences) - distances))
        return sign(differences) * grad * (1 - minimum(gap, 1))
    if order == 2:
        return differences * where(distances.eq(0), 0, grad / distances)
    scale = where(distances.eq(0), 0, grad / apply("pow", distances, order - 1))
    slopes = sign(differences) * apply("pow", abs(differences), order - 1)
    return (where(differences.eq(0), 0, slopes) if order < 1 else slopes) * scale


@lowers(aten._cdist_backward.default)
def cross_distances_gradient(
    out: Result, grad: Tensor, a: Tensor, b: Tensor, order: Operand, distances: Tensor
) -> Tensor:
    if 0 in (*distances.shape, a.shape[-1]):
        return out.promote(0)
    pulls = _pulls(grad, a.unsqueeze(a.rank - 1) - b.unsqueeze(b.rank - 2), distances, order)
    return pulls.reduce("sum", [pulls.rank - 2])


@lowers(aten._pdist_backward.default)
def pair_distances_gradient(
    out: Result, grad: Tensor, x: Tensor, order: Operand, distances: Tensor
) -> Tensor:
    """As for `cdist` of `x` with itself, with each pair in both triangles and 0 between them."""
    count, pairs = x.shape[0], distances.shape[0]
    row, column = (out.emitter.positions([count, count], axis) for axis in (0, 1))
    low, high = minimum(row, column), maximum(row, column)
    pair = apply("shr", low * (2 * count - 3 - low), 1) + high - 1
    pair = where(row.eq(column), pairs, pair)
    grad, distances = (y.pad(0, 0, 1).take(0, pair) for y in (grad, distances))
    return _pulls(grad, x.unsqueeze(1) - x.unsqueeze(0), distances, order).reduce("sum", [1])


@lowers(aten.renorm.default)
def renorm(out: Result, x: Tensor, order: Operand, dim: int, limit: Operand) -> Tensor:
    norms = vector_norm(out, x, order, all_but(x, dim))
    return x.widen() * where(norms > limit, limit / (norms + 1e-7), 1)


@lowers(aten.embedding_renorm.default)
def renorm_rows(out: Result, table: Tensor, ids: Tensor, limit: Operand, order: Operand) -> Tensor:
    ids = as_index(ids).flatten()
    rows = renorm(out, table.take(0, ids, wraps=True, index_error=True), order, 0, limit)
    places = ids.unsqueeze(1).broadcast_to(rows.shape)
    return table.scatter(rows, [places], [INDEXED, 1], wraps=True)
