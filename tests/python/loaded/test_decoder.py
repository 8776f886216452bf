"""The slots of a saved language model, its sampling and its guesses."""

import copy
from itertools import pairwise

import numpy as np
import pytest
import torch
import transformers
from transformers.generation import logits_process

import fusewright as fw
from support import tiny_models
from support.c_programs import build, run
from support.command import error_of, export, result_of
from support.harness import runnable
from support.hub import relative_error

WINDOW, CAPACITY = 70, 700


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """One layer has a window, and the other sees the whole text."""
    folder = tmp_path_factory.mktemp("decoder")
    config = {"sliding_window": WINDOW, "max_position_embeddings": CAPACITY}
    model, _ = tiny_models.build("gemma3_text", tie_word_embeddings=False, **config)
    model.save_pretrained(folder)
    return model, export(folder, folder / "model.fw")


@pytest.fixture
def decoder(saved):
    return fw.load(saved[1]).decoder()


def text(length):
    return torch.randint(3, tiny_models.WORDS, (length,)).tolist()


@torch.no_grad()
def assert_logits(actual, model, tokens, tolerance=1e-5):
    expected = model(torch.tensor([tokens])).logits[0, -len(actual) :]
    assert relative_error(torch.from_numpy(actual), expected) < tolerance


def test_prompts_and_single_tokens_advance_together(saved, decoder):
    texts = {0: text(330), 7: text(70), -2: text(9)}
    for counts in ({0: 300, 7: 1}, {-2: 3, 0: 1, 7: 63}, {7: 1, 0: 29, -2: 1}):
        new = {slot: texts[slot][decoder.length(slot) :][:n] for slot, n in counts.items()}
        for slot, logits in decoder.advance(new, every=True).items():
            assert len(logits) == counts[slot]
            assert_logits(logits, saved[0], texts[slot][: decoder.length(slot)])


def test_a_plain_call_appends_to_slot_0(saved):
    program, tokens = fw.load(saved[1]), text(6)
    assert [(x.name, x.shape) for x in (*program.inputs, *program.outputs)] == [
        ("input_ids", (1, "sequence")),
        ("logits", (1, tiny_models.WORDS)),
    ]
    file = result_of("inspect", saved[1])
    assert [x["name"] for x in file["inputs"]] == ["input_ids"]
    assert file["dimensions"] == [{"name": "sequence", "min": 1, "max": CAPACITY}]
    program(np.array([tokens[:4]]))
    twin = copy.deepcopy(program)
    program(np.array([[5, 5]]))
    assert_logits(twin.decoder().advance({0: tokens[4:]})[0], saved[0], tokens)
    program.reset()
    assert (program.decoder().length(0), twin.decoder().length(0)) == (0, 6)
    with pytest.raises(fw.InvalidInputError, match=r"input_ids must be i64 of shape \[1, n\]"):
        program(np.zeros((2, 3), np.int64))


def test_copies_part_ways_and_can_be_rewound(saved, decoder):
    shared, ends = text(200), {slot: text(5) for slot in range(3)}
    decoder.advance({0: shared})
    for slot in (1, 2):
        decoder.copy(0, slot)
    decoder.rewind(2, 130)
    logits = decoder.advance(ends)
    for slot, length in enumerate((200, 200, 130)):
        assert_logits(logits[slot], saved[0], shared[:length] + ends[slot])

    decoder.rewind(0)
    decoder.advance({3: text(300)})  # takes the pages that are free
    assert_logits(decoder.advance({1: [4]})[1], saved[0], [*shared, *ends[1], 4])
    with pytest.raises(fw.InvalidInputError, match="sliding window has left them behind"):
        decoder.rewind(1, 10)


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [
        ({0: [3], 1: [3] * (CAPACITY + 1)}, f"do not fit in the cache, which holds {CAPACITY}"),
        ({0: [3], 1: [tiny_models.WORDS]}, "out of range"),
        ({0: [3], 1: []}, "slot 1 is given no tokens"),
        ({0: [1.5]}, "expected a list of ints"),
        ({"a": [3]}, "slot is 'a'"),
        ({}, "no slot"),
    ],
)
def test_an_error_leaves_every_slot_as_it_was(saved, decoder, tokens, cause):
    before = text(64)
    decoder.advance({0: before})
    with pytest.raises((fw.InvalidInputError, IndexError), match=cause):
        decoder.advance(tokens)
    assert_logits(decoder.advance({0: [9]})[0], saved[0], [*before, 9])


