"""The pipelines of speech recognizers: those that generate text, and those that label frames."""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from threading import Event
from typing import Any

import numpy as np

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._base.progress import progress_bar, tracked
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.base import Pipeline
from fusewright._tasks.batch import Batch, Generation
from fusewright._tasks.search import SEARCH_ASSET, Plan
from fusewright._tasks.sound import Samples, read_sound, windows
from fusewright._tasks.streaming import TextStream
from fusewright._tasks.tokenizer import TOKENIZER_ASSET, Tokenizer

SPEECH_ASSET = "speech.json"

WINDOWS_PER_BATCH = 8
"""They share each pass over the decoder's weights, and each holds a cache of tens of megabytes."""
# A rest that is shorter holds no word.
_SHORTEST_SECONDS = 0.1
# Between the segments of a model that labels frames.
_PAUSE_SECONDS = 0.4


@dataclass(frozen=True, order=True)
class Segment:
    start: float
    """In seconds."""
    end: float
    text: str


@dataclass(frozen=True)
class Transcript:
    text: str
    language: str | None
    segments: list[Segment]
    duration: float
    warnings: list[str]
    """What is missing from the text."""


@dataclass
class Transcription:
    """A transcript in the making."""

    samples: Samples
    unheard: list[slice]
    """The windows that are still to be read."""
    warnings: list[str]
    language: str | None = None
    segments: list[Segment] = field(default_factory=list)


@dataclass(frozen=True)
class Prompting:
    """The arguments of one call of a `Generator`, checked."""

    plan: Plan
    language: str | None
    tail: list[int]
    """The prompt's tokens after the language's."""
    has_timestamps: bool
    most_silence: float


class Recognizer(Pipeline):
    _separator = ""

    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.settings = self._settings(SPEECH_ASSET)
        self.rate: int = self.settings["sampling_rate"]
        self.most_seconds = math.inf
        """A longer file is an error. A small one can hold hours of silence."""

    def listen(self, sound: Any, own_rate: int | None = None) -> Transcription:
        remarks: list[str] = []
        samples = read_sound(sound, self.rate, own_rate, self.most_seconds, remarks.append)
        return Transcription(samples, windows(samples, self.rate, self.settings["window"]), remarks)

    def transcript(self, done: Transcription) -> Transcript:
        segments = sorted(done.segments, key=lambda segment: segment.start)
        text = self._separator.join(segment.text for segment in segments)
        duration = len(done.samples) / self.rate
        return Transcript(text, done.language, segments, duration, done.warnings)

    def _announced(self, done: Transcription) -> Transcript:
        for remark in done.warnings:
            warnings.warn(remark, stacklevel=3)
        return self.transcript(done)


