"""Whisper-base and T5-small beside CTranslate2, from raw input to text.

The speech is read aloud by espeak-ng. CTranslate2 gets its fastest compute type for each row, and
its spectrogram comes from the library's feature extractor.
"""

import argparse
import math
import re
import shutil
import subprocess
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import torch
import transformers

import fusewright as fw
from bench import page, peers
from bench.command import run_command
from bench.race import PAUSE_SECONDS
from bench.table import TABLES, print_header, print_row, verdict
from fusewright import _native
from fusewright._tasks.sound import read_sound

WHISPER, T5 = "openai/whisper-base", "google-t5/t5-small"
FOLDER = Path(__file__).parents[1] / "build" / "seq2seq"
RATE, MOST_TOKENS, FEWEST_TURNS, GOAL = 16_000, 200, 3, 2
ROUNDED = ("--quantize", "int8", "--activations", "--precision", "medium")

Engine = Callable[[Sequence[Any], int], list[str]]
"""From inputs and a number of beams to texts."""


@dataclass(frozen=True)
class Row:
    name: str
    inputs: Sequence[Any]
    batch: int
    beams: int

    def batches(self) -> list[Sequence[Any]]:
        return [self.inputs[i : i + self.batch] for i in range(0, len(self.inputs), self.batch)]

    def run(self, engine: Engine) -> list[str]:
        return [text for batch in self.batches() for text in engine(batch, self.beams)]


def sentences() -> list[str]:
    """Clauses of 8 to 30 words."""
    text = " ".join(Path(__file__).with_name("opticks.txt").read_text().replace("æ", "e").split())
    return [x for x in re.split(r"(?<=[.?;:]) ", text) if 8 <= len(x.split()) <= 30]


def speech(count: int) -> Iterator[np.ndarray]:
    """Clips of about 20 seconds."""
    if not shutil.which("espeak-ng"):
        raise SystemExit("the speech needs espeak-ng: sudo apt-get install espeak-ng")
    said = iter(sentences())
    for _ in range(count):
        text = ""
        while len(text.split()) < 45:
            text += f" {next(said)}"
        wave = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "160", "--stdout", text])
        yield read_sound(wave, RATE, None, np.inf)[: 30 * RATE]


def ours(model: str, threads: int, *flags: str) -> Engine:
    """A file is made again when the compiler changes."""
    path = FOLDER / f"{Path(model).name}{'-int8' * bool(flags)}.fw"
    if not path.exists() or path.stat().st_mtime < Path(_native.__file__).stat().st_mtime:
        run_command("export", model, "-o", path, "--target", _native.Target("host").name, *flags)
    pipeline = fw.pipeline(path, threads=threads)
    if model == T5:
        return lambda texts, beams: pipeline.generate(texts, MOST_TOKENS, beams=beams)
    hear = partial(pipeline.transcribe, language="en", timestamps=False, max_new_tokens=MOST_TOKENS)
    return lambda sounds, beams: [hear(sound, beams=beams).text for sound in sounds]


def theirs(model: str, threads: int) -> dict[str, Engine]:
    """By compute type, with all threads on each op, or with a replica for each thread."""
    peers.use_packages()
    ctranslate2, path = import_module("ctranslate2"), str(FOLDER / Path(model).name)
    if not Path(path, "model.bin").exists():
        ctranslate2.converters.TransformersConverter(model).convert(path, force=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)

    def translate(engine: Any, texts: Sequence[str], beams: int) -> list[str]:
        sources = [tokenizer.convert_ids_to_tokens(ids) for ids in tokenizer(texts)["input_ids"]]
        share = math.ceil(len(sources) / engine.num_translators)
        results = engine.translate_batch(
            sources, beam_size=beams, max_decoding_length=MOST_TOKENS, max_batch_size=share
        )
        ids = [tokenizer.convert_tokens_to_ids(each.hypotheses[0]) for each in results]
        return [tokenizer.backend_tokenizer.decode(each) for each in ids]

    def transcribe(engine: Any, sounds: Sequence[np.ndarray], beams: int) -> list[str]:
        features = extractor(list(sounds), sampling_rate=RATE, return_tensors="np").input_features
        prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
        view = ctranslate2.StorageView.from_array(np.ascontiguousarray(features))
        results = engine.generate(view, [prompt] * len(sounds), beam_size=beams)
        return [tokenizer.backend_tokenizer.decode(each.sequences_ids[0]) for each in results]

    kind, method = ctranslate2.Translator, translate
    if model == WHISPER:
        kind, method = ctranslate2.models.Whisper, transcribe
        extractor = transformers.AutoFeatureExtractor.from_pretrained(model)
    types = ctranslate2.get_supported_compute_types("cpu") - {"int8_float32"}  # which is int8
    ways = {"": (threads, 1), " replicas": (1, threads)}
    return {
        x + way: partial(
            method, kind(path, compute_type=x, intra_threads=intra, inter_threads=inter)
        )
        for x in types
        for way, (intra, inter) in ways.items()
    }


