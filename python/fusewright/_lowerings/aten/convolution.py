"""Convolution, plain and transposed, and its gradients.

Here every tensor has an axis for the groups: images are [n, group, channel, ...], and filters
[group, filter, channel, ...].
"""

import functools
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from fusewright._lowerings.expectations import expect, expect_shape
from fusewright._lowerings.regions import either
from fusewright._lowerings.registry import Item, Result, aten, lowers
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Tensor, concat
from fusewright._native import equal
from fusewright._torch.dtypes import DTYPES

_SPATIAL = 3  # the first spatial axis


class _Sliding(NamedTuple):
    """Along one axis, tap j of window i is at i * step + j * dilation - padding."""

    step: Size
    dilation: Size
    padding: Size


def _convolve(
    x: Tensor,
    w: Tensor,
    slidings: Sequence[_Sliding],
    extents: Sequence[Size],
    *,
    may_flatten_images: bool = False,
) -> Tensor:
    """src/graph/convolution.h chooses the algorithm. The result may be in the compute type."""
    y = x.builder.convolution(x.value, w.value, slidings, extents, may_flatten_images)
    return x.derived(y, DTYPES[x.builder.dtype(y)])


def _convolve_transposed(
    x: Tensor, w: Tensor, slidings: Sequence[_Sliding], extents: Sequence[Size]
) -> Tensor:
    """The adjoint of `_convolve` with these filters.

    Along an axis, the output positions that are equal modulo the step form a *phase*. Each phase
    is a plain convolution with every step-th tap, so nothing is multiplied by inserted zeros.
    """
    slidings, rank = list(slidings), x.rank
    for axis, (step, dilation, padding) in enumerate(slidings, _SPATIAL):
        has_phases = dilation == 1 and isinstance(step, int) and isinstance(w.shape[axis], int)
        if step != 1 and not has_phases:
            spread = x.unsqueeze(axis + 1).pad(axis + 1, 0, step - 1)
            x = spread.reshape(x.resized(axis, x.shape[axis] * step))
            slidings[axis - _SPATIAL] = _Sliding(1, dilation, padding)

    # Only those positions of each phase that reach past the padding.
    skipped = [s.padding // s.step for s in slidings]
    lengths = [
        (extent + s.padding + s.step - 1) // s.step - first
        for extent, s, first in zip(extents, slidings, skipped, strict=True)
    ]
    phases = _phases(x, w.move_axis(2, 1), slidings, skipped, lengths)
    pairs = zip(range(rank, phases.rank), range(_SPATIAL, rank), strict=True)
    woven = phases.permute([*range(_SPATIAL), *(axis for pair in pairs for axis in pair)])
    y = woven.reshape(
        [*phases.shape[:_SPATIAL], *(n * s.step for n, s in zip(lengths, slidings, strict=True))]
    )
    for axis, (extent, sliding) in enumerate(zip(extents, slidings, strict=True), _SPATIAL):
        y = y.narrow(axis, sliding.padding % sliding.step, extent)
    return y


def _phases(
    x: Tensor,
    w: Tensor,
    slidings: Sequence[_Sliding],
    skipped: Sequence[Size],
    lengths: Sequence[Size],
) -> Tensor:
    """[n, group, filter, phase..., position...]. Each level adds an axis of phases to `w`."""
    rank, done = x.rank, w.rank - x.rank
    axis, phases = _SPATIAL + done, w.shape[rank:]
    if axis == rank:
        filters = w.permute([0, 1, *range(rank, w.rank), *range(2, rank)]).reshape(
            [w.shape[0], w.shape[1] * product(phases), *w.shape[2:rank]]
        )
        plain = [
            _Sliding(1, s.dilation, (n - 1) * s.dilation - first)
            for s, n, first in zip(slidings, w.shape[_SPATIAL:rank], skipped, strict=True)
        ]
        y = _convolve(x, filters, plain, lengths).cast(x.dtype)
        return y.reshape([*x.shape[:2], w.shape[1], *phases, *lengths])

    # The first few phases have one tap more than the others.
    step, taps = slidings[done].step, w.shape[axis]
    pieces = []
    for first, count, own_taps in (
        (0, taps % step, taps // step + 1),
        (taps % step, step - taps % step, taps // step),
    ):
        if count == 0:
            continue
        if own_taps == 0:
            later = [s.step for s in slidings[done + 1 :]]
            shape = [*x.shape[:2], w.shape[1], *phases, count, *later, *lengths]
            pieces.append(x.emitter.full(shape, 0, x.dtype))
        else:
            own = w.narrow(axis, first, (own_taps - 1) * step + count).windows(axis, count, step)
            backward = own.narrow(axis, own_taps - 1, own_taps, -1)
            pieces.append(_phases(x, backward, slidings, skipped, lengths))
    return concat(pieces, axis)


def _filter_gradient(
    x: Tensor, gradient: Tensor, slidings: Sequence[_Sliding], taps: Sequence[Size]
) -> Tensor:
    y = x.builder.filter_gradient(x.value, gradient.value, slidings, taps)
    return x.derived(y, DTYPES[x.builder.dtype(y)])


def _for_usual_taps(compute: Callable[..., Tensor], weight: Tensor, *others: Tensor) -> Tensor:
    """`compute(weight, *others)`, in a version of its own for the traced height and width.

    Those seldom vary even if they are dynamic, and the fast schedules unroll a filter's taps.
    """
    taps = weight.shape[2:]
    usual = [n if isinstance(n, int) else weight.emitter.sizes.traced_value(n) for n in taps]
    known = [n for n in usual if n is not None]
    if list(taps) == known or len(known) < len(taps):
        return compute(weight, *others)
    return either(
        functools.reduce(operator.and_, map(equal, taps, known)),
        lambda w, *rest: [compute(w.reshape([*w.shape[:2], *known]), *rest).widen()],
        lambda *operands: [compute(*operands).widen()],
        [weight, *others],
    )[0]


def _split(x: Tensor, axis: int, groups: Size) -> Tensor:
    return x.reshape([*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]])


def _channels_and_filters(weight: Tensor, transposed: bool, groups: Size) -> tuple[Size, Size]:
    outer, inner = weight.shape[0], weight.shape[1] * groups
    return (outer, inner) if transposed else (inner, outer)


def _slidings(x: Tensor, *lists: Sequence[Size]) -> list[_Sliding]:
    """One number in a list stands for every axis."""
    full = [list(sizes) * (x.rank - 2) if len(sizes) == 1 else sizes for sizes in lists]
    return [_Sliding(*sizes) for sizes in zip(*full, strict=True)]


@lowers(aten.convolution.default, aten._convolution.default)
def convolution(
    out: Result,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    steps: Sequence[Size],
    paddings: Sequence[Size],
    dilations: Sequence[Size],
    transposed: bool,
    output_padding: object,
    groups: Size,
    *for_cudnn: bool,
) -> Tensor:
    dtypes = {t.dtype for t in (x, weight, bias) if t is not None}
    expect(out, len(dtypes) == 1, "its operands differ in dtype")
    expect(out, 0 not in weight.shape, "there is no kernel for empty filters")
    channels, _ = _channels_and_filters(weight, transposed, groups)
    expect_shape(out, x.shape[1:2], [channels], "the filters expect other channels")
    x = x.reshape(x.resized(1, channels))

    compute = _convolve_transposed if transposed else partial(_convolve, may_flatten_images=True)
    slidings = _slidings(x, steps, dilations, paddings)

    def convolve(w: Tensor, x: Tensor) -> Tensor:
        y = compute(_split(x, 1, groups), _split(w, 0, groups), slidings, out.shape[2:])
        return y.reshape(out.shape)

    y = _for_usual_taps(convolve, weight, x)
    if bias is None:
        return y
    expect_shape(out, bias.shape, out.shape[1:2], "the bias must have one element for each filter")
    return y + bias.cast(y.dtype).along(1, y.rank)


@lowers(aten.convolution_backward.default)
def convolution_backward(
    out: Result,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_shape: object,
    steps: Sequence[Size],
    paddings: Sequence[Size],
    dilations: Sequence[Size],
    transposed: bool,
    output_padding: object,
    groups: Size,
    wanted: Sequence[bool],
) -> tuple[Item, ...]:
    expect(out, 0 not in weight.shape, "there is no kernel for empty filters")
    slidings = _slidings(x, steps, dilations, paddings)
    # Tracing may have another formula for the same size: 4 * (n // 4) after a pixel shuffle.
    channels, filters = _channels_and_filters(weight, transposed, groups)
    adjoint = _convolve if transposed else _convolve_transposed

    def operands(x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        dy = gradient.reshape([x.shape[0], filters, *gradient.shape[2:]])
        return _split(x.reshape(x.resized(1, channels)), 1, groups), _split(dy, 1, groups)

    def for_input(w: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        dx = adjoint(operands(x, gradient)[1], _split(w, 0, groups), slidings, x.shape[2:])
        return dx.reshape(x.shape)

    def for_filters(w: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        wide, narrow = operands(x, gradient)[:: -1 if transposed else 1]
        return _filter_gradient(wide, narrow, slidings, w.shape[2:]).reshape(weight.shape)

    return (
        lambda: _for_usual_taps(for_input, weight, x, gradient),
        lambda: _for_usual_taps(for_filters, weight, x, gradient),
        gradient.widen().reduce("sum", [0, *range(2, x.rank)]),
    )
