"""Reading sound as one channel at a model's rate, and cutting it where it is quiet."""

import io
import os
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError
from fusewright._tasks.pipeline import missing_library

Samples: TypeAlias = NDArray[np.float32]

_RATES = range(1_000, 768_001)
_MOST_CHANNELS = 64
# A cut falls in the last fifth of a window, in the middle of its quietest 0.2 seconds.
_SEARCHED_SHARE, _PAUSE_SECONDS = 0.2, 0.2


def read_sound(
    sound: Any,
    rate: int,
    own_rate: int | None,
    most_seconds: float,
    warn: Callable[[str], None] = warnings.warn,
) -> Samples:
    """From a path, a file's bytes, or samples at `own_rate`, which by default is `rate`."""
    samples: Samples
    if not isinstance(sound, str | os.PathLike | bytes | bytearray):
        samples = _from_array(sound, rate, rate if own_rate is None else own_rate)
    elif own_rate is not None:
        raise InvalidInputError("sampling_rate is for samples: a file knows its own")
    elif isinstance(sound, bytes | bytearray):
        samples = _ffmpeg().decode(io.BytesIO(sound), "the sound", rate, most_seconds, warn)
    else:
        with open(sound, "rb") as file:
            samples = _ffmpeg().decode(file, os.fspath(sound), rate, most_seconds, warn)
    if not samples.size:
        raise InvalidInputError("the sound is empty")
    if not np.isfinite(samples).all():
        raise InvalidInputError("the sound has samples that are NaN or infinite")
    return samples


def windows(samples: Samples, rate: int, length: int) -> list[slice]:
    """Stretches of at most `length` samples that cover the sound, and seldom part a word."""
    searched = int(length * _SEARCHED_SHARE)
    pause = max(min(int(rate * _PAUSE_SECONDS), searched // 2), 1)
    found, start = [], 0
    while len(samples) - start > length:
        first = start + length - searched
        energy = np.square(samples[first : first + searched], dtype=np.float64).cumsum()
        cut = first + int((energy[pause:] - energy[:-pause]).argmin()) + pause // 2
        found.append(slice(start, cut))
        start = cut
    return [*found, slice(start, len(samples))]


def _from_array(sound: Any, rate: int, own_rate: object) -> Samples:
    try:
        x = np.asarray(sound)
    except ValueError:
        raise InvalidInputError(
            "the sound's channels differ in length; for several sounds, call once for each"
        ) from None
    if x.ndim not in (1, 2) or x.dtype.kind not in "fi" or x.dtype == np.int64:
        raise InvalidInputError(
            f"the sound is {x.dtype}{list(x.shape)}, expected a path, a file's bytes, or samples "
            "of floats, int16 or int32"
        )
    if not isinstance(own_rate, int | np.integer) or own_rate not in _RATES:
        raise InvalidInputError(f"sampling_rate is {own_rate!r}, expected 1000 to 768000")
    if x.ndim == 2 and min(x.shape) > _MOST_CHANNELS:
        raise InvalidInputError(f"the sound is {list(x.shape)}: neither axis can be its channels")
    if x.dtype.kind == "i":
        x = x / -float(np.iinfo(x.dtype).min)
    if x.ndim == 2 and x.size:
        x = x.mean(axis=int(np.argmin(x.shape)))
    mono = np.ascontiguousarray(x, np.float32).ravel()
    if own_rate == rate or not mono.size:
        return mono
    resampled: Samples = _ffmpeg().resample(mono, int(own_rate), rate)
    return resampled


def _ffmpeg() -> Any:
    """Samples at the model's own rate need no library."""
    try:
        from fusewright._tasks import ffmpeg
    except ModuleNotFoundError as error:
        raise missing_library(error, "reading sound") from error
    return ffmpeg
