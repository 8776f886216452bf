"""Real models with their real weights, and the README's recipes for them."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize("entry", ["SentenceTransformer", "CrossEncoder", "pipeline"])
def test_the_readmes_recipe_compiles(entry):
    (recipe,) = [block for block in examples_in("README.md", "Recipes") if f"{entry}(" in block]
    require(re.search(r'"([\w-]+/[\w.-]+)"', recipe)[1])

    def run():
        names = {}
        exec(recipe, names)
        return scores(names["result"])

    with torch.compiler.set_stance("force_eager"):
        expected = run()
    before = fw.stats()
    assert relative_error(run(), expected) < 1e-4
    assert fw.stats().compiles > before.compiles
    assert fw.stats().fallbacks == before.fallbacks


def test_the_readmes_recipe_for_generation_compiles_twice():
    (recipe,) = [block for block in examples_in("README.md", "Recipes") if ".generate(" in block]
    require(re.search(r'"([\w-]+/[\w.-]+)"', recipe)[1])
    eagers, ours = {}, {}
    with torch.compiler.set_stance("force_eager"):
        exec(recipe, eagers)
    before = fw.stats()
    exec(recipe, ours)
    assert ours["result"] == eagers["result"]
    assert (fw.stats().compiles, fw.stats().fallbacks) == (before.compiles + 2, before.fallbacks)


@pytest.mark.long
def test_after_the_warm_up_mixed_traffic_is_never_traced():
    (recipe,) = examples_in("docs/shapes.md", "Warming up a server")
    for name in re.findall(r'"([\w-]+/[\w.-]+)"', recipe):
        require(name)
    rng = random.Random(0)
    requests = [
        (entry, [["word " * rng.choice([0, 1, 7, size, 700]) for _ in range(size)]] * texts)
        for size in (1, 2, 3, 1, 5)
        for entry, texts in [("embed", 1), ("rerank", 2)] * 2
    ]
    names = {}

    def answer(request):
        return names[request[0]](*request[1])

    try:
        start = fw.stats().compiles
        exec(recipe, names)
        with ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(answer, requests))
        assert fw.stats().compiles == start + 4
        torch.compiler.set_stance("force_eager")
        for request, actual in zip(requests, answers, strict=True):
            assert relative_error(actual, answer(request)) < 1e-4
    finally:
        torch.compiler.set_stance("default")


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