class Generator(Recognizer):
    """As Whisper, it is prompted with a language and a task, and puts times around its phrases."""

    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.languages: dict[str, int] = self.settings["languages"]
        self._tokenizer = Tokenizer(self._asset(TOKENIZER_ASSET))
        self._defaults, self._batch = (
            self._settings(SEARCH_ASSET),
            Batch(program, WINDOWS_PER_BATCH),
        )
        self._start: int = self._defaults["decoder_start_token_id"]
        self._first_time: int = self.settings["no_timestamps"] + 1

    def transcribe(
        self,
        sound: Any,
        language: str | None = None,
        *,
        timestamps: bool = True,
        beams: int | None = None,
        task: str = "transcribe",
        sampling_rate: int | None = None,
        no_speech_threshold: float | None = None,
        cancel: Event | None = None,
        **settings: Any,
    ) -> Transcript:
        """`sound` is a path, a file's bytes, or samples. By default its language is detected.

        Without `timestamps`, each window is one segment. The settings are those of `transformers`.
        """
        settings = {"num_beams": beams} | settings
        prompting = self.prompting(language, task, timestamps, no_speech_threshold, **settings)
        work = self.listen(sound, sampling_rate)
        with progress_bar("transcribing", total := len(work.unheard)) as advance:
            for generations in self.rounds(work, prompting):
                with self._batch.running(generations):
                    for generation in generations:
                        while generation.outcome is None:
                            _stop_if_set(cancel)
                            self._batch.step()
                        if (total := total - 1) > 0:  # rests come last, and are not counted
                            advance()
        return self._announced(work)

    def prompting(
        self,
        language: str | None,
        task: str = "transcribe",
        timestamps: bool = True,
        no_speech_threshold: float | None = None,
        /,
        **settings: Any,
    ) -> Prompting:
        threshold = 1 if no_speech_threshold is None else no_speech_threshold
        if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise InvalidInputError(f"no_speech_threshold is {threshold!r}, expected 0 to 1")
        tail = self._prompt_tail(language, task, timestamps)
        times = (self._first_time, self.settings["latest_start"]) if timestamps else (None, None)
        length, capacity = 1 + bool(self.languages) + len(tail), self.program.metadata["max_length"]
        plan = Plan(self._defaults, settings, length, int(capacity), times)
        return Prompting(plan, language if self.languages else "en", tail, timestamps, threshold)

    def rounds(self, work: Transcription, prompting: Prompting) -> Iterator[list[Generation]]:
        """The caller runs each round to its end, in any batch, before it asks for the next."""
        work.language = prompting.language
        while work.unheard:
            count = WINDOWS_PER_BATCH if work.language else 1  # the others need its language
            spans, work.unheard = work.unheard[:count], work.unheard[count:]
            generations = [self._generation(work, span, prompting) for span in spans]
            yield generations
            for span, generation in zip(spans, generations, strict=True):
                if isinstance(generation.outcome, Exception):
                    raise generation.outcome
                if generation.choice is not None:
                    [work.language, *_] = (
                        name for name, x in self.languages.items() if x == generation.choice
                    )
                if generation.tokens:
                    work.unheard += self._take(work, span, generation.tokens, prompting)

    def waveform(self, sounds: Sequence[Samples]) -> Samples:
        """The encoder's input."""
        return np.stack([np.pad(x, (0, self.settings["window"] - len(x))) for x in sounds])

    def _prompt_tail(self, language: object, task: object, timestamps: bool) -> list[int]:
        """The tokens that follow the language's."""
        tasks = self.settings["tasks"]
        for name, value, known in [
            ("language", language, [None, *(self.languages or ["en"])]),
            ("task", task, list(tasks or ["transcribe"])),
        ]:
            if value not in known:
                listed = ", ".join(filter(None, known))
                raise InvalidInputError(f"{name} is {value!r}, expected one of {listed}")
        return ([tasks[task]] if tasks else []) + ([] if timestamps else [self._first_time - 1])

    def _generation(self, work: Transcription, span: slice, prompting: Prompting) -> Generation:
        """Its opening detects the language, and silence: the token two before the first time."""
        choices = [] if work.language else list(self.languages.values())
        named = [self.languages.get(work.language or "", self._start)] if self.languages else []
        generation = Generation(
            [self._start, *named, *prompting.tail],
            prompting.plan,
            TextStream(self._tokenizer),
            {"waveform": self.waveform([work.samples[span]])},
        )
        if choices or prompting.most_silence < 1:
            silence = self._first_time - 2
            generation.opening = _native.Opening(choices, silence, prompting.most_silence)
        return generation

    def _take(
        self, work: Transcription, span: slice, tokens: list[int], prompting: Prompting
    ) -> Iterator[slice]:
        """Add a window's segments. If the model has left its last phrase open, yield that rest."""
        plan = prompting.plan
        if not prompting.has_timestamps:  # the model may give some unasked
            tokens = [token for token in tokens if token < self._first_time]
        is_cut = not tokens or tokens[-1] not in plan.end_tokens
        tokens = tokens if is_cut else tokens[:-1]
        is_time = [token >= self._first_time for token in tokens]

        def sample_at(token: int) -> int:
            ticks = token - self._first_time
            return int(
                min(span.start + round(ticks * self.settings["samples_per_tick"]), span.stop)
            )

        # One time closes a phrase, and the next opens another.
        cuts = [0, *(i for i in range(1, len(tokens)) if is_time[i - 1] and is_time[i])]
        resume = sample_at(tokens[cuts[-1] - 1]) if cuts[-1] else span.start
        is_open = is_time[-2:] != [False, True] and resume > span.start
        for first, end in pairwise(cuts if is_open else [*cuts, len(tokens)]):
            phrase = tokens[first:end]
            if text := self._tokenizer.decode([x for x in phrase if x < self._first_time]):
                start = sample_at(phrase[0]) if is_time[first] else span.start
                stop = sample_at(phrase[-1]) if is_time[end - 1] else span.stop
                work.segments.append(Segment(start / self.rate, stop / self.rate, text))
        if is_open and span.stop - resume >= _SHORTEST_SECONDS * self.rate:
            yield slice(resume, span.stop)
        elif is_cut and not is_open and not plan.is_limited_by_caller:
            when = f"{span.start / self.rate:.1f} to {span.stop / self.rate:.1f} s"
            work.warnings.append(f"the text of {when} ends at {plan.max_length} tokens")


