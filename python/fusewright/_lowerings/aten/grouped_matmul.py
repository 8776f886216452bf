"""Grouped matmuls, as in a mixture of experts: each run of rows meets a matrix of its own.

The runs' ends become unbacked sizes, and each run is one matmul, so a row costs only its own
expert's work and an idle expert's weights are never read.
"""

import itertools

import torch

from fusewright._lowerings.aten.indexing import as_index
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, concat
from fusewright._torch.declined import Declined


def _runs(offsets: Tensor, total: Size) -> list[tuple[Size, Size]]:
    """The start and the length of each run."""
    groups, ends = offsets.shape[0], as_index(offsets)
    if not isinstance(groups, int) or groups == 0:
        raise Declined("the number of groups is not a constant")
    lengths = ends - ends.pad(0, 1, -1)
    is_valid = ((lengths >= 0) & (ends <= total)).reduce("reduce_min", [0])
    offsets.emitter.require(is_valid.truth(), "the offsets must ascend, and stay within the input")
    starts: list[Size] = [0, *(ends.narrow(0, group, 1).item(low=0) for group in range(groups))]
    return [(start, end - start) for start, end in itertools.pairwise(starts)]


def _matrix(stack: Tensor, group: int) -> Tensor:
    return stack.narrow(0, group, 1).reshape(stack.shape[1:])


def _by_rows(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """Rows after the last run are 0."""
    runs = _runs(offsets, a.shape[0])
    pieces = [a.narrow(0, *run) @ _matrix(b, group) for group, run in enumerate(runs)]
    rest = a.emitter.full([a.shape[0] - sum(runs[-1]), b.shape[2]], 0, a.dtype)
    return concat([*pieces, rest], 0)


def _by_depth(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """The runs divide the contracted axis, as in the gradient of the experts' weights."""
    runs = _runs(offsets, b.shape[0])
    return concat([(a.narrow(1, *run) @ b.narrow(0, *run)).unsqueeze(0) for run in runs], 0)


def _transposed(x: Tensor) -> Tensor:
    return x.move_axis(x.rank - 1, x.rank - 2)


@lowers(aten._grouped_mm.default)
def grouped_matmul(
    out: Result,
    a: Tensor,
    b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: object = None,
) -> Tensor:
    is_usual = bias is None and a.dtype == b.dtype == out.dtype
    expect(out, is_usual, "there is no kernel for a bias, or for mixed dtypes")
    if offs is None:
        return a @ b
    if a.rank == 3:
        return _transposed(_by_rows(_transposed(b), _transposed(a), offs))
    return _by_rows(a, b, offs) if b.rank == 3 else _by_depth(a, b, offs)


def _gradients(out: Result, a: Tensor, b: Tensor, offs: Tensor, grad: Tensor) -> list[Tensor]:
    return [_by_rows(grad, _transposed(b), offs), _by_depth(_transposed(a), grad, offs)]


def lower_ops_of_transformers() -> None:
    """PyTorch traces its op only in bfloat16, so transformers, once imported, has its own."""
    ours = {"grouped_mm_fallback": grouped_matmul, "grouped_mm_fallback_backward": _gradients}
    for name, lowering in ours.items():
        if op := getattr(torch.ops.transformers, name, None):
            lowers(op.default)(lowering)