def test_an_error_keeps_a_window_and_undoes_a_long_prompt(saved, decoder):
    before = text(210)
    decoder.advance({0: before[:10]})
    decoder.advance({0: before[10:]})
    with pytest.raises(IndexError):
        decoder.advance({0: [-1000]})
    with pytest.raises(fw.InvalidInputError, match="do not fit"):
        list(decoder.generate(text(CAPACITY), 1))
    with pytest.raises(IndexError):
        decoder.predict({1: [*text(600), -1000], 0: [3]})
    assert (decoder.length(0), decoder.length(1)) == (210, 0)
    decoder.rewind(0, 20)
    assert_logits(decoder.advance({0: [9]})[0], saved[0], [*before[:20], 9])

    with pytest.raises(IndexError):
        list(decoder.generate([*text(600), -1000], 1))
    assert_logits(decoder.advance({0: [8]})[0], saved[0], [*before[:20], 9, 8])


def test_the_c_api(saved, tmp_path):
    assert run(build("decoder", tmp_path), saved[1]).stderr == b""


def test_greedy_text_is_the_librarys(saved, decoder):
    prompt, sampling = text(600), fw.Sampling(repetition_penalty=1.3)
    [expected] = saved[0].generate(
        torch.tensor([prompt]), max_new_tokens=20, do_sample=False, repetition_penalty=1.3
    )
    assert prompt + list(decoder.generate(prompt, 20, sampling)) == expected.tolist()


@pytest.mark.parametrize("sampling", [fw.Sampling(), fw.Sampling(temperature=0.02, seed=3)])
def test_guesses_save_calls_and_do_not_change_the_text(decoder, sampling):
    prompt = text(8)
    plain = list(decoder.generate(prompt, 100, sampling))
    assert list(decoder.generate(prompt, 100, sampling, slot=1, guesses=5)) == plain
    assert decoder.length(1) == decoder.length(0)


def test_a_right_guess_is_kept(decoder):
    """A frequency penalty far below 0 makes the text repeat its commonest token."""
    sampling = fw.Sampling(frequency_penalty=-100)
    assert decoder.predict({0: [7] * 9}, sampling, guesses=3) == {0: [7] * 4}
    assert decoder.length(0) == 12


def test_the_slot_holds_no_guess_that_is_yet_to_be_yielded(saved, decoder):
    tokens = decoder.generate([7] * 62, 20, fw.Sampling(frequency_penalty=-100), guesses=5)
    for length in range(62, 66):
        assert (next(tokens), decoder.length(0)) == (7, length)
    assert_logits(decoder.advance({0: [9]})[0], saved[0], [7] * 65 + [9])
    assert next(tokens) == 7
    assert_logits(decoder.advance({0: [4]})[0], saved[0], [7] * 65 + [9, 7, 4])


@pytest.mark.parametrize(
    ("settings", "warpers"),
    [
        ({"top_k": 5}, [logits_process.TopKLogitsWarper(5)]),
        ({"top_p": 0.3}, [logits_process.TopPLogitsWarper(0.3)]),
        ({"min_p": 0.2}, [logits_process.MinPLogitsWarper(0.2)]),
    ],
)
def test_samples_follow_the_librarys_distribution(decoder, settings, warpers):
    prompt, count = text(3), 2000
    scores = torch.from_numpy(decoder.advance({-1: prompt})[-1])
    temperature = float(scores.std())
    scores /= temperature
    for warper in warpers:
        scores = warper(None, scores)
    samplings = {n: fw.Sampling(temperature=temperature, seed=n, **settings) for n in range(count)}
    drawn = torch.tensor([*decoder.predict(dict.fromkeys(samplings, prompt), samplings).values()])
    shares, expected = (
        drawn[:, 0].bincount(minlength=tiny_models.WORDS) / count,
        scores.softmax(1)[0],
    )
    assert (expected > 0).sum() > 1
    assert ((shares - expected).abs() <= 5 * (expected / count).sqrt()).all()


