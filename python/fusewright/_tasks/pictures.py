"""Reading pictures, and turning them into a model's pixels as its image processor does."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from fusewright._base.errors import InvalidInputError
from fusewright._base.progress import tracked

PICTURES_ASSET = "pictures.json"
"""The fields of `Preprocessing`."""

Pixels: TypeAlias = NDArray[np.float32]
Size: TypeAlias = tuple[int, int]
"""A width and a height."""

# Pillow also knows formats for which it would run other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "GIF", "BMP", "TIFF", "PPM")
# So many pictures are decoded at a time, and a pass takes those of one size up to so many pixels.
_PICTURES_PER_STEP, _PIXELS_PER_PASS = 8, 2**19
_MOST_RESIZED_PIXELS = 2**26


def listed(pictures: Any) -> list[Any]:
    is_batch = isinstance(pictures, np.ndarray) and pictures.ndim == 4
    return list(pictures) if is_batch or isinstance(pictures, list | tuple) else [pictures]


def read_picture(source: Any) -> Image.Image:
    """Upright and in RGB, from a path, bytes, a Pillow image or uint8[height, width, channels].

    What is transparent lies on white.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the image"
    try:
        picture = ImageOps.exif_transpose(_open(source))
        if picture.mode.startswith(("I", "F")):
            picture = _narrowed(picture)
        if picture.has_transparency_data:
            white = Image.new("RGBA", picture.size, "white")
            picture = Image.alpha_composite(white, picture.convert("RGBA"))
        if 0 in picture.size:
            raise ValueError("it is empty")
        return picture.convert("RGB")
    except FileNotFoundError:
        raise
    except (OSError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError) as error:
        is_unknown = isinstance(error, UnidentifiedImageError)
        cause = f"it is not one of {', '.join(_FORMATS)}" if is_unknown else error
        raise InvalidInputError(f"{name} cannot be read as an image: {cause}") from None


def _narrowed(picture: Image.Image) -> Image.Image:
    """In 8 bits. Modes of 32 bits have no range of their own, so their values tell it."""
    values = np.asarray(picture)
    if picture.mode.startswith("I;16") or values.max() >= 256:
        values = values // 256
    elif picture.mode == "F" and values.max() <= 1:
        values = (values * 255).round()
    if not (values.min() >= 0 and values.max() < 256):
        raise ValueError("its values are not from 0 to 65535")
    return Image.fromarray(values.astype(np.uint8))


def _open(source: Any) -> Image.Image:
    if isinstance(source, Image.Image):
        return source
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.ndim in (2, 3):
        return Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    if isinstance(source, str | os.PathLike):
        with open(source, "rb") as file:
            source = file.read()
    if not isinstance(source, bytes | bytearray):
        raise TypeError("expected a path, bytes, a Pillow image or uint8[height, width, channels]")
    return Image.open(io.BytesIO(source), formats=_FORMATS)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Resizing, a crop of the middle, and a scale and an offset for each channel."""

    size: Size | None = None
    """If it is set, the aspect ratio is not kept."""
    shortest_edge: int | None = None
    longest_edge: int | None = None
    resample: int
    crop: Size | None = None
    scales: Sequence[float]
    offsets: Sequence[float]

    def __call__(self, picture: Image.Image) -> Pixels:
        """[channels, height, width]"""
        width, height = self._resized(picture.size)
        if width * height > _MOST_RESIZED_PIXELS:
            raise InvalidInputError(f"an image would have {width} x {height} pixels, too many")
        picture = picture.convert("L") if len(self.scales) == 1 else picture
        picture = picture.resize((width, height), self.resample)
        if self.crop:
            left, top = (width - self.crop[0]) // 2, (height - self.crop[1]) // 2
            picture = picture.crop((left, top, left + self.crop[0], top + self.crop[1]))
        planes = np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1)
        pixels: Pixels = planes.astype(np.float32, order="C")
        pixels *= np.array(self.scales, np.float32)[:, None, None]
        pixels += np.array(self.offsets, np.float32)[:, None, None]
        return pixels

    def batches(self, name: str, sources: Sequence[Any]) -> Iterator[tuple[list[Size], Pixels]]:
        """In order, the pictures' own sizes and their pixels. None is padded."""
        for first in tracked(name, range(0, len(sources), _PICTURES_PER_STEP)):
            pictures = map(read_picture, sources[first : first + _PICTURES_PER_STEP])
            prepared = [(picture.size, self(picture)) for picture in pictures]
            for (_, height, width), group in groupby(prepared, lambda each: each[1].shape):
                sizes, pixels = zip(*group, strict=True)
                count = max(_PIXELS_PER_PASS // (height * width), 1)
                for i in range(0, len(sizes), count):
                    yield list(sizes[i : i + count]), np.stack(pixels[i : i + count])

    def _resized(self, size: Size) -> Size:
        if not self.shortest_edge:
            return self.size or size
        short, long = sorted(size)
        exact: float = self.shortest_edge
        if self.longest_edge and long / short * exact > self.longest_edge:
            exact = self.longest_edge * short / long
        if round(exact) != short:
            short, long = max(round(exact), 1), int(exact * long / short)
        return (short, long) if size[0] < size[1] else (long, short)
