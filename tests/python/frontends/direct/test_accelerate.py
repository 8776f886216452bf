"""`accelerate`, on tiny models of `transformers` and on plain modules."""

import copy
import inspect
import io
import logging
import unittest

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.tiny_models import DECODER, SEQ2SEQ, prompt, text

pytestmark = pytest.mark.usefixtures("without_gradients")


def built(head, kind, **config):
    return head.from_config(transformers.AutoConfig.for_model(kind, **config)).eval()


def decoder(kind="llama", **config):
    return built(transformers.AutoModelForCausalLM, kind, **DECODER | config)


@pytest.mark.parametrize(
    ("model", "how", "most_compiles"),
    [
        (decoder, {}, 2),
        (decoder, {"num_beams": 3}, 2),
        (decoder, {"cache_implementation": "static"}, 4),
        (decoder, {"use_cache": False}, 1),
        (lambda: decoder("mistral", sliding_window=8), {}, 5),
        (lambda: built(transformers.AutoModelForSeq2SeqLM, "bart", **SEQ2SEQ), {"num_beams": 2}, 3),
    ],
    ids=["greedy", "beams", "static", "no cache", "sliding window", "encoder"],
)
def test_generate_gives_eagers_tokens(model, how, most_compiles):
    model, before = model(), fw.stats().compiles
    fast = fw.accelerate(copy.deepcopy(model), fallback=False)
    how = how | {"min_new_tokens": 6, "max_new_tokens": 6, "do_sample": False}
    for inputs in (prompt(2, 5), prompt(3, 11), prompt(2, 4)):
        assert fast.generate(**inputs, **how).tolist() == model.generate(**inputs, **how).tolist()
    assert before < fw.stats().compiles <= before + most_compiles


def test_an_encoder_compiles_once_though_it_branches_on_a_length_of_one():
    model, before = built(transformers.AutoModel, "bert", **DECODER), fw.stats().compiles
    fast = fw.accelerate(copy.deepcopy(model), fallback=False)
    for shape in [(1, 9), (1, 1), (3, 1), (2, 2)]:
        inputs = torch.randint(9, shape), torch.ones(shape, dtype=torch.long)
        assert_close(fast(*inputs), model(*inputs))
    assert fw.stats().compiles == before + 1


def through_a_file(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("clone", [copy.deepcopy, through_a_file])
def test_a_copy_runs_its_own_weights_and_is_still_compiled(clone):
    model, inputs = fw.accelerate(decoder(), fallback=False), text()
    expected = model(**inputs).logits
    other, before = clone(model), fw.stats().compiles
    other.lm_head.weight.mul_(2)
    assert_close((model(**inputs).logits, other(**inputs).logits), (expected, 2 * expected))
    assert fw.stats().compiles == before + 1


def test_it_is_still_the_model(tmp_path):
    model, inputs = decoder(), text()
    plain, signature = copy.deepcopy(model), inspect.signature(model.forward)
    assert fw.accelerate(model, fallback=False) is model
    assert inspect.signature(model.forward) == signature
    model(**inputs)
    model.save_pretrained(tmp_path)
    assert_close(type(model).from_pretrained(tmp_path).state_dict(), plain.state_dict())
    assert_close(
        model.double()(**inputs).logits, plain.double()(**inputs).logits, rtol=0, atol=1e-6
    )
    model.config.output_hidden_states = plain.config.output_hidden_states = True
    assert_close(model(**inputs).hidden_states, plain(**inputs).hidden_states, rtol=0, atol=1e-6)

    before = fw.stats().compiles
    assert fw.restore(model).float()(**inputs).logits.dtype == torch.float32
    assert fw.stats().compiles == before
    assert not any("forward" in vars(part) for part in model.modules())


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(4, 2), nn.Tanh())

    def encode(self, x):
        return self.encoder(x)


def test_a_shallow_copy_reads_its_own_attributes():
    model, x = fw.accelerate(nn.LeakyReLU(0.5), fallback=False), -torch.ones(1)
    copies, before = [model], fw.stats().compiles
    for slope in (2, 3):
        copies.append(copy.copy(copies[-1]))
        copies[-1].negative_slope = slope
    assert [copy.copy(each)(x).item() for each in copies] == [-0.5, -2, -3]
    assert fw.stats().compiles == before + 3
    assert vars(fw.restore(copies[-1])).keys() == vars(nn.LeakyReLU()).keys()


def test_a_modules_other_methods_run_its_parts_compiled():
    model, x, before = Autoencoder(), torch.randn(3, 4), fw.stats().compiles
    expected = model.encode(x)
    assert_close(fw.accelerate(fw.accelerate(model)).encode(x), expected)
    assert fw.stats().compiles == before + 1


def test_a_model_that_happens_to_name_our_own_attributes_is_traced_once():
    class Namesake(nn.Module):
        def forward(self, x):
            if x is None:
                return self._cache.hits, self.latest.snapshot
            logging.getLogger(__name__).warning("traced")
            return x + 1

    model = fw.accelerate(Namesake(), fallback=False)
    with unittest.TestCase().assertLogs(__name__) as logged:
        for _ in range(3):
            assert model(torch.ones(2)).tolist() == [2, 2]
    assert len(logged.records) == 1


def test_it_names_what_it_takes():
    with pytest.raises(fw.InvalidInputError, match="got a function, expected a module"):
        fw.accelerate(lambda x: x)