def edits(a: Sequence[str], b: Sequence[str]) -> int:
    """Levenshtein's distance."""
    row = list(range(len(b) + 1))
    for i, word in enumerate(a, 1):
        before, row = row, [i]
        for j, other in enumerate(b):
            row.append(min(before[j] + (word != other), before[j + 1] + 1, row[-1] + 1))
    return row[-1]


def distance(texts: Sequence[str], exact: Sequence[str]) -> str:
    """The share of words that differ."""
    pairs = [(a.split(), b.split()) for a, b in zip(texts, exact, strict=True)]
    return f"{sum(edits(*pair) for pair in pairs) / sum(len(b) for _, b in pairs):.1%}"


def compare(model: str, rows: Sequence[Row], settings: Namespace) -> None:
    """The engines take turns at each batch.

    Each one's distance is from its own text in float32, since their searches end differently.
    """
    exact, rounded = ours(model, settings.threads), ours(model, settings.threads, *ROUNDED)
    types = theirs(model, settings.threads)
    clock = time.process_time if settings.cpu_time else time.perf_counter

    def timed(engine: Engine, batch: Sequence[Any], beams: int) -> tuple[float, list[str]]:
        time.sleep(PAUSE_SECONDS)
        start = clock()
        texts = engine(batch, beams)
        return clock() - start, texts

    for engine in (rounded, *types.values()):
        engine(rows[0].inputs[:1], 1)
    for row in rows:
        batches = row.batches()
        fastest = min(types, key=lambda name: timed(types[name], batches[0], row.beams)[0])
        turns = [
            [timed(engine, batch, row.beams) for engine in (rounded, types[fastest])]
            for batch in batches * math.ceil(FEWEST_TURNS / len(batches))
        ]
        lead = median(peer / own for (own, _), (peer, _) in turns)
        times, distances = [], []
        for results, floats in zip(
            zip(*turns, strict=True), (exact, types["float32"]), strict=True
        ):
            times.append(f"{1e3 * mean(x / len(texts) for x, texts in results):.1f} ms")
            texts = [text for _, each in results[: len(batches)] for text in each]
            distances.append(distance(texts, row.run(floats)))
        cells = times[0], f"{times[1]}, {fastest}", f"{lead:.2f}x", *distances
        print_row(row.name, *cells, verdict(f"{GOAL}x", lead >= GOAL))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.seq2seq", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=(WHISPER, T5), default=(WHISPER, T5))
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--page", type=Path, metavar="MD", help="where to write the table")
    settings = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    FOLDER.mkdir(parents=True, exist_ok=True)

    clips = list(speech(6))
    texts = [f"translate English to German: {text}" for text in sentences()[:32]]
    rows = {
        WHISPER: [
            Row("Whisper-base, greedy", clips, 1, 1),
            Row("Whisper-base, 5 beams", clips, 1, 5),
        ],
        T5: [
            Row("T5-small, greedy", texts[:24], 1, 1),
            Row("T5-small, 4 beams", texts[:24], 1, 4),
            Row(f"T5-small, greedy, {len(texts)} at once", texts, len(texts), 1),
            Row(f"T5-small, 4 beams, {len(texts)} at once", texts, len(texts), 4),
        ],
    }
    print(f"{page.cpu_name()}, {settings.threads} threads")
    columns = "fusewright", "CTranslate2", "lead", "our distance", "its distance", "goal"
    print_header("For each input", *columns)
    for model in settings.models:
        compare(model, rows[model], settings)
    if settings.page:
        page.write(settings.page, "seq2seq", TABLES)


if __name__ == "__main__":
    main()
