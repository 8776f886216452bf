"""Encoder-decoders of text, against `transformers`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

import fusewright as fw
from fusewright._tasks.batch import Batch
from support import hub, media_models
from support.c_programs import build, run
from support.command import error_of, export, result_of

TEXTS = ["a b c", "h", "g f e d c b a " * 10, "b b d e", "c a h h a"]
OWN_SETTINGS = {
    "t5": {},
    "bart": {"num_beams": 3, "forced_bos_token_id": 1, "forced_eos_token_id": 2, "min_length": 5},
}


@pytest.fixture(scope="module", params=OWN_SETTINGS)
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    model, tokenizer = media_models.translator(folder, request.param, **OWN_SETTINGS[request.param])
    return fw.pipeline(export(folder, folder / "model.fw")), model, tokenizer


def library_texts(model, tokenizer, texts, **settings):
    tokens = [
        model.generate(torch.tensor([ids]), **settings)[0] for ids in tokenizer(texts).input_ids
    ]
    return tokenizer.batch_decode(tokens, skip_special_tokens=True)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 1, "repetition_penalty": 1.7, "min_new_tokens": 9},
        {"num_beams": 1, "no_repeat_ngram_size": 2, "bad_words_ids": [[6], [7, 8], [2]]},
        {"num_beams": 4, "suppress_tokens": [0, 5], "begin_suppress_tokens": [6, 7, 8, 9]},
        {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True, "no_repeat_ngram_size": 3},
        {"num_beams": 2, "length_penalty": 0.5, "early_stopping": "never", "eos_token_id": [2, 3]},
        {"num_beams": 3, "suppress_tokens": [0, 4, 10], "renormalize_logits": True},
        {"num_beams": 10, "repetition_penalty": 1.3, "length_penalty": -1.0, "min_length": 6},
    ],
)
def test_it_generates_the_library_s_texts(saved, settings):
    pipeline, *library = saved
    expected = library_texts(*library, TEXTS, max_new_tokens=16, **settings)
    assert any(expected)
    assert pipeline.generate(TEXTS, 16, **settings) == expected
    assert "".join(pipeline.generate(TEXTS[2], 16, stream=True, **settings)) == expected[2]


def test_beams_go_on_past_a_page(saved):
    pipeline, *library = saved
    settings = {"num_beams": 3, "min_new_tokens": 70, "max_new_tokens": 75}
    assert pipeline.generate(TEXTS[:2], **settings) == library_texts(
        *library, TEXTS[:2], **settings
    )


def test_calls_do_not_disturb_each_other(saved):
    pipeline = saved[0]
    expected = pipeline.generate(TEXTS, 12)
    unfinished = pipeline.generate(TEXTS[0], 12, stream=True, beams=1, suppress_tokens=[0, 1, 2, 3])
    next(unfinished)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda text: pipeline.generate(text, 12), TEXTS)) == expected


@pytest.mark.parametrize("flags", [(), ("--quantize", "int8", "--activations")], ids=len)
def test_a_text_does_not_depend_on_what_shares_its_batch(tmp_path, flags):
    media_models.translator(tmp_path, "t5")
    model = fw.pipeline(export(tmp_path, tmp_path / "model.fw", *flags))
    kinds = [{"beams": 3}, {}, {"temperature": 9.0, "seed": 1}, {"beams": 5, "min_length": 70}]
    calls = [(text, settings) for text in TEXTS for settings in kinds]
    generations = [model.plan(model.read(text), 75, **settings) for text, settings in calls]
    wrong = model.plan([5, 999], 4)
    batch, sizes = Batch(model.program, running=6), []
    for generation in [*generations[:3], wrong, *generations[3:]]:  # each joins a running batch
        batch.join(generation)
        sizes.append(len(batch.step()))
    while not batch.is_idle:
        batch.step()
    assert max(sizes) == 6
    alone = [model.generate(text, 75, **settings) for text, settings in calls]
    assert [generation.take()[0] for generation in generations] == alone
    with pytest.raises(fw.InvalidInputError):
        wrong.take()


def test_sampling_follows_its_seed_and_a_stop_string_ends_a_text(saved):
    def draw(**settings):
        return saved[0].generate("a", 30, beams=1, temperature=50.0, min_length=30, **settings)

    whole = draw(seed=1)
    assert whole == draw(seed=1) != draw(seed=2)
    stop = whole.split()[3]
    assert draw(seed=1, stop=stop) == whole.partition(stop)[0]


def test_the_model_s_own_stop_strings_apply(tmp_path):
    library = media_models.translator(tmp_path, "t5", stop_strings=["ser"])
    model = fw.pipeline(export(tmp_path, tmp_path / "model.fw"))
    [whole] = library_texts(*library, ["a b"], max_new_tokens=9, stop_strings=None)
    assert model.generate("a b", 9, stop=[]) == whole
    assert model.generate("a b", 9) == whole.partition("ser")[0] != whole


def test_a_text_that_the_model_s_limit_cuts_is_reported(saved):
    with pytest.warns(
        UserWarning, match=f"ends at the limit of {saved[0].capacity - 1} new tokens"
    ):
        saved[0].generate("a", beams=1, eos_token_id=[])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"beams": 0}, "num_beams is 0"),
        ({"beams": 65}, "from 1 to 64"),
        ({"beams": 2, "temperature": 0.5}, "does not sample"),
        ({"suppress_tokens": ["a"]}, "wrong type"),
        ({"typical_p": 0.5}, "typical_p is not one of"),
        ({"beams": 2, "suppress_tokens": list(range(13))}, "forbid every token"),
    ],
)
def test_bad_settings_are_named(saved, settings, message):
    with pytest.raises(fw.InvalidInputError, match=message):
        saved[0].generate("a", 4, **settings)


def test_a_slot_keeps_its_source_until_it_is_freed(saved):
    pipeline, model, _ = saved
    decoder, sources = pipeline.program.decoder(), list(map(pipeline.read, TEXTS[1:3]))
    with pytest.raises(fw.InvalidInputError, match="got 2 sources for 1 slots"):
        decoder.encode([0], **pipeline.tensors(sources))
    decoder.encode([7, 8], **pipeline.tensors(sources))
    decoder.copy(8, 9)
    decoder.rewind(8)
    decoder.encode([8], **pipeline.tensors(sources[:1]))
    with torch.no_grad():
        ids = torch.tensor([[0, 5]])
        expected = model(torch.tensor(sources[1:]), decoder_input_ids=ids).logits[0]
    np.testing.assert_allclose(decoder.advance({9: [0, 5]}, every=True)[9], expected, atol=2e-3)
    with pytest.raises(fw.InvalidInputError, match="slot 3 has no source"):
        decoder.advance({3: [0]})


def test_c_encodes_a_source_and_predicts(tmp_path):
    model, _ = media_models.translator(tmp_path, "bart", eos_token_id=None)
    path, source = export(tmp_path, tmp_path / "model.fw"), [1, 7, 9, 5, 2]
    [[start, *expected]] = model.generate(torch.tensor([source]), max_new_tokens=8).tolist()
    printed = run(build("translate", tmp_path), path, start, *source).stdout
    assert list(map(int, printed.split())) == expected


def test_a_quantized_file_keeps_its_source_s_limit(tmp_path):
    media_models.translator(tmp_path, "bart")
    path = export(tmp_path, tmp_path / "model.fw", "--quantize", "int4", "--cache", "int8")
    assert list(result_of("inspect", path)["entries"]) == ["decode", "encode"]
    with pytest.raises(fw.InvalidInputError, match="has 81 tokens, but the model takes at most 80"):
        fw.pipeline(path).generate("a " * 79)


def test_a_setting_that_is_not_implemented_is_refused(tmp_path):
    media_models.translator(tmp_path, "t5", encoder_no_repeat_ngram_size=2)
    assert "encoder_no_repeat_ngram_size" in error_of("export", tmp_path, "-o", tmp_path / "m.fw")


@pytest.mark.models
@pytest.mark.parametrize("beams", [1, 4])
def test_t5_small(tmp_path, beams):
    hub.require(name := "google-t5/t5-small")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    library = model, transformers.AutoTokenizer.from_pretrained(name)
    texts = [
        f"translate English to {x}: The house, he said, isn't old." for x in ("German", "French")
    ]
    texts.append(
        "summarize: The house is old. It stands by the river, and nobody lives in it. " * 3
    )
    expected = library_texts(*library, texts, max_new_tokens=40, num_beams=beams)
    pipeline = fw.pipeline(export(name, tmp_path / "t5.fw"))
    assert pipeline.generate(texts, 40, beams=beams) == expected
