"""Pooling over the last two or three axes. PyTorch runs 1-D pooling as 2-D."""

import functools
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import torch

from fusewright._lowerings.aten.reductions import position_dtype
from fusewright._lowerings.aten.sliding import Slide, all_windows, per_axis
from fusewright._lowerings.aten.taps import Taps
from fusewright._lowerings.expectations import expect
from fusewright._lowerings.registry import Item, Lowering, Result, aten, lowers
from fusewright._lowerings.shapes import Size, contiguous_strides, product
from fusewright._lowerings.tensor import Emitter, Operand, Tensor, maximum, minimum, where
from fusewright._native import INDEXED, proves_le, size_max

PerAxis: TypeAlias = Sequence[int] | int


def _slides(
    rank: int,
    full: Sequence[Size],
    pooled: Sequence[Size],
    size: PerAxis,
    step: PerAxis,
    padding: PerAxis,
    dilation: PerAxis = 1,
) -> list[Slide]:
    """The windows along each pooled axis. The traced shape already reflects `ceil_mode`."""
    geometry = (per_axis(values, rank) for values in (size, step or size, padding, dilation))
    return [Slide(*values) for values in zip(full[-rank:], pooled[-rank:], *geometry, strict=True)]


def _ranks(x: Tensor, positions: Sequence[Tensor], plane: Sequence[Size]) -> Tensor:
    """Of equal maxima the lowest rank wins, as in eager: the last NaN, or else the first."""
    dtype = position_dtype(product(plane) * 2**8)  # with room for windows that reach the padding
    steps = zip(positions, contiguous_strides(tuple(plane)), strict=True)
    flat = functools.reduce(operator.add, (at.cast(dtype) * step for at, step in steps))
    inside = functools.reduce(operator.and_, (at.cast(dtype) >= 0 for at in positions))
    return where(x.isnan(), ~flat, where(inside, flat, torch.iinfo(dtype).max))


def _winning_rank(windows: Tensor, ranks: Tensor, axes: Sequence[int]) -> Tensor:
    leads = windows.isnan() | windows.eq(windows.reduce("reduce_max", axes))
    return where(leads, ranks, torch.iinfo(ranks.dtype).max).reduce("reduce_min", axes)


def _position_of(rank: Tensor) -> Tensor:
    return where(rank < 0, ~rank, rank)


def _maximum_and_position(
    windows: Tensor, positions: Sequence[Tensor], plane: Sequence[Size]
) -> list[Item]:
    """The max and argmax of windows[..., *counts, *sizes], given each axis's coordinates."""
    axes = range(windows.rank - len(plane), windows.rank)
    return [
        windows.reduce("reduce_max", axes),
        lambda: _position_of(_winning_rank(windows, _ranks(windows, positions, plane), axes)),
    ]


def _among_others(positions: Tensor, axis: int, rank: int) -> Tensor:
    """Spread [..., count, size] to [..., *counts, *sizes], with 1 for the other pooled axes."""
    *batch, count, size = positions.shape
    before, after = (1,) * axis, (1,) * (rank - axis - 1)
    return positions.reshape([*batch, *before, count, *after, *before, size, *after])


