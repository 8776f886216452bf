"""The pipelines of speech recognizers: those that generate text, and those that label frames."""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import groupby, pairwise
from threading import Event
from typing import Any

import numpy as np

from fusewright._base.errors import InvalidInputError
from fusewright._base.progress import tracked
from fusewright._loaded.decoder import Decoder
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks import search
from fusewright._tasks.base import Pipeline
from fusewright._tasks.labels import ACTIVATIONS
from fusewright._tasks.search import SEARCH_ASSET, Plan
from fusewright._tasks.sound import Samples, read_sound, windows
from fusewright._tasks.tokenizer import TOKENIZER_ASSET, Tokenizer

SPEECH_ASSET = "speech.json"

# They share each pass over the decoder's weights, and each holds a cache of tens of megabytes.
_WINDOWS_PER_BATCH = 8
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


class Recognizer(Pipeline):
    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.settings = self._settings(SPEECH_ASSET)
        self.rate: int = self.settings["sampling_rate"]
        self.most_seconds = math.inf
        """A longer file is an error. A small one can hold hours of silence."""

    def _read(self, sound: Any, own_rate: int | None) -> tuple[Samples, list[slice]]:
        samples = read_sound(sound, self.rate, own_rate, self.most_seconds)
        return samples, windows(samples, self.rate, self.settings["window"])


class Generator(Recognizer):
    """As Whisper, it is prompted with a language and a task, and puts times around its phrases."""

    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.languages: dict[str, int] = self.settings["languages"]
        self._tokenizer = Tokenizer(self._asset(TOKENIZER_ASSET))
        self._defaults, self._searches = self._settings(SEARCH_ASSET), search.Searches(program)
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
        threshold = 1 if no_speech_threshold is None else no_speech_threshold
        if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise InvalidInputError(f"no_speech_threshold is {threshold!r}, expected 0 to 1")
        tail = self._prompt_tail(language, task, timestamps)
        times = (self._first_time, self.settings["latest_start"]) if timestamps else (None, None)
        length, capacity = 1 + bool(self.languages) + len(tail), self.program.metadata["max_length"]
        plan = Plan(self._defaults, {"num_beams": beams} | settings, length, int(capacity), times)
        samples, spans = self._read(sound, sampling_rate)

        segments: list[Segment] = []
        batches = [
            spans[i : i + _WINDOWS_PER_BATCH] for i in range(0, len(spans), _WINDOWS_PER_BATCH)
        ]
        with self._searches.decoder() as decoder:
            for batch in tracked("transcribing", batches):
                while batch:
                    spoken: list[slice] = []
                    # One at a time, since the encoder's activations fill the caches already.
                    for span in batch:
                        _stop_if_set(cancel)
                        slot = search.slots_for(len(batch), plan)[len(spoken)]
                        decoder.encode([slot], waveform=self.waveform([samples[span]]))
                        if threshold == 1 or self._silence(decoder, slot) <= threshold:
                            spoken.append(span)
                    if not (batch := spoken):
                        break
                    language = language or self._detect(decoder)
                    named = [self.languages[language]] if self.languages else []
                    prompts = [[self._start, *named, *tail]] * len(batch)
                    said = search.complete(decoder, plan, prompts)
                    if not timestamps:  # the model may give some unasked
                        said = [[x for x in each if x < self._first_time] for each in said]
                    results = zip(batch, said, strict=True)
                    batch = [x for each in results for x in self._take(*each, plan, segments)]
        segments.sort(key=lambda segment: segment.start)
        text = "".join(segment.text for segment in segments)
        return Transcript(text, language, segments, len(samples) / self.rate)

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

    def _detect(self, decoder: Decoder) -> str:
        """The language of the first window, whose slot then holds the start token."""
        if not self.languages:
            return "en"
        [logits] = decoder.advance({0: [self._start]})[0]
        return max(self.languages, key=lambda name: logits[self.languages[name]])

    def _silence(self, decoder: Decoder, slot: int) -> float:
        """How likely the slot's window has no speech. Its token is two before the first time."""
        probe = slot + 1
        decoder.copy(slot, probe)
        [logits] = decoder.advance({probe: [self._start]})[probe]
        decoder.rewind(probe, 0)
        return float(ACTIVATIONS["softmax"](logits)[self._first_time - 2])

    def _take(
        self, span: slice, tokens: list[int], plan: Plan, segments: list[Segment]
    ) -> Iterator[slice]:
        """Add a window's segments. If the model has left its last phrase open, yield that rest."""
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
                segments.append(Segment(start / self.rate, stop / self.rate, text))
        if is_open and span.stop - resume >= _SHORTEST_SECONDS * self.rate:
            yield slice(resume, span.stop)
        elif is_cut and not is_open and not plan.is_limited_by_caller:
            when = f"{span.start / self.rate:.1f} to {span.stop / self.rate:.1f} s"
            warnings.warn(f"the text of {when} ends at {plan.max_length} tokens", stacklevel=2)


class Labeller(Recognizer):
    """By connectionist temporal classification (CTC): each frame gets a letter, or a blank."""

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
        if (language, no_speech_threshold) != (None, None) or beams not in (None, 1):
            raise InvalidInputError(
                "this model labels frames: it takes no language, beams or no_speech_threshold"
            )
        samples, spans = self._read(sound, sampling_rate)
        segments: list[Segment] = []
        for span in tracked("transcribing", spans):
            _stop_if_set(cancel)
            labels = self.logits(samples[span]).argmax(axis=-1).tolist()
            segments += self.segments(labels, span, _PAUSE_SECONDS if timestamps else math.inf)
        text = " ".join(segment.text for segment in segments)
        return Transcript(text, None, segments, len(samples) / self.rate)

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
