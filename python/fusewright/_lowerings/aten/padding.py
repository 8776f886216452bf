"""Reflection and replication padding. PyTorch decomposes circular padding into slices."""

from collections.abc import Sequence
from functools import partial

from fusewright._lowerings.aten.taps import add_at
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Tensor, concat, maximum, minimum
from fusewright._native import proves_le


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


def _pad(reflects: bool, out: Result, x: Tensor, widths: Sequence[Size]) -> Tensor:
    for axis, before, after in _axes(x.rank, widths):
        if proves_le(0, before) and proves_le(0, after):
            first, last = _margins(reflects, x, axis, before, after)
            x = concat([first, x, last], axis)
        else:
            positions = out.emitter.iota(out.shape[axis]) - before
            x = x.take(axis, _sources(reflects, positions, x.shape[axis]))
    return x


def _fold_reflections(x: Tensor, axis: int, before: Size, length: Size) -> Tensor:
    """Add each margin to the elements that it copied."""
    after = x.shape[axis] - before - length
    total = x.narrow(axis, before, length)
    for start, width, is_first in ((0, before, True), (before + length, after, False)):
        if width != 0:
            margin, rest = x.slice(axis, start + width - 1, width, -1), length - 1 - width
            total += margin.pad(axis, 1, rest) if is_first else margin.pad(axis, rest, 1)
    return total


def _pad_backward(
    reflects: bool, out: Result, gradient: Tensor, x: Tensor, widths: Sequence[Size]
) -> Tensor:
    gradient = gradient.widen()
    for axis, before, after in reversed(_axes(x.rank, widths)):
        length = out.shape[axis]
        if reflects and proves_le(0, before) and proves_le(0, after):
            gradient = _fold_reflections(gradient, axis, before, length)
        else:
            positions = out.emitter.iota(gradient.shape[axis]) - before
            gradient = add_at(gradient, axis, _sources(reflects, positions, length), length)
    return gradient


for _rank in (1, 2, 3):
    for _name, _reflects in (
        (f"reflection_pad{_rank}d", True),
        (f"replication_pad{_rank}d", False),
    ):
        lowers(getattr(aten, _name).default)(partial(_pad, _reflects))
        lowers(getattr(aten, f"{_name}_backward").default)(partial(_pad_backward, _reflects))
