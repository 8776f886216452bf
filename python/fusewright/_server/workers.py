"""Each model runs on a thread of its own, which batches what has arrived in the meantime."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from queue import SimpleQueue
from typing import TypeAlias, TypeVar

import numpy as np

from fusewright._server.metrics import Metrics
from fusewright._server.settings import Limits
from fusewright._tasks.base import Pipeline
from fusewright._tasks.batch import Batch, Generation
from fusewright._tasks.encoders import Encoder, Floats
from fusewright._tasks.reading import Route
from fusewright._tasks.speech import (
    WINDOWS_PER_BATCH,
    Generator,
    Labeller,
    Recognizer,
    Transcript,
    Transcription,
)
from fusewright._tasks.tokenizer import Row
from fusewright._tasks.writer import Writer

_T = TypeVar("_T")
News: TypeAlias = AsyncIterator[tuple[int, str, str | None]]
"""A generation's number, more of its text, and why it ends if it does."""


class Worker:
    """Makes a model's calls one after another."""

    def __init__(self, name: str, model: Pipeline, limits: Limits, metrics: Metrics) -> None:
        self.name, self.model, self._metrics = name, model, metrics
        self._batch_size = metrics.batch_size.labels(name)
        self._thread = ThreadPoolExecutor(1, "fusewright-model")
        model.trusts_text = False

    async def call(self, function: Callable[[], _T]) -> _T:
        """A call that is cancelled before its turn is never made."""
        return await asyncio.wrap_future(self._thread.submit(function))

    def count(self, kind: str, tokens: int) -> None:
        self._metrics.tokens.labels(self.name, kind).inc(tokens)


@dataclass(frozen=True)
class _Part:
    """One batch of one request's rows."""

    route: Route
    rows: list[Row]
    result: asyncio.Future[Floats]


class EncoderWorker(Worker):
    model: Encoder

    def __init__(self, name: str, model: Encoder, limits: Limits, metrics: Metrics) -> None:
        super().__init__(name, model, limits, metrics)
        self._waiting: SimpleQueue[_Part] = SimpleQueue()

    async def run(self, route: Route, rows: Sequence[Row]) -> Floats:
        """A large request goes a batch at a time, so that others pass it and it can be dropped."""
        loop, batches, results = asyncio.get_running_loop(), list(route.batches(rows)), []
        for batch in batches:
            part = _Part(route, [rows[i] for i in batch], loop.create_future())
            self._waiting.put(part)
            self._thread.submit(self._run_waiting, loop)
            results.append(await part.result)
        self.count("input", sum(len(row.ids) for row in rows))
        ordered: Floats = np.concatenate(results)[np.concatenate(batches).argsort()]
        return ordered

    def _run_waiting(self, loop: asyncio.AbstractEventLoop) -> None:
        groups: dict[int, list[_Part]] = defaultdict(list)
        while not self._waiting.empty():
            if not (part := self._waiting.get()).result.cancelled():
                groups[id(part if part.route.sees_padding else part.route)].append(part)
        for parts in groups.values():
            loop.call_soon_threadsafe(_settle, parts, self._outcomes(parts))

    def _outcomes(self, parts: list[_Part]) -> list[Floats | Exception]:
        """After an error each part runs alone, so that it fails only the request that caused it."""
        rows = [row for part in parts for row in part.rows]
        try:
            results = self.model.run(parts[0].route, rows)
        except Exception as error:
            if len(parts) == 1:
                return [error]
            return [outcome for part in parts for outcome in self._outcomes([part])]
        self._batch_size.observe(len(rows))
        ends = accumulate((len(part.rows) for part in parts), initial=0)
        return [results[start:end] for start, end in pairwise(ends)]


def _settle(parts: list[_Part], outcomes: list[Floats | Exception]) -> None:
    for part, outcome in zip(parts, outcomes, strict=True):
        if part.result.cancelled():
            continue
        if isinstance(outcome, Exception):
            part.result.set_exception(outcome)
        else:
            part.result.set_result(outcome)


