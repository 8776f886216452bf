"""Generation, vision, speech and fine-tuning with real weights. `make test-models` runs these."""

import copy
import math

import pytest
import torch
import transformers
from transformers import AutoTokenizer

import fusewright as fw
from support.hub import relative_error, require
from support.tiny_models import FINE_TUNING, fine_tune

pytestmark = pytest.mark.models


def load(head, name, **config):
    require(name)
    return getattr(transformers, head).from_pretrained(name, dtype=torch.float32, **config)


def compiled(fn, **how):
    return torch.compile(fn, backend="fusewright", options={"fallback": False}, **how)


def assert_gives_eagers_tokens(model, requests, **how):
    """The first request compiles all that the later ones need."""
    how |= {"max_new_tokens": 24, "do_sample": False}
    expected = [model.generate(**request, **how) for request in requests]
    for part in [model, model.get_encoder()] if model.config.is_encoder_decoder else [model]:
        part.forward = compiled(part.forward, dynamic=True, fullgraph=True)
    compiles = []
    for request, tokens in zip(requests, expected, strict=True):
        before = fw.stats().compiles
        assert model.generate(**request, **how).tolist() == tokens.tolist()
        compiles.append(fw.stats().compiles - before)
    assert 2 <= compiles[0] <= 4
    assert not any(compiles[1:])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_a_language_model_gives_eagers_tokens(name, cache):
    model, tokenizer = load("AutoModelForCausalLM", name), AutoTokenizer.from_pretrained(name)
    prompts = ["A compiler is a program that", "The three largest rivers of Europe, in order, are"]
    requests = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
    assert_gives_eagers_tokens(model, requests, cache_implementation=cache)


def test_t5_gives_eagers_tokens():
    name = "google-t5/t5-small"
    model, tokenizer = load("AutoModelForSeq2SeqLM", name), AutoTokenizer.from_pretrained(name)
    prompts = [
        "translate English to German: The house by the river is old, but its roof is new.",
        "translate English to French: Where is the station?",
    ]
    assert_gives_eagers_tokens(model, [tokenizer(text, return_tensors="pt") for text in prompts])


def test_whisper_gives_eagers_tokens():
    name = "openai/whisper-tiny"
    model = load("AutoModelForSpeechSeq2Seq", name)
    extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
    seconds = torch.arange(3 * 16000) / 16000
    sounds = [torch.sin(2 * math.pi * pitch * seconds * (1 + seconds)) for pitch in (220, 700)]
    requests = [extract(x.numpy(), sampling_rate=16000, return_tensors="pt") for x in sounds]
    assert_gives_eagers_tokens(model, requests, language="en")


@pytest.mark.parametrize(
    ("head", "name"),
    [
        ("AutoModelForImageClassification", "google/vit-base-patch16-224"),
        ("AutoModel", "facebook/dinov2-small"),
        ("AutoModelForImageClassification", "microsoft/resnet-50"),
    ],
)
def test_a_vision_model_matches_eager(head, name):
    model, images = load(head, name), torch.randn(2, 3, 224, 224)
    before = fw.stats().compiles
    with torch.no_grad():
        assert relative_error(compiled(model, fullgraph=True)(images)[0], model(images)[0]) < 1e-4
    assert fw.stats().compiles == before + 1


def test_fine_tuning_distilbert_follows_eagers_loss():
    name = "distilbert/distilbert-base-uncased"
    model = load("AutoModelForSequenceClassification", name, **FINE_TUNING)
    tokenizer = AutoTokenizer.from_pretrained(name)
    things = ["film", "long and winding book", "meal", "first night at the opera"]
    verdicts = [["dull", "a waste of time", "awful"], ["fine", "a joy to the end", "superb"]]
    batches = []
    for labels in torch.randint(2, (20, 4)):
        texts = [
            f"The {thing} was {verdicts[label][torch.randint(3, ())]}."
            for thing, label in zip(things, labels, strict=True)
        ]
        inputs = tokenizer(texts, padding="max_length", max_length=16, return_tensors="pt")
        batches.append(
            {name: inputs[name] for name in ("input_ids", "attention_mask")} | {"labels": labels}
        )

    expected = fine_tune(copy.deepcopy(model), batches, lambda fn: fn, rate=2e-5)
    before = fw.stats().compiles
    actual = fine_tune(model, batches, compiled, rate=2e-5)
    assert fw.stats().compiles == before + 3  # forward, backward and update
    assert expected[-1] < expected[0] / 2
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)