class Labeller(Recognizer):
    """By connectionist temporal classification (CTC): each frame gets a letter, or a blank."""

    _separator = " "

    def transcribe(
        self,
        sound: Any,
        language: None = None,
        *,
        timestamps: bool = True,
        beams: int | None = None,
        sampling_rate: int | None = None,
        no_speech_threshold: None = None,
        cancel: Event | None = None,
    ) -> Transcript:
        """`sound` is a path, a file's bytes, or samples. Pauses part the segments."""
        self.check(language, beams, no_speech_threshold)
        work = self.listen(sound, sampling_rate)
        for span in tracked("transcribing", work.unheard):
            _stop_if_set(cancel)
            self.label(work, span, timestamps)
        return self._announced(work)

    def check(self, language: object, beams: object = None, threshold: object = None) -> None:
        if (language, threshold) != (None, None) or beams not in (None, 1):
            raise InvalidInputError(
                "this model labels frames: it takes no language, beams or no_speech_threshold"
            )

    def label(self, work: Transcription, span: slice, timestamps: bool = True) -> None:
        """Add a window's segments."""
        labels = self.logits(work.samples[span]).argmax(axis=-1).tolist()
        work.segments += self.segments(labels, span, _PAUSE_SECONDS if timestamps else math.inf)

    def logits(self, samples: Samples) -> Any:
        missing = max(self.settings["shortest"] - len(samples), 0)
        return self.program(waveform=np.pad(samples, (0, missing))[None])["logits"][0]

    def segments(self, labels: list[int], span: slice, pause: float) -> list[Segment]:
        """Repeats are one letter, unless a blank parts them."""
        letters, seconds = (
            self.settings["letters"],
            (span.stop - span.start) / self.rate / len(labels),
        )
        phrases: list[Segment] = []
        now, gap = span.start / self.rate, ""
        for label, run in groupby(labels):
            start, now = now, now + len(list(run)) * seconds
            if not letters[label].strip():
                gap += letters[label]
                continue
            if not phrases or (gap == " " and start - phrases[-1].end >= pause):
                phrases.append(Segment(start, now, letters[label]))
            else:
                last = phrases.pop()
                phrases.append(Segment(last.start, now, last.text + gap + letters[label]))
            gap = ""
        return phrases


def _stop_if_set(cancel: Event | None) -> None:
    if cancel and cancel.is_set():
        raise CancelledError


def recognizer_for(program: LoadedProgram) -> Recognizer:
    return (Generator if "encode" in program.entries else Labeller)(program)
