"""Reductions over runs of consecutive elements: `embedding_bag` and `segment_reduce`."""

import math

import torch

from fusewright._lowerings.aten.combining import COMBINE, identity
from fusewright._lowerings.aten.indexing import as_index
from fusewright._lowerings.aten.scattering import whole_slices
from fusewright._lowerings.aten.selection import repeat_positions
from fusewright._lowerings.aten.taps import add_at
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Item, Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Operand, Tensor, maximum, minimum, where
from fusewright._native import INDEXED, size_max
from fusewright._torch.declined import Declined

_SUM, _MEAN, _MAX = range(3)

# For bags of several sizes. Longer chunks need more padding, and shorter ones more scattering.
_CHUNKS_PER_BAG = 3


def _bag_of_each(offsets: Tensor, count: Size) -> Tensor:
    """For each of `count` positions, the number of the last offset that is not beyond it."""
    starts = add_at(offsets.emitter.full(offsets.shape, 1, torch.int64), 0, offsets, count + 1)
    return starts.scan("sum", 0).narrow(0, 0, count) - 1


def _into_bags(op: str, values: Tensor, bag: Tensor, bags: Size) -> Tensor:
    """Reduce the rows of each bag. Those of the bag after the last are dropped."""
    start = values.emitter.full(
        values.resized(0, bags + 1), identity(op, values.dtype), values.dtype
    )
    return whole_slices(start, 0, bag, values, combine=op).narrow(0, 0, bags)


def _weighted(rows: Tensor, weights: Tensor | None) -> Tensor:
    return rows if weights is None else rows * weights.widen().unsqueeze(weights.rank)


