"""Reflection and replication padding. PyTorch decomposes circular padding into slices."""

from collections.abc import Sequence
from functools import partial

from fusewright._lowerings.aten.taps import add_at
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, concat, maximum, minimum, where
from fusewright._native import INDEXED, proves_le


def _axes(rank: int, widths: Sequence[Size]) -> list[tuple[int, Size, Size]]:
    triples = zip(reversed(range(rank)), widths[::2], widths[1::2], strict=False)
    return [(axis, before, after) for axis, before, after in triples if (before, after) != (0, 0)]


def _sources(reflects: bool, positions: Tensor, length: Size) -> Tensor:
    if reflects:
        return (length - 1) - abs((length - 1) - abs(positions))
    return minimum(maximum(positions, 0), length - 1)


def _margins(reflects: bool, x: Tensor, axis: int, before: Size, after: Size) -> list[Tensor]:
    last = x.shape[axis] - 1
    if reflects:
        return [x.slice(axis, before, before, -1), x.slice(axis, last - 1, after, -1)]
    return [
        x.narrow(axis, edge, 1).broadcast_to(x.resized(axis, width))
        for edge, width in ((0, before), (last, after))
    ]


def _only_grows(padded: Sequence[tuple[int, Size, Size]]) -> bool:
    return all(proves_le(0, before) and proves_le(0, after) for _, before, after in padded)


def _pad(reflects: bool, out: Result, x: Tensor, widths: Sequence[Size]) -> Tensor:
    """Whole lines are looked up, and only their ends are joined on: that makes one kernel."""
    pieces, padded = [x], _axes(x.rank, widths)
    if padded and padded[0][0] == x.rank - 1 and _only_grows(padded[:1]):
        first, last = _margins(reflects, x, *padded.pop(0))
        pieces = [first, x, last]
    for axis, before, _ in padded:
        sources = _sources(reflects, out.emitter.iota(out.shape[axis]) - before, x.shape[axis])
        pieces = [piece.take(axis, sources) for piece in pieces]
    return concat(pieces, x.rank - 1)


def _pad_backward(
    reflects: bool, out: Result, gradient: Tensor, x: Tensor, widths: Sequence[Size]
) -> Tensor:
    """The interior is copied once. Each axis's margins are then added to it in place."""
    gradient, padded = gradient.widen(), _axes(x.rank, widths)[::-1]
    sources = {
        axis: _sources(reflects, out.emitter.iota(gradient.shape[axis]) - before, out.shape[axis])
        for axis, before, _ in padded
    }
    if not _only_grows(padded):
        for axis, places in sources.items():
            gradient = add_at(gradient, axis, places, out.shape[axis])
        return gradient

    total = gradient
    for axis, before, _ in padded:
        total = total.narrow(axis, before, out.shape[axis])
    for axis, before, after in padded:
        margin = out.emitter.iota(before + after)
        margin = where(margin < before, margin, margin + out.shape[axis])
        updates = gradient.take(axis, margin)
        sources[axis] = _sources(reflects, margin - before, out.shape[axis])
        indices = [at.along(i, x.rank).broadcast_to(updates.shape) for i, at in sources.items()]
        axes = [INDEXED if i in sources else i for i in range(x.rank)]
        total = total.scatter(updates, indices, axes, combine="sum")
        gradient = gradient.narrow(axis, before, out.shape[axis])
        del sources[axis]
    return total


for _rank in (1, 2, 3):
    for _name, _reflects in (
        (f"reflection_pad{_rank}d", True),
        (f"replication_pad{_rank}d", False),
    ):
        lowers(getattr(aten, _name).default)(partial(_pad, _reflects))
        lowers(getattr(aten, f"{_name}_backward").default)(partial(_pad_backward, _reflects))
