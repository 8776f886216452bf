"""Embedders, rerankers and classifiers, from raw text to their libraries' answers."""

import numpy as np
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.cross_encoder.modules import LogitScore
from sentence_transformers.sentence_transformer import modules
from torch import nn

import fusewright as fw
from support.command import command, export
from support.text_models import build, embedder, reranker, save, word_tokenizer

TEXTS = ["a", "h g f", "b c d e " * 9, "c </s> d"]
PAIRS = [*(("a b", text) for text in TEXTS), ("g h " * 9, "b c d " * 7), ("f " * 30, "e")]
TEMPLATE = (
    "{% for m in messages %}<s> {{ m.role }} {{ m.content }} </s> {% endfor %}h {{ eos_token }}"
)
PROMPTS = {"query": "h h ", "document": "g ", "other": "f e d "}
slow = pytest.mark.models


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"


def pipeline_of(folder, *flags):
    return fw.pipeline(export(folder, folder.with_suffix(".fw"), *flags))


def assert_near(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.abs(actual - expected).max() <= 1e-4 * np.abs(expected).max()


def assert_encodes(folder, model=None, texts=TEXTS):
    if model is not None:
        model.save(str(folder), create_model_card=False)
    library, ours = SentenceTransformer(str(folder), device="cpu"), pipeline_of(folder)
    assert_near(ours.embed(texts), library.encode(texts))
    assert_near(ours.embed(texts, "query"), library.encode_query(texts))
    assert_near(ours.embed(texts, "document"), library.encode_document(texts))
    for name in library.prompts.keys() - {"query", "document"}:
        assert_near(ours.embed(texts, name), library.encode(texts, prompt_name=name))
    return ours


def assert_predicts(folder, model):
    model.save(str(folder), create_model_card=False)
    ours = pipeline_of(folder)
    assert_near(ours.score(PAIRS), CrossEncoder(str(folder), device="cpu").predict(PAIRS))
    return ours


def transformer(folder, model=None, **settings):
    return modules.Transformer(save(folder.with_name("base"), model or build("bert")), **settings)


def test_an_embedder_follows_its_chat_template_and_keeps_its_ending(folder):
    model = embedder(folder, model=build("qwen3", head_dim=8), chat_template=TEMPLATE)
    model.prompts = PROMPTS
    ours = assert_encodes(folder, model)
    assert "tokenizer" not in ours.program.metadata  # it alone would give other answers


@pytest.mark.parametrize(
    "settings",
    [
        {"query_length": 6, "document_length": 9},
        {"processing_kwargs": {"text": {"padding_side": "left", "add_special_tokens": False}}},
        pytest.param({"processing_kwargs": {"text": {"max_length": 20}}}, marks=slow),
        pytest.param({"processing_kwargs": {"text": {"padding": "max_length"}}}, marks=slow),
        pytest.param({"do_lower_case": True}, marks=slow),
    ],
)
def test_saved_processing_settings_apply(folder, settings):
    embedder(folder, **settings)
    assert_encodes(folder, texts=[*TEXTS, "A B"])


def test_a_model_that_does_not_truncate_refuses_a_long_text(folder):
    embedder(folder, processing_kwargs={"text": {"truncation": False}})
    ours = assert_encodes(folder, texts=TEXTS[:2])
    with pytest.raises(fw.InvalidInputError, match=r"input 2 has 38 tokens.* at most 24"):
        ours.embed(TEXTS)


def test_a_router_may_start_at_static_embeddings_and_a_pooling_may_skip_the_prompt(folder):
    table = modules.StaticEmbedding(word_tokenizer(), embedding_dim=32)
    documents = [transformer(folder), modules.Pooling(32, include_prompt=False)]
    chain = [modules.Router.for_query_document([table], documents), modules.Dense(32, 8)]
    model = SentenceTransformer(modules=chain, prompts=PROMPTS, device="cpu")
    ours = assert_encodes(folder, model, [*TEXTS, ""])
    assert len(ours.program.entries) == 4


@slow
def test_static_embeddings_alone_take_texts_without_tokens(folder):
    table = modules.StaticEmbedding(word_tokenizer(), embedding_dim=8)
    ours = assert_encodes(folder, SentenceTransformer(modules=[table], device="cpu"), [*TEXTS, ""])
    assert not ours.embed("").any()


@slow
def test_a_router_without_a_default_route_needs_a_name(folder):
    router = modules.Router({"short": [modules.Dense(32, 4)], "wide": [modules.Dense(32, 8)]})
    router.default_route, router.allow_empty_key = None, False
    model = embedder(folder, router)
    ours = pipeline_of(folder)
    assert_near(ours.embed(TEXTS, "wide"), model.encode(TEXTS, task="wide"))
    with pytest.raises(fw.InvalidInputError, match="the model has: short, wide"):
        ours.embed(TEXTS)


@slow
@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe"])
def test_an_embedder_may_have_experts(folder, name):
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    embedder(folder, model=build(name, head_dim=8, **sizes))
    assert_encodes(folder)


@pytest.mark.parametrize(
    ("format", "options"),
    [("int4", {"calibration": []}), pytest.param("int8", {"activations": True}, marks=slow)],
)
def test_an_embedder_keeps_codes_that_its_library_cannot_load(folder, format, options):
    model = embedder(folder)
    fw.quantize(model.transformers_model, format, **options)
    model.save(str(folder), create_model_card=False)
    assert_near(pipeline_of(folder).embed(TEXTS[:2]), model.encode(TEXTS[:2]))


def test_a_reranker_may_have_a_prompt_and_a_chain_of_modules(folder):
    head = modules.Dense(32, 1, activation_function=nn.Identity(), module_output_name="scores")
    chain = [transformer(folder), modules.Pooling(32, "cls"), head]
    options = {"prompts": {"ask": "h h "}, "default_prompt_name": "ask", "activation_fn": nn.Tanh()}
    ours = assert_predicts(folder, CrossEncoder(modules=chain, device="cpu", **options))
    assert ours.score(PAIRS[1]) == pytest.approx(ours.score(PAIRS)[1], abs=1e-5)


@slow
def test_a_reranker_may_be_a_language_model_with_a_chat_template(folder):
    model = build("qwen3", "AutoModelForCausalLM", head_dim=8)
    base = save(folder.with_name("base"), model, chat_template=TEMPLATE)
    chain = [modules.Transformer(base, transformer_task="text-generation"), LogitScore(5, 6)]
    assert_predicts(folder, CrossEncoder(modules=chain, device="cpu"))


@slow
def test_a_reranker_truncates_pairs_as_predict_does(folder):
    assert_predicts(folder, reranker(folder, max_length=12))


def test_an_adapter_is_merged_and_its_classifier_answers_as_transformers_pipeline(folder):
    peft = pytest.importorskip("peft")
    base = save(folder.with_name("base"), build("bert"))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base)
    lora = peft.LoraConfig(task_type="SEQ_CLS", init_lora_weights=False)
    tuned = peft.get_peft_model(model, lora).eval()
    tuned.save_pretrained(folder)

    ours, tokenizer = pipeline_of(folder), word_tokenizer()
    library = transformers.pipeline(
        "text-classification", tuned.merge_and_unload(), tokenizer=tokenizer
    )
    for actual, expected in zip(ours.classify(TEXTS[:2]), library(TEXTS[:2]), strict=True):
        assert actual == pytest.approx(expected)
    assert [len(row) for row in ours.classify(TEXTS[:2], top_k=None)] == [2, 2]
    with pytest.raises(fw.InvalidInputError, match="input 2 has 38 tokens"):
        ours.classify(TEXTS)
    assert len(ours.classify(TEXTS, truncate=True)) == len(TEXTS)

    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    assert "names no base model" in command("export", folder, "-o", folder / "m.fw")[2]


@slow
@torch.no_grad()
def test_an_adapter_of_an_embedder_or_of_a_tied_head_is_merged(folder):
    peft = pytest.importorskip("peft")
    model = embedder(folder.with_name("plain"))
    model.add_adapter(peft.LoraConfig(target_modules=["query"], init_lora_weights=False))
    assert_encodes(folder, model)

    tied, other = build("llama", "AutoModelForCausalLM", tie_word_embeddings=True), folder / "lm"
    model = transformers.AutoModelForCausalLM.from_pretrained(save(folder / "base", tied))
    model.add_adapter(
        peft.LoraConfig(target_modules=["lm_head", "v_proj"], init_lora_weights=False)
    )
    model.save_pretrained(other)
    ids = torch.tensor([[5, 6, 7]])
    assert_near(pipeline_of(other).program(ids.numpy())["logits"], model(ids).logits[:, -1].numpy())


@slow
def test_a_model_without_a_pooling_is_pooled_by_the_mean(folder):
    save(folder, build("bert"))
    assert_near(pipeline_of(folder).embed(TEXTS), SentenceTransformer(str(folder)).encode(TEXTS))
