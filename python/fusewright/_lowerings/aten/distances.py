"""Ops built on vector norms: distances and renormalization."""

import torch

from fusewright._lowerings.aten.indexing import as_index
from fusewright._lowerings.aten.norms import all_but
from fusewright._lowerings.aten.reductions import Dims, vector_norm
from fusewright._lowerings.aten.selection import triangle
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.tensor import Operand, Tensor, where
from fusewright._native import INDEXED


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


@lowers(aten._pdist_forward.default)
def pair_distances(out: Result, x: Tensor, order: Operand = 2) -> Tensor:
    if x.shape[1] == 0:
        return out.promote(0)
    rows, columns = triangle(out.emitter, x.shape[0], x.shape[0], 1, out.shape[0], upper=True)
    return vector_norm(out, x.take(0, rows) - x.take(0, columns), order, 1)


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
