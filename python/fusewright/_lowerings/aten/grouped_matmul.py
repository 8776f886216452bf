"""Grouped matmuls, as in a mixture of experts: each run of rows meets a matrix of its own.

A loop visits the runs that have rows, so a row costs only its own expert's work, an idle expert's
weights are never read, and the graph does not grow with the number of experts.
"""

import math
from collections.abc import Sequence
from functools import partial

import torch

from fusewright._lowerings.aten.indexing import as_index
from fusewright._lowerings.aten.selection import positions_of_nonzero
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.regions import Collector, either
from fusewright._lowerings.registry import Lowering, Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, concat, where
from fusewright._native import less_equal

# Loops of this many rounds, nested, copy each result about as few times as any.
_FAN_OUT = 4
_USUAL_GROUPS = 64
# Padding the runs to the longest may multiply the work by this much. Up to a short run's length,
# it also costs less than the loops' copies.
_MOST_PADDING = 2
_SHORT_RUN = 128


def _edges(offsets: Tensor, total: Size) -> tuple[Tensor, Tensor]:
    """Where each run starts, followed by the end of the last; and the runs' lengths."""
    ends = as_index(offsets)
    edges = ends.pad(0, 1, 0)
    lengths = ends - edges.narrow(0, 0, ends.shape[0])
    is_valid = ((lengths >= 0) & (ends <= total)).reduce("reduce_min", [0])
    offsets.emitter.require(is_valid.truth(), "the offsets must ascend, and stay within the input")
    return edges, lengths


def _at(sizes: Tensor, position: Size) -> Size:
    return sizes.narrow(0, position, 1).item(low=0)


def _run(edges: Tensor, number: Size) -> tuple[Size, Size]:
    start = _at(edges, number)
    return start, _at(edges, number + 1) - start


def _depth(offsets: Tensor, rows: Size | None = None) -> int:
    """How deep the loops nest. A few rows, as in decoding, are cheap to copy."""
    runs = offsets.emitter.sizes.traced_value(offsets.shape[0]) or _USUAL_GROUPS
    if isinstance(rows, int) and rows <= _FAN_OUT**2:
        return 1
    return max(math.ceil(math.log(runs, _FAN_OUT)), 1)


def _by_rows(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """Rows after the last run are 0."""

    def one_run(number: Size, a: Tensor, b: Tensor, busy: Tensor, edges: Tensor) -> list[Tensor]:
        matrix = b.narrow(0, _at(busy, number), 1).reshape(b.shape[1:])
        return [a.narrow(0, *_run(edges, number)) @ matrix]

    def first_row(number: Size, operands: Sequence[Tensor]) -> Size:
        return _at(operands[-1], number)

    edges, lengths = _edges(offsets, a.shape[0])
    busy = positions_of_nonzero(lengths)
    operands = [a, b, busy, edges.take(0, busy + 1).pad(0, 1, 0)]
    collector = Collector(one_run, first_row, b.shape[2:], a.dtype)
    (rows,) = collector.run(busy.shape[0], _FAN_OUT, _depth(offsets, a.shape[0]), [], operands)
    return concat(
        [rows, a.emitter.full(rows.resized(0, a.shape[0] - rows.shape[0]), 0, a.dtype)], 0
    )


def _padded_runs(longest: Size, a: Tensor, b: Tensor, edges: Tensor) -> list[Tensor]:
    groups = edges.shape[0] - 1
    positions = edges.narrow(0, 0, groups).unsqueeze(1) + edges.emitter.iota(longest)
    is_inside = positions < edges.narrow(0, 1, groups).unsqueeze(1)
    left, right = (
        where(is_inside.unsqueeze(2), x.take(0, where(is_inside, positions, 0)), 0).cast(x.dtype)
        for x in (_transposed(a), b)
    )
    return [_transposed(left) @ right]


def _each_run(depth: int, a: Tensor, b: Tensor, edges: Tensor) -> list[Tensor]:
    def one_run(number: Size, a: Tensor, b: Tensor, edges: Tensor) -> list[Tensor]:
        run = _run(edges, number)
        return [(a.narrow(1, *run) @ b.narrow(0, *run)).unsqueeze(0)]

    collector = Collector(one_run, lambda number, _: number, (a.shape[0], b.shape[1]), a.dtype)
    return collector.run(edges.shape[0] - 1, _FAN_OUT, depth, [], [a, b, edges])


def _by_depth(a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """The runs divide the contracted axis, as in the gradient of the experts' weights.

    That result is too large to copy cheaply, so runs of like lengths make one batch matmul.
    """
    edges, lengths = _edges(offsets, b.shape[0])
    longest = lengths.pad(0, 0, 1).reduce("reduce_max", [0]).item(low=0)
    is_even = less_equal(longest * offsets.shape[0], _MOST_PADDING * b.shape[0]) | less_equal(
        longest, _SHORT_RUN
    )
    ways = partial(_padded_runs, longest), partial(_each_run, _depth(offsets))
    return either(is_even, *ways, [a, b, edges])[0]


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
    ours: dict[str, Lowering] = {
        "grouped_mm_fallback": grouped_matmul,
        "grouped_mm_fallback_backward": _gradients,
    }
    for name, lowering in ours.items():
        if op := getattr(torch.ops.transformers, name, None):
            lowers(op.default)(lowering)