@pytest.mark.parametrize(
    "setting", [{"top_p": 0}, {"temperature": -1}, {"top_k": 0.5}, {"seed": -1}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(fw.InvalidInputError, match=next(iter(setting))):
        fw.Sampling(**setting)


@pytest.mark.parametrize("cache", ["int8", pytest.param("float16", marks=pytest.mark.models)])
def test_quantized_logits_do_not_depend_on_the_batch(tmp_path, cache):
    model, _ = tiny_models.build("llama", hidden_size=64, intermediate_size=128)
    model.save_pretrained(tmp_path)
    flags = ["--quantize", "int8", "--activations", "--cache", cache, "--max-length", 300]
    decoder, tokens = fw.load(export(tmp_path, tmp_path / "m.fw", *flags)).decoder(), text(270)
    whole = decoder.advance({0: tokens, 1: text(5)}, every=True)[0]
    assert_logits(whole, model, tokens, tolerance=0.05)
    decoder.advance({2: tokens[:-2]})
    assert np.array_equal(decoder.advance({2: tokens[-2:-1]})[2], whole[-2:-1])
    assert np.array_equal(decoder.advance({1: [3, 4], 2: tokens[-1:]})[2], whole[-1:])


def assert_batch_invariant(model, folder, monkeypatch, target, *flags):
    target = runnable(target)
    monkeypatch.setattr(fw._native, "target_names", lambda: [target])
    model.save_pretrained(folder)
    result_of("export", folder, "-o", folder / "m.fw", "--target", target, *flags)
    decoder, tokens = fw.load(folder / "m.fw").decoder(), text(40)
    whole = decoder.advance({0: tokens}, every=True)[0]
    pieces = [tokens[start:end] for start, end in pairwise([0, 1, 2, 4, 7, 15, 40])]
    in_pieces = [decoder.advance({1: piece}, every=True)[1] for piece in pieces]
    assert np.array_equal(np.concatenate(in_pieces), whole)


@pytest.mark.parametrize(
    ("experts", "target", "precision"),
    [
        *((experts, "avx2", "highest") for experts in (4, 6, 8, 16)),
        (64, "avx512-amx", "highest"),
        pytest.param(160, "avx512-amx", "medium", marks=pytest.mark.models),
    ],
)
def test_a_router_does_not_depend_on_the_batch(tmp_path, monkeypatch, experts, target, precision):
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_local_experts": experts}
    model = transformers.MixtralForCausalLM(
        transformers.MixtralConfig(**tiny_models.DECODER | sizes)
    )
    fw.quantize(model.eval(), "int4", calibration=[])
    assert_batch_invariant(model, tmp_path, monkeypatch, target, "--precision", precision)


@pytest.mark.parametrize(
    "target",
    ["avx2", *(pytest.param(x, marks=pytest.mark.models) for x in ("avx512-bf16", "avx512-amx"))],
)
@pytest.mark.parametrize(
    ("format", "granularity"), [("fp8", None), ("mxfp8", "block"), ("int8", "block")]
)
def test_float_sums_of_codes_do_not_depend_on_the_batch(
    tmp_path, monkeypatch, format, granularity, target
):
    model, _ = tiny_models.build(
        "llama", hidden_size=128, intermediate_size=640, tie_word_embeddings=True
    )
    fw.quantize(model, format, granularity=granularity, activations=True)
    assert_batch_invariant(model, tmp_path, monkeypatch, target)


LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "num_key_value_heads": 4, "first_k_dense_replace": 1}


@pytest.mark.parametrize(
    ("name", "sizes", "reason"),
    [
        ("deepseek_v3", LATENT, "it caches its keys and values in a compressed form"),
        pytest.param("bloom", {}, "its attention cannot be replaced", marks=pytest.mark.models),
    ],
)
def test_attention_that_cannot_be_paged_keeps_one_sequence(tmp_path, name, sizes, reason):
    config = transformers.AutoConfig.for_model(name, **tiny_models.DECODER | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(tmp_path)
    program, tokens = fw.load(export(tmp_path, tmp_path / "m.fw", "--max-length", 8)), text(5)
    program(np.array([tokens[:4]]))
    assert_logits(program(np.array([tokens[4:]]))["logits"], model, tokens)
    with pytest.raises(fw.UnsupportedError, match=f"no slots: {reason}"):
        program.decoder()
    assert reason in error_of("export", tmp_path, "-o", tmp_path / "m.fw", "--cache", "int8")
