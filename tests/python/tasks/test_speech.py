"""Speech recognizers against `transformers`, and the reading of sound."""

import io
import shutil
import subprocess
import threading
from concurrent.futures import CancelledError
from itertools import pairwise

import av
import numpy as np
import pytest
import torch
import transformers

import fusewright as fw
from fusewright._tasks.sound import read_sound, windows
from support import hub, media_models
from support.command import export, result_of
from support.media_models import RATE


def noise(seconds, seed=0):
    random, time = np.random.default_rng(seed), np.arange(int(seconds * RATE))
    return (random.normal(0, 0.1, len(time)) * np.sin(time / (300 + 99 * seed))).astype(np.float32)


def tone(rate):
    return (0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)).astype(np.float32)


def encoded(samples, rate, container="wav", codec="pcm_f32le", layout="mono"):
    file, channels = io.BytesIO(), av.AudioLayout(layout).nb_channels
    with av.open(file, "w", container) as output:
        stream = output.add_stream(codec, rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(samples.repeat(channels)[None], "flt", layout)
        frame.sample_rate = rate
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    library = media_models.whisper(folder)
    return export(folder, folder / "model.fw"), *library


@pytest.mark.filterwarnings("ignore:the text of")
@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("timestamps", [False, True])
def test_a_window_gives_the_library_s_text(whisper, beams, timestamps):
    """A random model leaves phrases open. What follows those is read from another spectrogram."""
    path, model, tokenizer, extractor = whisper
    pipeline, zero = fw.pipeline(path), model.generation_config.no_timestamps_token_id + 1
    for seed in range(4):
        sound = noise(1, seed)
        features = extractor(sound, sampling_rate=RATE, return_tensors="pt").input_features
        settings = {"num_beams": beams, "task": "transcribe"}
        [tokens] = model.generate(
            features, force_unique_generate_call=True, return_timestamps=timestamps, **settings
        ).tolist()
        result = pipeline.transcribe(sound, timestamps=timestamps, **settings)
        assert f"<|{result.language}|>" == tokenizer.convert_ids_to_tokens(tokens[1])
        closing = [i for i, pair in enumerate(pairwise(tokens)) if min(pair) >= zero]
        phrase = tokens[: closing[0] + 1] if timestamps and closing else tokens
        words = tokenizer.decode([x for x in phrase if x < zero], skip_special_tokens=True)
        assert words
        assert result.segments[0].text == words
        if timestamps and closing:
            times = [(token - zero) / 50 for token in (phrase[3], phrase[-1])]
            assert [result.segments[0].start, result.segments[0].end] == pytest.approx(times)


def test_long_sound_is_read_in_batches_as_its_windows_are_alone(whisper):
    pipeline, sound = fw.pipeline(whisper[0]), noise(9.5)
    settings = {"language": "de", "max_new_tokens": 9, "beams": 2}
    whole, spans = pipeline.transcribe(sound, **settings), windows(sound, RATE, RATE)
    assert len(spans) > 8
    alone = [
        (pytest.approx(span.start / RATE + each.start), each.text)
        for span in spans
        for each in pipeline.transcribe(sound[span], **settings).segments
    ]
    assert [(each.start, each.text) for each in whole.segments] == alone
    assert (whole.language, whole.duration) == ("de", 9.5)


@pytest.mark.filterwarnings("ignore:the text of")
def test_the_command_transcribes_a_file(whisper, tmp_path):
    (tmp_path / "talk.wav").write_bytes(encoded(noise(1), RATE))
    [result] = result_of("run", whisper[0], tmp_path / "talk.wav")["results"]
    assert result["text"] == fw.pipeline(whisper[0]).transcribe(noise(1)).text != ""
    with pytest.raises(fw.InvalidInputError, match="language is 'xx', expected one of"):
        fw.pipeline(whisper[0]).transcribe(noise(1), "xx")


@pytest.mark.parametrize("beams", [1, 2])
def test_windows_that_are_likely_silent_are_skipped(whisper, beams):
    path, model, _, extractor = whisper
    pipeline, config = fw.pipeline(path), model.generation_config
    sound = np.concatenate([noise(1, seed) * (seed % 2) for seed in range(4)])
    parts = [sound[span] for span in windows(sound, RATE, RATE)]
    features = extractor(parts, sampling_rate=RATE, return_tensors="pt").input_features
    with torch.no_grad():
        starts = torch.full((len(parts), 1), config.decoder_start_token_id)
        shares = model(features, decoder_input_ids=starts).logits[:, 0].softmax(-1)
    silence = shares[:, config.no_timestamps_token_id - 1]
    threshold = float(silence.min() + silence.max()) / 2
    settings = {"language": "de", "max_new_tokens": 9, "timestamps": False, "beams": beams}
    texts = [pipeline.transcribe(x, **settings).text for x in parts]
    expected = "".join(x for x, share in zip(texts, silence, strict=True) if share <= threshold)
    assert pipeline.transcribe(sound, no_speech_threshold=threshold, **settings).text == expected
    assert expected not in ("", "".join(texts))
    assert pipeline.transcribe(sound, no_speech_threshold=0).segments == []


def test_the_language_is_that_of_the_first_window(whisper):
    pipeline, sound = fw.pipeline(whisper[0]), noise(3.5)
    first = pipeline.transcribe(sound[windows(sound, RATE, RATE)[0]], max_new_tokens=9)
    whole = pipeline.transcribe(sound, max_new_tokens=9)
    assert whole == pipeline.transcribe(sound, first.language, max_new_tokens=9)


def test_a_cancelled_transcription_stops(whisper):
    cancel = threading.Event()
    cancel.set()
    with pytest.raises(CancelledError):
        fw.pipeline(whisper[0]).transcribe(noise(1), cancel=cancel)


def test_labelled_frames_give_the_library_s_text(tmp_path):
    model, tokenizer, extractor = media_models.wav2vec2(tmp_path)
    pipeline, sound = fw.pipeline(export(tmp_path, tmp_path / "model.fw")), noise(2)
    with torch.no_grad():
        logits = model(
            extractor(sound, sampling_rate=RATE, return_tensors="pt").input_values
        ).logits
    result = pipeline.transcribe(sound)
    assert result.text == tokenizer.decode(logits[0].argmax(-1)) != ""
    assert pipeline.transcribe(sound[:5]).duration == 5 / RATE

    labels = [5, 5, 0, 5, 4, 6, 0, 4, 0, 0, 0, 6]  # ten to a second
    found = pipeline.segments(labels, slice(RATE, RATE + 19_200), 0.4)
    assert [x.text for x in found] == ["AA B", "B"]
    assert [t for x in found for t in (x.start, x.end)] == pytest.approx([1, 1.6, 2.1, 2.2])


@pytest.mark.parametrize(
    "source",
    [
        lambda: (encoded(tone(44_100), 44_100, codec="pcm_s16le", layout="stereo"), None),
        lambda: (encoded(tone(8_000), 8_000, codec="pcm_u8"), None),
        lambda: (encoded(tone(96_000), 96_000, "flac", "flac", "7.1"), None),
        lambda: (encoded(tone(48_000), 48_000, "webm", "libopus"), None),
        lambda: (encoded(tone(22_050), 22_050, "mp3", "libmp3lame", "stereo"), None),
        lambda: (encoded(tone(44_100), 44_100, "mp4", "aac"), None),
        lambda: (np.stack([2 * tone(48_000), np.zeros(48_000)]), 48_000),
        lambda: ((tone(RATE) * 2**15).astype(np.int16)[:, None].repeat(2, 1), None),
    ],
)
def test_sound_is_read_at_any_rate_and_width(source):
    sound, own_rate = source()
    samples = read_sound(sound, RATE, own_rate, 2)
    assert len(samples) == pytest.approx(RATE, rel=0.1)
    spectrum = np.abs(np.fft.rfft(samples[4_000:12_000])) / 4_000
    assert (spectrum.argmax(), spectrum.max()) == (220, pytest.approx(0.5, rel=0.1))


def test_joined_files_are_read_to_their_end():
    first = encoded(tone(44_100), 44_100, "mp3", "libmp3lame", "stereo")
    second = encoded(tone(22_050), 22_050, "mp3", "libmp3lame")
    with pytest.warns(UserWarning, match="parts that are not sound"):
        samples = read_sound(first + second + bytes(3_000), RATE, None, 3)
    assert len(samples) == pytest.approx(2 * RATE, rel=0.1)
    assert np.abs(np.fft.rfft(samples[20_000:28_000])).argmax() == 220


def test_a_tag_that_is_not_utf_8_does_no_harm():
    wave = encoded(tone(RATE), RATE)
    assert b"Lavf" in wave
    assert len(read_sound(wave.replace(b"Lavf", b"Caf\xe9"), RATE, None, 2)) == RATE


def test_bad_sound_is_named(tmp_path):
    (tmp_path / "other.wav").write_bytes(encoded(tone(RATE), RATE))
    (tmp_path / "list").write_text("ffconcat version 1.0\nfile other.wav\n")
    for sound, own_rate, message in [
        (b"words, and not sound", None, "the sound cannot be read"),
        (b"", None, "the sound cannot be read"),
        (tmp_path / "list", None, "list cannot be read"),
        (encoded(noise(3), RATE), None, "lasts over 2 seconds"),
        (tmp_path / "other.wav", 8_000, "a file knows its own"),
        (np.zeros(0), None, "empty"),
        (np.array([np.nan]), None, "NaN"),
        (np.zeros(9), 5, "sampling_rate is 5"),
        ([np.zeros(3), np.zeros(4)], None, "channels differ in length"),
        (np.zeros((2, 2, 2)), None, "expected a path"),
    ]:
        with pytest.raises(fw.InvalidInputError, match=message):
            read_sound(sound, RATE, own_rate, 2)


def test_windows_end_in_pauses():
    sound = np.ones(25 * RATE, np.float32)
    sound[int(8.5 * RATE) : 9 * RATE] = 0
    first, second, third = windows(sound, RATE, 10 * RATE)
    assert 8.5 * RATE < first.stop == second.start < 9 * RATE
    assert (second.stop, third.stop) == (third.start, len(sound))


@pytest.mark.models
@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng makes the speech")
@pytest.mark.parametrize("name", ["openai/whisper-base", "facebook/wav2vec2-base-960h"])
def test_real_recognizers(tmp_path, name):
    hub.require(name)
    text = "The weather is fine today. We will walk to the river, and come home before dinner."
    wave = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", text])
    pipeline = fw.pipeline(export(name, tmp_path / "model.fw"))
    result = pipeline.transcribe(wave)
    library = transformers.pipeline("automatic-speech-recognition", name)
    options = {"return_timestamps": True, "num_beams": 1} if result.language else {}
    expected = library(read_sound(wave, RATE, None, 30), **options)
    assert result.text == expected["text"]
    if result.language:
        times = [pytest.approx(chunk["timestamp"], abs=0.05) for chunk in expected["chunks"]]
        assert [(each.start, each.end) for each in result.segments] == times
        silence = np.zeros(5 * RATE, np.float32)
        assert pipeline.transcribe(silence).text == library(silence, **options)["text"]
        assert pipeline.transcribe(silence, no_speech_threshold=0.6).text == ""