def _max_pool(
    rank: int,
    out: Result,
    x: Tensor,
    size: PerAxis,
    step: PerAxis = (),
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> list[Item]:
    slides = _slides(rank, x.shape, out.shape, size, step, padding, dilation)
    lowest = -math.inf if x.dtype.is_floating_point else torch.iinfo(x.dtype).min
    positions = [
        _among_others(s.positions(out.emitter), axis, rank) for axis, s in enumerate(slides)
    ]
    return _maximum_and_position(all_windows(x, slides, lowest).widen(), positions, x.shape[-rank:])


def _max_pool_at(x: Tensor, positions: Sequence[Tensor]) -> list[Item]:
    """Max pooling with unevenly spaced windows. Each of `positions` is [..., count, size]."""
    rank = len(positions)
    shape = (*x.shape[:-rank], *(p.shape[-2] for p in positions), *(p.shape[-1] for p in positions))
    positions = [_among_others(position, axis, rank) for axis, position in enumerate(positions)]
    axes = [*range(x.rank - rank), *[INDEXED] * rank]
    windows = x.widen().gather([position.broadcast_to(shape) for position in positions], axes)
    return _maximum_and_position(windows, positions, x.shape[-rank:])


def _put_back(
    rank: int, out: Result, values: Tensor, positions: Tensor, combine: str | None
) -> Tensor:
    planes = values.shape[:-rank]
    rows = [*planes, product(values.shape[-rank:])]
    zeros = out.emitter.full([*planes, product(out.shape[-rank:])], 0, values.dtype)
    axes = [*range(len(planes)), INDEXED]
    return zeros.scatter(values.reshape(rows), [positions.reshape(rows)], axes, combine=combine)


def _max_pool_backward(rank: int, out: Result, gradient: Tensor, *others: Tensor) -> Tensor:
    """Every kind of max pool passes its indices last."""
    return _put_back(rank, out, gradient.widen(), others[-1], "sum")


def _max_unpool(rank: int, out: Result, x: Tensor, positions: Tensor, *geometry: object) -> Tensor:
    return _put_back(rank, out, x, positions, None)


def _divisor(
    emitter: Emitter, slides: Sequence[Slide], counts_padding: bool, override: int | None
) -> Operand:
    if override is not None:
        return override
    divisor: Operand = 1
    for axis, slide in enumerate(slides):
        margin, starts = slide.padding if counts_padding else 0, slide.starts(emitter)
        spare = slide.length + slide.padding + margin - slide.reach
        if margin == slide.padding and proves_le(0, spare):
            divisor = divisor * slide.size
        else:
            inside = minimum(starts + slide.size, slide.length + margin) - maximum(starts, -margin)
            divisor = inside.along(axis, len(slides)) * divisor
    return divisor


def _divide(sums: Tensor, divisor: Operand) -> Tensor:
    return sums / sums.emitter.tensor(divisor, sums.dtype)


def _average_pool(
    rank: int,
    out: Result,
    x: Tensor,
    size: PerAxis,
    step: PerAxis = (),
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    counts_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    slides = _slides(rank, x.shape, out.shape, size, step, padding)
    sums = all_windows(x, slides, 0).widen().reduce("sum", range(x.rank, x.rank + rank))
    return _divide(sums.reshape(out.shape), _divisor(out.emitter, slides, counts_padding, divisor))


def _spread_evenly(shares: Tensor, slides: Sequence[Slide]) -> Tensor:
    # The last axis cannot be vectorized, so it goes first, while the tensor is small.
    for axis, slide in reversed(list(enumerate(slides, shares.rank - len(slides)))):
        windows = shares.unsqueeze(axis + 1)
        shares = slide.add_up(windows.broadcast_to(windows.resized(axis + 1, slide.size)), axis)
    return shares


def _average_pool_backward(
    rank: int,
    out: Result,
    gradient: Tensor,
    x: Tensor,
    size: PerAxis,
    step: PerAxis,
    padding: PerAxis,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    slides = _slides(rank, out.shape, gradient.shape, size, step, padding)
    shares = _divide(gradient.widen(), _divisor(out.emitter, slides, counts_padding, divisor))
    return _spread_evenly(shares, slides)


def _even_slides(full: Sequence[Size], pooled: Sequence[Size]) -> list[Slide] | None:
    """An adaptive pool is an ordinary one if its sizes divide the input's."""
    slides = []
    for length, count in zip(full, pooled, strict=True):
        if not (isinstance(length, int) and isinstance(count, int) and count) or length % count:
            return None
        slides.append(Slide(length, count, length // count, length // count))
    return slides


def _adaptive_taps(emitter: Emitter, length: Size, count: Size) -> Taps:
    i, parts = emitter.iota(count), size_max(count, 1)
    shared = math.gcd(length, count) if isinstance(length, int) and isinstance(count, int) else 1
    most = (length - shared + parts - 1) // parts + 1
    return Taps(i * length / parts, ((i + 1) * length + (parts - 1)) / parts, most)


def _equal_weights(taps: Taps, dtype: torch.dtype) -> Tensor:
    return (1 / (taps.end - taps.first).cast(dtype)).unsqueeze(0)


def _adaptive_max_pool(rank: int, out: Result, x: Tensor, counts: object) -> list[Item]:
    plane = x.shape[-rank:]
    if slides := _even_slides(plane, out.shape[-rank:]):
        return _max_pool(rank, out, x, [slide.size for slide in slides])

    # One axis at a time, so that all but the last and smallest step read whole vectors.
    axes = range(x.rank - rank, x.rank)
    peaks = x.widen()
    ranks = _ranks(peaks, [out.emitter.positions(x.shape, axis) for axis in axes], plane)
    for axis in axes:
        positions = _adaptive_taps(out.emitter, x.shape[axis], out.shape[axis]).positions
        windows, shape = peaks.take(axis, positions), peaks.resized(axis, out.shape[axis])
        peaks = windows.reduce("reduce_max", [axis]).reshape(shape)
        ranks = _winning_rank(windows, ranks.take(axis, positions), [axis]).reshape(shape)
    return [peaks, _position_of(ranks)]


def _adaptive_average_pool(rank: int, out: Result, x: Tensor, counts: object) -> Tensor:
    if slides := _even_slides(x.shape[-rank:], out.shape[-rank:]):
        return _average_pool(rank, out, x, [slide.size for slide in slides])
    x = x.widen()
    for axis in range(x.rank - rank, x.rank):
        if x.shape[axis] != out.shape[axis]:
            taps = _adaptive_taps(out.emitter, x.shape[axis], out.shape[axis])
            x = taps.apply(x, axis, _equal_weights(taps, x.dtype))
    return x


def _adaptive_average_pool_backward(rank: int, out: Result, gradient: Tensor, x: Tensor) -> Tensor:
    gradient = gradient.widen()
    if slides := _even_slides(out.shape[-rank:], gradient.shape[-rank:]):
        return _spread_evenly(gradient / product(slide.size for slide in slides), slides)
    for axis in reversed(range(x.rank - rank, x.rank)):
        taps = _adaptive_taps(out.emitter, out.shape[axis], gradient.shape[axis])
        weights = _equal_weights(taps, gradient.dtype)
        gradient = taps.transpose(gradient, axis, weights, out.shape[axis])
    return gradient


def _fractional_max_pool(
    rank: int, out: Result, x: Tensor, size: PerAxis, counts: object, samples: Tensor
) -> list[Item]:
    expect(out, x.dtype.itemsize > 2, "eager places its windows with 16-bit arithmetic")
    channels = x.shape[-rank - 1]
    samples = samples.narrow(0, 0, product(x.shape[: -rank - 1])).narrow(1, 0, channels)
    positions = []
    for axis, width in enumerate(per_axis(size, rank)):
        last, count = x.shape[axis - rank] - width, out.shape[axis - rank]
        # In two dimensions the samples are for the width and the height; in three, in order.
        shift = samples.narrow(2, axis if rank == 3 else 1 - axis, 1).reshape([*x.shape[:-rank], 1])
        pitch = out.emitter.tensor(last, x.dtype) / size_max(count - 1, 1)
        i = out.emitter.iota(count)
        starts = ((i.cast(x.dtype) + shift) * pitch).cast(i.dtype) - (shift * pitch).cast(i.dtype)
        starts = where(i.eq(count - 1), last, starts)
        positions.append(starts.unsqueeze(starts.rank) + out.emitter.iota(width))
    return _max_pool_at(x, positions)


_BY_NAME: dict[str, Lowering] = {
    "max_pool{}d_with_indices": _max_pool,
    "max_pool{}d_with_indices_backward": _max_pool_backward,
    "adaptive_max_pool{}d": _adaptive_max_pool,
    "adaptive_max_pool{}d_backward": _max_pool_backward,
    "fractional_max_pool{}d": _fractional_max_pool,
    "fractional_max_pool{}d_backward": _max_pool_backward,
    "max_unpool{}d": _max_unpool,
    "avg_pool{}d": _average_pool,
    "avg_pool{}d_backward": _average_pool_backward,
    "_adaptive_avg_pool{}d": _adaptive_average_pool,
    "_adaptive_avg_pool{}d_backward": _adaptive_average_pool_backward,
}
for _rank in (2, 3):
    for _name, _lowering in _BY_NAME.items():
        lowers(getattr(aten, _name.format(_rank)).default)(partial(_lowering, _rank))