class GenerationWorker(Worker):
    """All requests' generations share the model's steps."""

    def __init__(self, name: str, model: Pipeline, limits: Limits, metrics: Metrics) -> None:
        super().__init__(name, model, limits, metrics)
        self._batch = Batch(model.program, limits.max_batch, limits.prefix_cache)
        self._listeners: dict[Generation, tuple[asyncio.Event, bool]] = {}
        """For each generation, its request's event, and whether that is set at every token."""

    @contextmanager
    def running(self, generations: Sequence[Generation], *, streams: bool) -> Iterator[News]:
        """The generations stop at the end, if they have not finished."""
        changed = asyncio.Event()
        self._listeners |= dict.fromkeys(generations, (changed, streams))
        try:
            with self._batch.running(generations):
                self._thread.submit(self._run_until_idle, asyncio.get_running_loop())
                yield _news(generations, changed)
        finally:
            for generation in generations:
                del self._listeners[generation]
                self.count("input", generation.input_tokens)
                self.count("reused", generation.reused_tokens)
                self.count("generated", len(generation.tokens))

    def _run_until_idle(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._batch.is_idle:
            self._tell(self._batch.step(), loop)

    def _tell(self, advanced: list[Generation], loop: asyncio.AbstractEventLoop) -> None:
        if advanced:
            self._batch_size.observe(len(advanced))
        listeners = [(each, self._listeners.get(each)) for each in advanced]
        if events := [x[0] for each, x in listeners if x and (x[1] or each.outcome)]:
            loop.call_soon_threadsafe(_set_all, events)


class SpeechWorker(Worker, ABC):
    """A request goes a few windows at a time, so that others pass it and it can be dropped."""

    model: Recognizer

    def __init__(self, name: str, model: Recognizer, limits: Limits, metrics: Metrics) -> None:
        super().__init__(name, model, limits, metrics)
        model.most_seconds = limits.max_sound
        # An hour of samples takes 230 MB, so no more sounds are decoded than can run together.
        self._room = asyncio.Semaphore(WINDOWS_PER_BATCH)

    @abstractmethod
    async def transcribe(self, sound: bytes, language: str | None) -> Transcript: ...

    @asynccontextmanager
    async def _listening(self, sound: bytes) -> AsyncIterator[Transcription]:
        async with self._room:
            yield await asyncio.to_thread(self.model.listen, sound)


class LabellingWorker(SpeechWorker):
    """Each window runs alone, since the model would hear a batch's padding."""

    model: Labeller

    async def transcribe(self, sound: bytes, language: str | None) -> Transcript:
        self.model.check(language)
        async with self._listening(sound) as work:
            for span in work.unheard:
                await self.call(partial(self.model.label, work, span))
            return self.model.transcript(work)


class PromptingWorker(SpeechWorker, GenerationWorker):
    """Each window is a generation."""

    model: Generator

    async def transcribe(self, sound: bytes, language: str | None) -> Transcript:
        prompting = self.model.prompting(language)
        async with self._listening(sound) as work:
            for generations in self.model.rounds(work, prompting):
                with self.running(generations, streams=False) as news:
                    async for _ in news:
                        pass
            return self.model.transcript(work)


async def _news(generations: Sequence[Generation], changed: asyncio.Event) -> News:
    unfinished = dict(enumerate(generations))
    while unfinished:
        await changed.wait()
        changed.clear()
        for number, generation in list(unfinished.items()):
            text, reason = generation.take()
            if reason:
                del unfinished[number]
            if text or reason:
                yield number, text, reason


def _set_all(events: list[asyncio.Event]) -> None:
    for event in events:
        event.set()


def worker_for(name: str, model: Pipeline, limits: Limits, metrics: Metrics) -> Worker:
    if isinstance(model, Encoder):
        return EncoderWorker(name, model, limits, metrics)
    if isinstance(model, Writer):
        return GenerationWorker(name, model, limits, metrics)
    if isinstance(model, Generator):
        return PromptingWorker(name, model, limits, metrics)
    if isinstance(model, Labeller):
        return LabellingWorker(name, model, limits, metrics)
    return Worker(name, model, limits, metrics)
