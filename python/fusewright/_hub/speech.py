"""Exporting a speech recognizer, with its front end: the file takes the samples themselves."""

import json
import math
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub.encoder_decoder import EncoderDecoder, Sources
from fusewright._hub.recipe import Inputs, OnePass, Recipe, Reference, Tensors, Trial
from fusewright._hub.repository import Repository
from fusewright._hub.tasks import SPEECH
from fusewright._hub.tokens import WrittenTokenizer
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.sound import Samples
from fusewright._tasks.speech import SPEECH_ASSET, Generator, Labeller

_CHECKED_TOKENS = 8
# The limits of what a model that labels frames reads at once.
_SHORTEST_SECONDS, _WINDOW_SECONDS = 0.1, 30


def prepare(repository: Repository, max_length: int | None, cache: str) -> Recipe:
    # Training masks frames with a weight of its own, which checkpoints often lack.
    unmasked = dict.fromkeys(
        {"mask_time_prob", "mask_feature_prob"} & {*vars(repository.config)}, 0.0
    )
    model, tokenizer = repository.load_for(SPEECH, **unmasked), repository.load_tokenizer()
    if tokenizer is None:
        raise InvalidInputError("it has no tokenizer")
    extractor = repository.load_feature_extractor()
    if model.config.is_encoder_decoder:
        return _generator(model, extractor, tokenizer, max_length, cache)
    if max_length:
        raise InvalidInputError("--max-length is for models that read or generate text")
    return _labeller(model, extractor, tokenizer)


