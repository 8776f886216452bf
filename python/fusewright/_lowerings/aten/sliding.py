"""Sliding windows over the last axes of a tensor, and the ops that materialize them."""

from collections.abc import Sequence
from dataclasses import dataclass

from fusewright._lowerings.aten.taps import add_at
from fusewright._lowerings.registry import Result, aten, lowers
from fusewright._lowerings.shapes import Size
from fusewright._lowerings.tensor import Emitter, Operand, Tensor
from fusewright._native import size_max


@dataclass(frozen=True)
class Slide:
    """How `count` windows lie along an axis of `length`. The last may reach past the padding."""

    length: Size
    count: Size
    size: int
    step: int
    padding: int = 0
    dilation: int = 1

    @property
    def reach(self) -> Size:
        """The distance from the start of the padding to the end of the last window."""
        return (self.count - 1) * self.step + (self.size - 1) * self.dilation + 1

    def starts(self, emitter: Emitter) -> Tensor:
        return emitter.iota(self.count) * self.step - self.padding

    def positions(self, emitter: Emitter) -> Tensor:
        """The input indices, as [count, size]. Those in the padding are < 0 or >= `length`."""
        return self.starts(emitter).unsqueeze(1) + emitter.iota(self.size) * self.dilation

    def padded(self, x: Tensor, axis: int, fill: Operand) -> Tensor:
        overhang = size_max(self.reach - self.padding - self.length, 0)
        return x.pad(axis, self.padding, overhang, fill)

    def windows(self, padded: Tensor, axis: int) -> Tensor:
        """A view in which `axis` counts the windows, and a new last axis runs through each."""
        return padded.windows(axis, self.size, self.step, self.dilation).narrow(axis, 0, self.count)

    def add_up(self, windows: Tensor, axis: int) -> Tensor:
        """Overlap-add, the transpose of `windows`. The windows' axes are `axis` and the next."""
        if (self.step, self.dilation) == (self.size, 1):
            joined = (*windows.shape[:axis], self.reach, *windows.shape[axis + 2 :])
            sums = windows.reshape(joined)
        else:
            sums = add_at(windows, axis, self.positions(windows.emitter) + self.padding, self.reach)
        return sums.pad(axis, -self.padding, self.length + self.padding - self.reach)


def per_axis(values: Sequence[int] | int, rank: int) -> list[int]:
    """One value for each axis. A single value is repeated."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * rank if len(listed) == 1 else listed


def all_windows(x: Tensor, slides: Sequence[Slide], fill: Operand) -> Tensor:
    """The windows along all sliding axes, as [..., *counts, *sizes]."""
    axes = list(enumerate(slides, x.rank - len(slides)))
    for axis, slide in axes:
        x = slide.padded(x, axis, fill)
    for axis, slide in axes:
        x = slide.windows(x, axis)
    return x


def _patches(image: Sequence[Size], *geometry: Sequence[int]) -> list[Slide]:
    slides = []
    for length, size, dilation, padding, step in zip(
        image, *(per_axis(values, 2) for values in geometry), strict=True
    ):
        count = (length + 2 * padding - (size - 1) * dilation - 1) // step + 1
        slides.append(Slide(length, count, size, step, padding, dilation))
    return slides


@lowers(aten.im2col.default)
def image_to_columns(out: Result, x: Tensor, *geometry: Sequence[int]) -> Tensor:
    windows, rows = all_windows(x, _patches(x.shape[-2:], *geometry), 0), x.rank - 2
    return windows.permute([*range(rows), rows + 2, rows + 3, rows, rows + 1]).reshape(out.shape)


@lowers(aten.col2im.default)
def columns_to_image(
    out: Result, x: Tensor, image: Sequence[Size], *geometry: Sequence[int]
) -> Tensor:
    (down, across), rows = _patches(out.shape[-2:], *geometry), len(out.shape) - 2
    x = x.widen().reshape([*out.shape[:rows], down.size, across.size, down.count, across.count])
    windows = x.permute([*range(rows), rows + 2, rows, rows + 3, rows + 1])
    return down.add_up(across.add_up(windows, rows + 2), rows)


@lowers(aten.unfold_backward.default)
def unfold_backward(
    out: Result, gradient: Tensor, shape: Sequence[Size], dim: int, size: int, step: int
) -> Tensor:
    if not shape:
        return gradient.widen().reduce("sum", range(gradient.rank))
    axis = dim % len(shape)
    slide = Slide(out.shape[axis], gradient.shape[axis], size, step)
    return slide.add_up(gradient.widen().move_axis(gradient.rank - 1, axis + 1), axis)
