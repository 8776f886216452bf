"""Speech and encoder-decoders, through the server and through `fusewright run`."""

import io

import av
import numpy as np
import openai
import pytest

import fusewright as fw
from support import media_models
from support.command import command, export, result_of
from support.media_models import RATE, wav
from support.server import serving

pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    speech, translator = map(tmp_path_factory.mktemp, ("speech", "translator"))
    media_models.wav2vec2(speech)
    media_models.translator(translator, "bart", num_beams=2, min_length=6)
    return export(speech, speech / "speech.fw"), export(translator, translator / "translator.fw")


@pytest.fixture(scope="module")
def client(files):
    with serving(*files, "--max-sound", 2, "--max-source", 30) as server, server.client() as opened:
        yield opened


def test_a_transcription_comes_in_every_format(files, client):
    def ask(**options):
        return client.audio.transcriptions.create(model="speech", file=("a.wav", wav(1)), **options)

    expected = fw.pipeline(files[0]).transcribe(wav(1))
    assert expected.text
    assert ask(temperature=0).text == ask(response_format="text") == expected.text
    verbose = ask(response_format="verbose_json", timestamp_granularities=["segment"])
    assert verbose.duration == 1
    assert [(x.start, x.end, x.text) for x in verbose.segments] == [
        (x.start, x.end, x.text) for x in expected.segments
    ]
    start = f"00:00:{expected.segments[0].start:06.3f} --> "
    assert ask(response_format="vtt").startswith(f"WEBVTT\n\n1\n{start}")
    assert ask(response_format="srt").startswith(f"1\n{start.replace('.', ',')}")


def test_a_client_is_warned_of_skipped_packets(client):
    file = io.BytesIO()
    with av.open(file, "w", "mp3") as output:
        stream = output.add_stream("libmp3lame", RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, RATE), np.float32), "flt", "mono")
        frame.sample_rate = RATE
        output.mux([*stream.encode(frame), *stream.encode(None)])
    ask = client.audio.transcriptions.with_raw_response.create
    assert "X-Fusewright-Warning" not in ask(model="speech", file=file.getvalue()).headers
    damaged = ask(model="speech", file=file.getvalue() + bytes(3_000))
    [warning] = damaged.parse().warnings
    assert "not sound, which are skipped" in warning
    assert damaged.headers["X-Fusewright-Warning"] == warning


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"file": b"no sound"}, "the sound"),
        ({"file": wav(3)}, "2 seconds"),
        ({"prompt": "a"}, "prompt is not implemented"),
        ({"timestamp_granularities": ["word"]}, "implemented only as"),
        ({"language": "en"}, "takes no language"),
    ],
    ids=range(5),
)
def test_a_wrong_transcription_gets_its_error(client, options, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        client.audio.transcriptions.create(**{"model": "speech", "file": wav(1)} | options)


def test_an_encoder_decoder_completes_a_prompt(files, client):
    expected = fw.pipeline(files[1]).generate(["a b c", "h"], 9)
    request = {"model": "translator", "prompt": ["a b c", "h"], "max_tokens": 9}
    assert [choice.text for choice in client.completions.create(**request).choices] == expected
    chunks = [chunk.choices[0] for chunk in client.completions.create(**request, stream=True)]
    assert ["".join(x.text for x in chunks if x.index == i) for i in (0, 1)] == expected
    assert result_of("run", files[1], "a b c", "h", "--max-new-tokens", 9)["results"] == expected


def test_the_command_transcribes(files, tmp_path):
    (tmp_path / "a.wav").write_bytes(wav(1))
    expected = fw.pipeline(files[0]).transcribe(wav(1))
    assert command("run", files[0], tmp_path / "a.wav")[:2] == (0, f"{expected.text}\n")
    [result] = result_of("run", files[0], tmp_path / "a.wav")["results"]
    assert len(result["segments"]) == len(expected.segments)


def test_the_command_classifies_images(tmp_path):
    from PIL import Image

    media_models.resnet(tmp_path)
    path, image = export(tmp_path, tmp_path / "m.fw"), tmp_path / "a.png"
    Image.new("RGB", (70, 90), "teal").save(image)
    [expected] = fw.pipeline(path).classify(image)
    assert command("run", path, image)[1].split()[-2:] == [
        expected["label"],
        f"{expected['score']:.4f}",
    ]


def test_a_source_over_the_limit_is_refused(client):
    with pytest.raises(openai.BadRequestError, match="but the limit is 30"):
        client.completions.create(model="translator", prompt="a b c " * 11)
