"""Decoding and resampling sound, through PyAV."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, groupby
from typing import Any, BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError

# Formats that hold their own sound. Others, such as playlists, would make FFmpeg open more files.
_FORMATS = "aac,ac3,aiff,amr,asf,au,avi,caf,flac,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav,wv"
# Before release 19, a tag that is not UTF-8 is an error by default.
_LENIENCE: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


def decode(
    file: BinaryIO, name: str, rate: int, most_seconds: float, warn: Callable[[str], None]
) -> NDArray[np.float32]:
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    try:
        with av.open(file, "r", options=options, **_LENIENCE) as container:
            if not container.streams.audio:
                raise InvalidInputError(f"{name} has no track of sound")
            return _resample(_frames(container, name, warn), rate, most_seconds)
    except InvalidInputError:
        raise
    except (av.FFmpegError, ValueError, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidInputError(f"{name} cannot be read as sound: {cause}") from None


def _frames(
    container: av.container.InputContainer, name: str, warn: Callable[[str], None]
) -> Iterator[av.AudioFrame]:
    """As in FFmpeg's command, a bad packet is skipped. Tags amid or after an MP3 are such."""
    damage, has_sound = None, False
    for packet in container.demux(container.streams.audio[0]):
        try:
            for frame in packet.decode():
                has_sound = True
                yield frame
        except av.InvalidDataError as error:
            damage = error
    if damage and not has_sound:
        raise damage
    if damage:
        warn(f"{name} has parts that are not sound, which are skipped")


def resample(samples: NDArray[np.float32], own_rate: int, rate: int) -> NDArray[np.float32]:
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = own_rate
    return _resample([frame], rate, math.inf)


def _resample(
    frames: Iterable[av.AudioFrame], rate: int, most_seconds: float
) -> NDArray[np.float32]:
    parts, count = [np.empty(0, np.float32)], 0
    # Files that were joined may differ in these, and a resampler takes only one kind.
    for _, alike in groupby(frames, lambda x: (x.sample_rate, x.layout.name, x.format.name)):
        resampler = av.AudioResampler("flt", rate=rate)
        for each in chain.from_iterable(map(resampler.resample, chain(alike, [None]))):
            parts.append(each.to_ndarray().reshape(each.samples, -1).mean(axis=1))
            count += each.samples
            if count > most_seconds * rate:
                raise InvalidInputError(f"the sound lasts over {most_seconds:g} seconds")
    return np.concatenate(parts)
