"""One row: an engine and a format, in a process of its own, so that no thread pools meet."""

import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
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

PROMPT = 512
STEPS = 16  # tokens that are decoded in a round
SEQUENCES = 8
SHORT_PROMPT = 32  # each of those sequences starts with one


class Figures(NamedTuple):
    bytes: int
    rates: dict[str, float]
    """Tokens a second, by the column's title."""
    divergence: float | None


def after(depth: int) -> str:
    return f"after {depth:,}" if depth else "decoding"


def ours(model: Model, path: Path, settings: Namespace) -> Figures:
    decoder = fw.load(path, threads=settings.threads).decoder()
    _fill(decoder, max(settings.depths))
    rates = dict(_alone(decoder, settings))
    divergence = _divergence(decoder, model)
    return Figures(path.stat().st_size, rates | dict(_together(decoder, settings)), divergence)


def theirs(model: Model, path: Path, settings: Namespace) -> Figures:
    """Each figure is the better of those with and without flash attention."""
    runs, divergences = [], []
    for flash in (True, False):
        with closing(llama.Decoder(path, settings.threads, 1, CAPACITY, flash)) as decoder:
            decoder.restore(0, long_text(model, settings, flash))
            rates = dict(_alone(decoder, settings))
            divergences.append(_divergence(decoder, model) if flash else None)
        with closing(llama.Decoder(path, settings.threads, SEQUENCES, 256, flash)) as decoder:
            runs.append(rates | dict(_together(decoder, settings)))
    best = {title: max(run[title] for run in runs) for title in runs[0]}
    return Figures(path.stat().st_size, best, divergences[0])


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


def _alone(decoder: Any, settings: Namespace) -> Iterator[tuple[str, float]]:
    """Slot 0 holds the longest text, and is rewound to each shorter one."""
    for depth in sorted(settings.depths, reverse=True):
        start = min(depth, CAPACITY - STEPS)
        steps = [{0: [token]} for token in tokens()[:STEPS]]
        yield after(depth), 1 / _seconds(decoder, start, steps, settings.rounds)
    prompt = [{0: tokens()[:PROMPT]}]
    yield f"prompt of {PROMPT}", PROMPT / _seconds(decoder, 0, prompt, settings.rounds)


def _together(decoder: Any, settings: Namespace) -> Iterator[tuple[str, float]]:
    length = SHORT_PROMPT + STEPS
    texts = {slot: tokens()[slot * length :][:length] for slot in range(SEQUENCES)}
    decoder.rewind(0, 0)
    decoder.advance({slot: text[:SHORT_PROMPT] for slot, text in texts.items()})
    steps = [{slot: [text[i]] for slot, text in texts.items()} for i in range(SHORT_PROMPT, length)]
    seconds = _seconds(decoder, SHORT_PROMPT, steps, settings.rounds)
    yield f"{SEQUENCES} together", SEQUENCES / seconds


def _seconds(decoder: Any, start: int, calls: list[dict[int, list[int]]], rounds: int) -> float:
    """The median time of a call. Each round makes them all, from the length `start`."""
    times = []
    for _ in range(rounds):
        for slot in calls[0]:
            decoder.rewind(slot, start)
        for call in calls:
            began = time.perf_counter()
            decoder.advance(call)
            times.append(time.perf_counter() - began)
    return median(times)


def _divergence(decoder: Any, model: Model) -> float | None:
    if model.sizes:
        return None
    means = []
    for window, exact in zip(windows(), np.load(model.exact_logits()), strict=True):
        decoder.rewind(0, 0)
        logits = decoder.advance({0: window}, every=True)[0]
        means.append(quality.divergence(torch.tensor(logits), torch.tensor(exact)))
    return sum(means) / len(means)