class LogMel:
    """The spectrogram of a feature extractor with these settings, which computes it in NumPy."""

    def __init__(self, extractor: Any) -> None:
        if missing := {"n_fft", "hop_length", "mel_filters", "n_samples"} - vars(extractor).keys():
            raise UnsupportedError(f"its front end is of an unknown kind: it has no {min(missing)}")
        self._length, self._hop = extractor.n_fft, extractor.hop_length
        self._filters = torch.tensor(extractor.mel_filters, dtype=torch.float32)
        # A transform this short is quickest as one matmul, with the window folded in.
        steps = torch.arange(self._length, dtype=torch.float64)
        angles = steps[:, None] * steps[: len(self._filters)] * (2 * math.pi / self._length)
        window = torch.hann_window(self._length, dtype=torch.float64)[:, None]
        self._waves = [(wave(angles) * window).float() for wave in (torch.cos, torch.sin)]

    def __call__(self, waveform: Tensor) -> Tensor:
        """From [batch, samples] to [batch, bands, frames], with a range of 80 dB."""
        padded = torch.nn.functional.pad(waveform[:, None], [self._length // 2] * 2, "reflect")
        frames = padded[:, 0].unfold(1, self._length, self._hop)[:, :-1]
        real, imaginary = (frames @ wave for wave in self._waves)
        levels = ((real**2 + imaginary**2) @ self._filters).clamp(min=1e-10).log10()
        return (levels.maximum(levels.amax((1, 2), keepdim=True) - 8).mT + 4) / 4

    def encode(self, model: Any, waveform: Tensor) -> tuple[Tensor, Tensor]:
        hidden = model.get_encoder()(self(waveform)).last_hidden_state
        return hidden, torch.full(hidden.shape[:1], hidden.shape[1])


def _generator(
    model: Any, extractor: Any, tokenizer: Any, max_length: int | None, cache: str
) -> Recipe:
    front, config, rate = LogMel(extractor), model.generation_config, extractor.sampling_rate
    if getattr(config, "no_timestamps_token_id", None) is None:
        raise UnsupportedError("its generation settings name no no_timestamps_token_id")
    if not (written := WrittenTokenizer.of(tokenizer, None, for_batches=False)):
        raise UnsupportedError(f"a tokenizer.json cannot hold its {type(tokenizer).__name__}")
    is_multilingual, window = getattr(config, "is_multilingual", False), extractor.n_samples
    languages = config.lang_to_id if is_multilingual else {}
    settings = {
        "sampling_rate": rate,
        "window": window,
        "samples_per_tick": window / model.config.max_source_positions,
        "languages": {name.strip("<|>"): token for name, token in languages.items()},
        "tasks": config.task_to_id if is_multilingual else {},
        "no_timestamps": config.no_timestamps_token_id,
        "latest_start": getattr(config, "max_initial_timestamp_index", None),
    }

    sounds = [_sound(window // 3, rate), _sound(window, rate)]
    features = extractor(sounds, sampling_rate=rate, return_tensors="pt")["input_features"]
    sources = Sources(
        {"input_features": features},
        lambda program: {"waveform": Generator(program).waveform(sounds)},
    )

    def answers(program: LoadedProgram) -> tuple[str, str]:
        most: dict[str, Any] = {"max_new_tokens": _CHECKED_TOKENS, "do_sample": False}
        ours = Generator(program).transcribe(sounds[0], timestamps=False, **most)
        task = {"task": "transcribe"} if is_multilingual else {}
        [tokens] = model.generate(
            features[:1], return_timestamps=False, force_unique_generate_call=True, **task, **most
        )
        said = [token for token in tokens.tolist() if token < config.no_timestamps_token_id]
        return ours.text, tokenizer.decode(
            said, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

    inputs = Inputs({"waveform": torch.zeros(1, window)}, {0: Dim("batch", min=1)})
    parts = EncoderDecoder(model, front.encode, inputs, [sources], answers)
    return parts.recipe(max_length, cache, written.json, {SPEECH_ASSET: _json(settings)})


def _labeller(model: Any, extractor: Any, tokenizer: Any) -> Recipe:
    if model.main_input_name != "input_values":
        raise UnsupportedError(f"its front end is of an unknown kind: {type(extractor).__name__}")
    rate = extractor.sampling_rate

    def compute(model: Any, inputs: Tensors) -> Tensors:
        x = inputs["waveform"]
        if extractor.do_normalize:
            x = torch.nn.functional.layer_norm(x, x.shape[-1:], eps=1e-7)
        return {"logits": model(x).logits}

    def expected(sound: Samples) -> Tensors:
        values = extractor(sound, sampling_rate=rate, return_tensors="pt")["input_values"]
        return {"logits": model(values).logits[0]}

    def actual(program: LoadedProgram, inputs: Tensors) -> Tensors:
        pipeline, sound = Labeller(program), inputs["sound"].numpy()
        logits = pipeline.logits(sound)
        ours = pipeline.transcribe(sound).text
        theirs = tokenizer.decode(logits.argmax(-1), clean_up_tokenization_spaces=False)
        if ours != theirs:
            raise UnsupportedError(f"the file spells {ours!r}, and its tokenizer {theirs!r}")
        return {"logits": torch.from_numpy(logits)}

    shortest = int(_SHORTEST_SECONDS * rate)
    settings = {"sampling_rate": rate, "window": _WINDOW_SECONDS * rate, "shortest": shortest}
    settings["letters"] = [_letter(tokenizer, i) for i in range(model.config.vocab_size)]
    sounds = [_sound(length, rate) for length in (shortest, 3 * rate + 17)]
    trials = [Trial({"sound": torch.from_numpy(x)}, partial(expected, x), actual) for x in sounds]
    axes = {0: Dim("batch", min=1), 1: Dim("samples", min=shortest)}
    return Recipe(
        OnePass(model, compute),
        Inputs({"waveform": torch.zeros(2, rate)}, axes),
        Reference(type(model).__name__, trials),
        {},
        assets={SPEECH_ASSET: _json(settings)},
    )


def _letter(tokenizer: Any, label: int) -> str:
    """Nothing for the blank, and a space for the label that parts words."""
    token = tokenizer.convert_ids_to_tokens(label)
    if token == getattr(tokenizer, "word_delimiter_token", None):
        return " "
    return str(tokenizer.decode([label], clean_up_tokenization_spaces=False))


def _sound(length: int, rate: int) -> Samples:
    """A voice of gliding pitch that swells four times a second, over some noise."""
    time = np.arange(length) / rate
    phase = 2 * np.pi * (140 * time + 6 * np.sin(5 * time))
    voice = sum(np.sin(n * phase) / n for n in range(1, 24)) * np.sin(4 * np.pi * time) ** 2
    return np.asarray(0.1 * voice + np.random.default_rng(0).normal(0, 0.003, length), np.float32)


def _json(settings: dict[str, Any]) -> bytes:
    return json.dumps(settings).encode()
