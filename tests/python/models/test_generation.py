"""`model.generate()` on tiny random models, with each kind of cache."""

import pytest
import torch
from transformers import CompileConfig, StaticCache

import fusewright as fw
from support.tiny_models import build, prompt, spectrogram

OPTIONS = {"fallback": False}
GREEDY = {"do_sample": False, "max_new_tokens": 8, "min_new_tokens": 8}


def generate(model, request, **how):
    """A random model soon repeats one token, so the logits are compared too."""
    output = model.generate(
        **request, **GREEDY, **how, return_dict_in_generate=True, output_logits=True
    )
    return output["sequences"], output["logits"]


def compiles_of_each(model, requests, **how):
    compiles = []
    for request in requests:
        with torch.compiler.set_stance("force_eager"):
            expected = generate(model, request, **how)
        before = fw.stats().compiles
        torch.testing.assert_close(generate(model, request, **how), expected)
        compiles.append(fw.stats().compiles - before)
    return compiles


def compile_forward(model, **how):
    model.forward = torch.compile(
        model.forward, backend="fusewright", fullgraph=True, options=OPTIONS, **how
    )


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_two_graphs_serve_every_batch_and_length(cache):
    model, _ = build("llama")
    compile_forward(model, dynamic=True)
    requests = [prompt(3, 7), prompt(3, 20), prompt(5, 9)]
    assert compiles_of_each(model, requests, cache_implementation=cache) == [2, 0, 0]


@pytest.mark.parametrize("name", ["gpt2", "t5", "whisper"])
def test_compile_config(name):
    model, _ = build(name)
    config = CompileConfig(backend="fusewright", mode=None, fullgraph=True, options=OPTIONS)
    config._compile_all_devices = True
    requests = [spectrogram() if name == "whisper" else prompt() for _ in range(2)]
    compiles = compiles_of_each(
        model, requests, cache_implementation="static", compile_config=config
    )
    assert compiles == [1, 0]


def test_a_static_cache_of_ones_own_is_filled_where_it_lies():
    model, request = build("qwen3")
    eagers, ours = (StaticCache(model.config, max_cache_len=32) for _ in range(2))
    expected = generate(model, request, cache=eagers)
    ours.early_initialization(2, 2, 16, torch.float32, "cpu")
    (layer,) = ours.layers
    address = layer.keys.data_ptr()

    compile_forward(model, dynamic=False)
    before = fw.stats().compiles
    torch.testing.assert_close(generate(model, request, cache=ours), expected)
    assert fw.stats().compiles == before + 2
    assert layer.keys.data_ptr() == address
    torch.testing.assert_close(layer.keys, eagers.layers[0].keys)
