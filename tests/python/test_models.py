"""Real models with their real weights, and the README's recipes for them."""

import functools
import re
from pathlib import Path

import pytest
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache
from transformers import AutoModel, AutoTokenizer

import fusewright as fw

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "google-bert/bert-base-uncased",
]

SENTENCES = [
    "Short.",
    "A batch is padded to the length of its longest sentence, and a mask hides the padding.",
    "Kernels are generated, not called.",
    "Twelve identical layers are compiled once, " * 6,
]

README = (Path(__file__).parents[2] / "README.md").read_text()
RECIPES = re.findall(r"```python\n(.*?)```", README.split("## Recipes")[1].split("\n## ")[0], re.S)


@functools.cache
def require(model):
    if isinstance(try_to_load_from_cache(model, "config.json"), str):
        return
    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json"))
    except Exception as error:  # each release of the client has its own
        pytest.skip(f"no model hub is in reach: {error}")


def relative_error(actual, expected):
    return (actual - expected).abs().max() / expected.abs().max()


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
    (recipe,) = [block for block in RECIPES if f"{entry}(" in block]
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
