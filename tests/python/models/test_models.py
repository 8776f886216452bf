"""Real models with their real weights, and the README's recipes for them."""

import random
import re
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel

import fusewright as fw
from support.harness import examples_in
from support.hub import relative_error, require

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    pytest.param("distilbert/distilbert-base-uncased", marks=pytest.mark.models),
    pytest.param("google-bert/bert-base-uncased", marks=pytest.mark.models),
]

SENTENCES = [
    "Short.",
    "A batch is padded to the length of its longest sentence, and a mask hides the padding.",
    "Kernels are generated, not called.",
    "Twelve identical layers are compiled once, " * 6,
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_padded_batches_match_eager(name, dynamic):
    require(name)
    model, tokenizer = AutoModel.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)
    compiled = torch.compile(
        model, backend="fusewright", dynamic=dynamic, fullgraph=True, options={"fallback": False}
    )
    before = fw.stats().compiles
    for sentences in [SENTENCES, SENTENCES[:3], SENTENCES[::2]] if dynamic else [SENTENCES]:
        batch = tokenizer(sentences, padding=True, return_tensors="pt")
        with torch.inference_mode():
            actual, expected = compiled(**batch), model(**batch)
        for output in expected:
            assert relative_error(actual[output], expected[output]) < 1e-4
    assert fw.stats().compiles == before + 1


def scores(result):
    return torch.tensor([row["score"] if isinstance(row, dict) else row.tolist() for row in result])


def run_recipe(marker):
    """The README's result in eager, and as it is written; and the compilations of the latter."""
    (recipe,) = [block for block in examples_in("README.md", "Recipes") if marker in block]
    require(re.search(r'"([\w-]+/[\w.-]+)"', recipe)[1])
    eagers, ours, before = {}, {}, fw.stats()
    with patch.object(fw, "accelerate", lambda thing, **options: thing):
        exec(recipe, eagers)
    exec(recipe, ours)
    assert fw.stats().fallbacks == before.fallbacks
    return eagers["result"], ours["result"], fw.stats().compiles - before.compiles


@pytest.mark.parametrize("entry", ["SentenceTransformer(", "CrossEncoder(", "pipeline("])
def test_the_readmes_recipe_compiles(entry):
    expected, actual, compiles = run_recipe(entry)
    assert relative_error(scores(actual), scores(expected)) < 1e-4
    assert compiles == 1


def test_the_readmes_recipe_for_generation_compiles_twice():
    expected, actual, compiles = run_recipe(".generate(")
    assert (actual, compiles) == (expected, 2)


@pytest.mark.models
def test_the_example_of_a_narrow_cache_gives_eagers_text():
    (example,) = examples_in("docs/generation.md", "Long texts")
    require(re.search(r'"([\w-]+/[\w.-]+)"', example)[1])
    names, before = {"fw": fw, "AutoTokenizer": AutoTokenizer}, fw.stats()
    exec(example, names)
    assert (fw.stats().compiles, fw.stats().fallbacks) == (before.compiles + 2, before.fallbacks)
    eager = names["AutoModelForCausalLM"].from_pretrained(names["name"], dtype=torch.float32)
    assert torch.equal(names["tokens"], eager.generate(**names["story"], max_new_tokens=20))


def test_after_the_warm_up_mixed_traffic_compiles_nothing():
    (recipe,) = examples_in("docs/shapes.md", "Warming up a server")
    for name in re.findall(r'"([\w-]+/[\w.-]+)"', recipe):
        require(name)
    rng = random.Random(0)
    requests = [
        (entry, [["word " * rng.choice([0, 1, 7, size, 700]) for _ in range(size)]] * texts)
        for size in (1, 2, 3, 1, 5)
        for entry, texts in [("embed", 1), ("rerank", 2)] * 2
    ]

    def answers():
        exec(recipe, names := {})
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(lambda request: names[request[0]](*request[1]), requests))

    with patch.object(fw, "compile", lambda model, **options: model):
        eagers, before = answers(), fw.stats().compiles
    for actual, expected in zip(answers(), eagers, strict=True):
        assert relative_error(actual, expected) < 1e-4
    assert fw.stats().compiles == before + 2


@pytest.mark.parametrize("exported", [False, True])
def test_bert_serves_fifty_shapes_from_one_compile(exported):
    config = BertConfig(hidden_size=96, num_hidden_layers=2, intermediate_size=160)
    model = BertModel(config).eval()

    def batch(rows, length):
        mask = torch.arange(length) < torch.randint(1, length + 1, (rows, 1))
        return {"input_ids": torch.randint(30000, mask.shape), "attention_mask": mask.long()}

    pairs = [
        (rows, length)
        for rows in (3, 2, 4, 7, 16)
        for length in (9, 2, 3, 4, 16, 17, 31, 64, 150, 512)
    ]
    ones = [(1, 20), (1, 2), (1, 512)]
    before = fw.stats().compiles
    if exported:
        dims = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
        example = batch(3, 9)
        program = torch.export.export(
            model, (), example, dynamic_shapes=dict.fromkeys(example, dims)
        )
        compiled = fw.compile(program, fallback=False)
    else:
        compiled = torch.compile(
            model, backend="fusewright", dynamic=True, options={"fallback": False}
        )

    for shapes, compiles in [(pairs, 1), (ones, 1 if exported else 2)]:
        for inputs in (batch(*shape) for shape in shapes):
            with torch.no_grad():
                assert relative_error(compiled(**inputs)[0], model(**inputs)[0]) < 1e-4
        assert fw.stats().compiles == before + compiles
