"""One row: an engine and a format, in a process of its own, so that no thread pools meet."""

import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch

import fusewright as fw
from bench import quality
from bench.language import llama
from bench.language.models import CAPACITY, Model, tokens, windows
from bench.race import Turn
from bench.timing import Timing

PROMPT = 512
STEPS = 16  # tokens that are decoded in a turn
SEQUENCES = 8
SHORT_PROMPT = 32  # each of those sequences starts with one

_decoders: list[Any] = []  # of a row's process: one for each of its ways
_closing = ExitStack()


class Trial(NamedTuple):
    """A column. Each turn rewinds the slots to `start`, and makes all the calls."""

    title: str
    start: int
    calls: list[dict[int, list[int]]]

    @property
    def tokens_in_a_call(self) -> int:
        return sum(map(len, self.calls[0].values()))


def decoding(depth: int) -> Trial:
    steps = [{0: [token]} for token in tokens()[:STEPS]]
    return Trial(f"after {depth:,}" if depth else "decoding", min(depth, CAPACITY - STEPS), steps)


def prompt() -> Trial:
    return Trial(f"prompt of {PROMPT}", 0, [{0: tokens()[:PROMPT]}])


def together() -> Trial:
    places = range(SHORT_PROMPT, SHORT_PROMPT + STEPS)
    steps = [{slot: [text[i]] for slot, text in _short_texts().items()} for i in places]
    return Trial(f"{SEQUENCES} together", SHORT_PROMPT, steps)


def _short_texts() -> dict[int, list[int]]:
    length = SHORT_PROMPT + STEPS
    return {slot: tokens()[slot * length :][:length] for slot in range(SEQUENCES)}


class Row:
    """Its *ways* are ours, or llama.cpp with and without flash attention."""

    def __init__(self, model: Model, path: Path, settings: Namespace) -> None:
        self.path, self._model, self._settings = path, model, settings
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._ways = 0

    def close(self) -> None:
        self._process.shutdown()

    def start(self, *, alone: bool) -> None:
        """Puts the longest text in slot 0, or else a short prompt in each slot."""
        begin = _start_ours if self.path.suffix == ".fw" else _start_theirs
        self._ways = self._run(begin, self._model, self.path, self._settings, alone)

    def turns_at(self, trial: Trial) -> list[Turn]:
        return [partial(self._run, _time, way, trial) for way in range(self._ways)]

    def divergence(self) -> float | None:
        return None if self._model.sizes else self._run(_divergence, self._model)

    def _run(self, function: Callable[..., Any], *args: Any) -> Any:
        return self._process.submit(function, *args).result()


def _start_ours(model: Model, path: Path, settings: Namespace, alone: bool) -> int:
    _decoders[:] = [fw.load(path, threads=settings.threads).decoder()]
    _fill(_decoders[0], max(settings.depths)) if alone else _fill_each(_decoders[0])
    return len(_decoders)


def _start_theirs(model: Model, path: Path, settings: Namespace, alone: bool) -> int:
    _closing.close()
    _decoders.clear()
    for flash in (True, False):
        room = (1, CAPACITY) if alone else (SEQUENCES, 256)
        decoder = llama.Decoder(path, settings.threads, *room, flash)
        _decoders.append(_closing.enter_context(closing(decoder)))
        decoder.restore(0, long_text(model, settings, flash)) if alone else _fill_each(decoder)
    return len(_decoders)


def long_text(model: Model, settings: Namespace, flash: bool) -> Path:
    """llama.cpp's cache after the longest text, which takes it minutes to read.

    All formats start from this one, since the values in a cache do not change the speed.
    """
    depth = max(settings.depths)

    def write(path: Path) -> None:
        with closing(llama.Decoder(model.gguf("Q4_0"), settings.threads, 1, CAPACITY, flash)) as it:
            _fill(it, max(depth, STEPS))
            it.save(0, path)

    return model.kept(f"{depth}-{'flash' if flash else 'plain'}.cache", write)


def _fill(decoder: Any, length: int) -> None:
    text = list(islice(cycle(tokens()), length))
    for start in range(0, length, PROMPT):
        decoder.advance({0: text[start : start + PROMPT]})


def _fill_each(decoder: Any) -> None:
    decoder.advance({slot: text[:SHORT_PROMPT] for slot, text in _short_texts().items()})


def _time(way: int, trial: Trial, _duration: float) -> Timing:
    decoder, times = _decoders[way], []
    for slot in trial.calls[0]:
        decoder.rewind(slot, trial.start)
    for call in trial.calls:
        began = time.perf_counter()
        decoder.advance(call)
        times.append(time.perf_counter() - began)
    return Timing(median(times), min(times))


def _divergence(model: Model) -> float:
    decoder, means = _decoders[0], []
    for window, exact in zip(windows(), np.load(model.exact_logits()), strict=True):
        decoder.rewind(0, 0)
        logits = decoder.advance({0: window}, every=True)[0]
        means.append(quality.divergence(torch.tensor(logits), torch.tensor(exact)))
    return sum(means) / len(means)