def _sums(
    table: Tensor, ids: Tensor, weights: Tensor | None, starts: Tensor, ends: Tensor, ignored: int
) -> Tensor:
    """Bags are cut into chunks of one length, and only the chunks' sums are scattered.

    A chunk is a reduction, which keeps its sums in registers and runs on any thread. Bags of one
    size are one chunk each.
    """
    emitter, bags, sizes = table.emitter, starts.shape[0], ends - starts
    usual = emitter.tensor(size_max(ids.shape[0] // size_max(bags, 1), 1), torch.int64)
    is_even = sizes.reduce("reduce_max", [0]) <= usual
    length = where(is_even, usual, (usual + (_CHUNKS_PER_BAG - 1)) / _CHUNKS_PER_BAG)
    chunks = (sizes + length - 1) / length
    through = chunks.scan("sum", 0)
    total, width = chunks.reduce("sum", [0]).item(low=0), length.item(low=1)

    bag = repeat_positions(chunks, total)
    firsts = (starts - (through - chunks) * width).take(0, bag) + emitter.iota(total) * width
    positions = firsts.unsqueeze(1) + emitter.iota(width)
    counts = positions < ends.take(0, bag).unsqueeze(1)
    positions = where(counts, positions, firsts.unsqueeze(1))  # a row that is in the cache
    ids = ids.take(0, positions)
    if ignored >= 0:
        counts &= ids.ne(ignored)
    rows = _weighted(
        table.take(0, ids).widen(), None if weights is None else weights.take(0, positions)
    )
    sums = where(counts.unsqueeze(2), rows, 0).reduce("sum", [1])
    return add_at(sums.reshape([total, table.shape[1]]), 0, bag, bags)


def _maxima(table: Tensor, ids: Tensor, bag: Tensor, bags: Size) -> tuple[Tensor, Item]:
    """As in eager, the first of equal rows wins, and a NaN wins only in a bag's first row."""
    count, position = ids.shape[0], ids.emitter.iota(ids.shape[0])
    first = _into_bags("reduce_min", position, bag, bags).pad(0, 0, 1)
    rows = table.take(0, ids).widen()
    is_first = first.take(0, bag).eq(position).unsqueeze(1)
    highest = _into_bags("reduce_max", where(rows.isnan() & ~is_first, -math.inf, rows), bag, bags)

    def winners() -> Tensor:
        wins = rows.eq(highest.pad(0, 0, 1).take(0, bag)) | (rows.isnan() & is_first)
        places = _into_bags("reduce_min", where(wins, position.unsqueeze(1), count), bag, bags)
        return ids.pad(0, 0, 1).take(0, minimum(places, count))

    return highest, winners


@lowers(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def embedding_bag(
    out: Result,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scales_gradient: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    ignored: int = -1,
) -> list[Item]:
    """The results after the first are each id's bag, each bag's size, and the ids of the maxima."""
    expect(out, weights is None or mode == _SUM, "only a sum takes weights")
    ids, count, bags = as_index(ids), ids.shape[0], out.shape[0]
    edges = as_index(offsets) if has_last_offset else as_index(offsets).pad(0, 0, 1, count)
    starts, ends = edges.narrow(0, 0, bags), edges.narrow(0, 1, bags)
    is_valid = (starts <= ends) & (ends <= count) & edges.narrow(0, 0, 1).eq(0)
    expect(out, is_valid, "the offsets must ascend from 0, and stay within the input")

    bag = _bag_of_each(edges, count)
    kept_in = where(ids.eq(ignored) | (bag < 0), bags, bag)
    sizes = ends - starts
    if ignored >= 0:
        sizes = _into_bags("sum", out.emitter.full([count], 1, torch.int64), kept_in, bags)

    winners: Item = None
    if mode == _MAX:
        result, winners = _maxima(table, ids, kept_in, bags)
        result = where(sizes.eq(0).unsqueeze(1), 0, result)
    else:
        result = _sums(table, ids, weights, starts, ends, ignored)
        if mode == _MEAN:
            result = result / maximum(sizes, 1).cast(result.dtype).unsqueeze(1)

    def fitted(x: Tensor, number: int) -> Tensor:
        """Eager leaves out what its backward pass can do without."""
        return x.pad(0, 0, out.shapes[number][0] - x.shape[0])

    return [
        result,
        lambda: fitted(minimum(bag, bags - 1), 1),
        lambda: fitted(sizes, 2),
        winners or (lambda: out.emitter.full(out.shapes[3], 0, torch.int64)),
    ]


def _gradient_of_each(
    grad: Tensor, ids: Tensor, offsets: Tensor, ignored: int
) -> tuple[Tensor, Tensor]:
    """Each id's bag's gradient, and whether the id counts."""
    bag = _bag_of_each(as_index(offsets), ids.shape[0])
    counts = ids.ne(ignored) & (bag < grad.shape[0])
    return grad.take(0, where(counts, bag, 0)), counts


@lowers(aten._embedding_bag_backward.default)
def embedding_bag_gradient(
    out: Result,
    grad: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bag_of_each: Tensor,
    sizes: Tensor,
    winners: Tensor,
    rows: Size,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    ignored: int = -1,
) -> Tensor:
    expect(out, not by_frequency, "there is no kernel for scale_grad_by_freq")
    grad, ids, zeros = grad.widen(), as_index(ids), out.widen(0)
    sizes = sizes.narrow(0, 0, grad.shape[0]).unsqueeze(1)
    if mode == _MAX:
        updates = where(sizes.eq(0), 0, grad)
        return zeros.scatter(updates, [as_index(winners)], [INDEXED, 1], combine="sum")
    if mode == _MEAN:
        grad = grad * (1 / maximum(sizes, 1).cast(grad.dtype))
    each, counts = _gradient_of_each(grad, ids, offsets, ignored)
    updates = where(counts.unsqueeze(1), _weighted(each, weights), 0)
    return whole_slices(zeros, 0, ids, updates, combine="sum")


@lowers(aten._embedding_bag_per_sample_weights_backward.default)
def bag_weights_gradient(
    out: Result,
    grad: Tensor,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    bag_of_each: Tensor,
    mode: int,
    ignored: int = -1,
) -> Tensor:
    each, counts = _gradient_of_each(grad.widen(), as_index(ids), offsets, ignored)
    products = (each * table.take(0, as_index(ids)).widen()).reduce("sum", [1])
    return where(counts.unsqueeze(1), products, 0)


@lowers(aten.segment_reduce.default)
def segment_reduce(
    out: Result,
    x: Tensor,
    kind: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Operand | None = None,
) -> Tensor:
    axis, given = x.axis(axis), lengths if offsets is None else offsets
    expect(out, kind in COMBINE and x.dtype.is_floating_point, "there is no such reduction")
    if given is None or indices is not None or given.rank != axis + 1:
        raise Declined("it needs lengths or offsets, whose last axis is the reduced one")
    count, segments, lines = x.shape[axis], out.shape[axis], product(x.shape[:axis])
    edges = as_index(given).reshape([lines, given.shape[axis]])
    if offsets is None:
        edges = edges.scan("sum", 1).pad(1, 1, 0)
    sizes = edges.narrow(1, 1, segments) - edges.narrow(1, 0, segments)
    if offsets is None and not unsafe:
        expect(out, sizes >= 0, "a length is negative")
        expect(out, edges.narrow(1, segments, 1).eq(count), "the lengths must add up to the size")

    # Segment s becomes row s + 1, between two rows for the elements that lie outside all of them.
    ones, marks = (
        out.emitter.full(s, n, torch.int64) for s, n in ((edges.shape, 1), ([lines, count + 1], 0))
    )
    row = marks.scatter(ones, [edges], [0, INDEXED], combine="sum").scan("sum", 1)
    x = x.widen().reshape([lines, count, product(x.shape[axis + 1 :])])
    row = row.narrow(1, 0, count).unsqueeze(2).broadcast_to(x.shape)
    start = identity(COMBINE[kind], x.dtype) if initial is None else initial
    table = out.emitter.full(x.resized(1, segments + 2), start, x.dtype)
    result = table.scatter(x, [row], [0, INDEXED, 2], combine=COMBINE[kind]).narrow(1, 1, segments)
    if kind == "mean":
        divisors = sizes if initial is None else maximum(sizes, 1)
        result = result / divisors.cast(x.dtype).unsqueeze(2)
    return result.reshape(out.shape)
