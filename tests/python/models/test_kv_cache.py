"""`fw.kv_cache` beside the library's own cache."""

import copy
from functools import partial

import pytest
import torch
import transformers
from torch.testing import assert_close

import fusewright as fw
from support.tiny_models import DECODER, SEQ2SEQ, prompt

pytestmark = pytest.mark.usefixtures("without_gradients")
GREEDY = {"min_new_tokens": 5, "max_new_tokens": 5, "do_sample": False, "pad_token_id": 0}
WINDOWS = {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}


def decoder(kind="llama", **more):
    config = transformers.AutoConfig.for_model(kind, **DECODER | {"num_hidden_layers": 2} | more)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def logits_in_steps(model, ids, cache, lengths):
    steps = [model(piece, cache=cache).logits for piece in ids.split(lengths, 1)]
    return torch.cat(steps, 1)


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float32, 1e-5), (torch.float16, 1e-3), (torch.int8, 1e-2)], ids=str
)
def test_steps_give_the_logits_of_the_whole_text_as_the_cache_grows(dtype, error):
    model, ids = decoder(max_position_embeddings=400), prompt(length=300)["input_ids"]
    expected, lengths = model(ids).logits, [3, 1, 1, 257, 1, 1, 36]
    for way in (model, fw.compile(model)):
        actual = logits_in_steps(way, ids, fw.kv_cache(model, dtype), lengths)
        assert_close(actual, expected, rtol=0, atol=error * expected.abs().max().item())


@pytest.mark.parametrize(
    ("kind", "more", "how"),
    [
        ("llama", {}, {"num_beams": 3}),
        ("llama", {}, {"prompt_lookup_num_tokens": 3}),
        ("qwen2", WINDOWS, {}),
    ],
)
def test_generate_gives_the_same_text(kind, more, how):
    model = decoder(kind, **more)
    how = GREEDY | how | {name: x.repeat(1, 2) for name, x in prompt(rows=1).items()}
    fast = fw.accelerate(copy.deepcopy(model))
    assert torch.equal(fast.generate(cache=fw.kv_cache(fast), **how), model.generate(**how))


def test_a_prompt_and_its_tokens_take_two_graphs():
    model, before = fw.accelerate(decoder()), fw.stats().compiles
    model.generate(cache=fw.kv_cache(model), **GREEDY, **prompt())
    assert fw.stats().compiles == before + 2


def test_it_serves_torch_compile():
    model, ids = decoder(num_hidden_layers=1), prompt()["input_ids"]
    compiled = torch.compile(model, backend="fusewright", dynamic=True, fullgraph=True)
    actual = logits_in_steps(compiled, ids, fw.kv_cache(model), [8, 1, 1, 1])
    assert_close(actual, model(ids).logits)


@pytest.mark.parametrize(
    "way",
    [lambda x: x, fw.compile, partial(torch.compile, backend="fusewright", fullgraph=True)],
    ids=["eager", "direct", "dynamo"],
)
def test_a_text_that_was_begun_in_inference_mode_goes_on_outside_it(way):
    model, ids = decoder(num_hidden_layers=1), prompt()["input_ids"]
    cache, run = fw.kv_cache(model), way(model)
    with torch.inference_mode():
        run(ids[:, :8], cache=cache)
    assert_close(run(ids[:, 8:], cache=cache).logits, model(ids).logits[:, 8:])


def test_gradients_flow_through_it():
    model, ids = decoder(), prompt()["input_ids"]
    with torch.enable_grad():
        steps = logits_in_steps(model, ids, fw.kv_cache(model), [8, 1, 1, 1])
        actual, expected = (
            torch.autograd.grad(x.square().mean(), list(model.parameters()))
            for x in (steps, model(ids).logits)
        )
    assert_close(actual, expected)


def test_another_number_of_texts_is_refused_and_leaves_it_as_it_was():
    model, ids = decoder(), prompt(rows=2)["input_ids"]
    for way in (model, fw.compile(model)):
        cache = fw.kv_cache(model)
        way(ids[:, :8], cache=cache)
        with pytest.raises(fw.InvalidInputError, match="holds 2 texts, but got 1"):
            way(ids[:1, 8:], cache=cache)
        assert_close(way(ids[:, 8:], cache=cache).logits, model(ids).logits[:, 8:])


def test_quantized_weights_get_16_bits():
    model = fw.quantize(decoder(), "int8")
    cache = fw.kv_cache(model)
    keys = model(**prompt(), cache=cache).past_key_values.layers[0].keys
    exact = model(**prompt(), cache=fw.kv_cache(model, torch.float32)).past_key_values
    assert torch.equal(keys, keys.half().float())
    assert not torch.equal(exact.layers[0].keys, exact.layers[0].keys.half().float())


def test_what_it_cannot_serve_is_named():
    bart = transformers.BartForConditionalGeneration(transformers.BartConfig(**SEQ2SEQ))
    for model in (bart, torch.nn.ReLU()):
        with pytest.raises(fw.InvalidInputError, match="takes a decoder-only model"):
            fw.kv_cache(model)
    with pytest.raises(fw.InvalidInputError, match="a cache's dtype is 'int8'"):
        fw.kv_cache(decoder(), "int8")
