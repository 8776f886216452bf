"""The format "int4": its rounding, its layers, and mixtures of experts."""

import copy
import io
import pickle
import sys

import pytest
import torch
import transformers
from safetensors.torch import load, save
from torch import nn

import fusewright as fw

SIZES = {
    "vocab_size": 70,
    "hidden_size": 64,
    "intermediate_size": 72,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 16,
}
IDS = torch.tensor([[1, 69, 5, 8], [30, 5, 7, 0]])


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def llama(tied=True):
    config = transformers.LlamaConfig(**SIZES, tie_word_embeddings=tied)
    return transformers.LlamaForCausalLM(config).eval()


def mixtral():
    config = transformers.MixtralConfig(**SIZES, num_local_experts=4)
    return transformers.MixtralForCausalLM(config).eval()


def gpt_oss():
    """Its experts are transposed, and have biases and a gate of their own."""
    config = transformers.GptOssConfig(
        **SIZES, head_dim=32, num_local_experts=4, num_experts_per_tok=2
    )
    model = transformers.GptOssForCausalLM(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("proj_bias"):
            nn.init.normal_(parameter, std=0.02)
    return model


def routed(tokens):
    shares, chosen = (torch.rand(tokens, 4) * torch.tensor([3, 1, 0, 1])).topk(2)
    return torch.randn(tokens, 64), chosen, shares


def test_the_stored_format():
    """Files with this layout exist, so it must never change."""
    layer = fw.quantize(nn.Linear(64, 1, bias=False), "int4")
    words = torch.zeros(1, 8, 16, dtype=torch.int32)
    words[0, :, 0] = 0x77777777
    words[0, 0, 0] += 0x80  # the code of column 4 is 15, and the others are 7
    layer.load_state_dict({"weight_words": words, "weight_scales": torch.ones(1, 1, 16).bfloat16()})
    signs = torch.tensor([(-1) ** (i & i >> 1).bit_count() for i in range(64)])
    expected = torch.tensor([-8 if i & 4 else 8 for i in range(64)]) - 32 * (torch.arange(64) == 0)
    assert torch.equal(layer.weight[0], expected * signs / 64)


@pytest.mark.parametrize("size", [1e-20, 1, 1e10])
def test_plain_rounding_is_near_the_best_for_even_levels(size):
    layer = nn.Linear(256, 48)
    weight = layer.weight.data.normal_().clone()
    layer.weight.data *= size
    layer.weight.data[5], weight[5] = 0, 0
    fw.quantize(layer, "int4")
    assert error(layer.weight / size, weight) < 0.1
    assert not layer.weight[5].any()
    assert sum(x.nbytes for x in layer.buffers()) == 256 * 48 * 4.25 / 8


@torch.no_grad()
def test_feedback_keeps_the_outputs_closer_on_inputs_like_the_calibration():
    layer, basis = nn.Linear(200, 48), torch.randn(20, 200)
    first, second, x = torch.randn(3, 400, 20) @ basis + torch.randn(3, 400, 200) / 10
    plain = fw.quantize(copy.deepcopy(layer), "int4")
    fed = fw.quantize(copy.deepcopy(layer), "int4", calibration=[first, second])
    assert error(fed(x), layer(x)) < error(plain(x), layer(x)) / 2


@pytest.mark.parametrize("tied", [False, True])
@torch.no_grad()
def test_a_language_model_calibrates_itself(tied):
    model = llama(tied)
    expected, state = model(IDS).logits, torch.get_rng_state()
    again, plain = copy.deepcopy(model), copy.deepcopy(model)
    again.generation_config.update(stop_strings=["a"], num_beams=2, num_return_sequences=2)
    fw.quantize(nn.ModuleList([model]), "int4")
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(fw.quantize(again, "int4")(IDS).logits, model(IDS).logits)
    assert again.generation_config.num_beams == 2
    fw.quantize(plain, "int4", calibration=[])
    assert error(model(IDS).logits, expected) < error(plain(IDS).logits, expected) < 0.15
    assert model.lm_head.quantized.scheme.bits == 6


def test_a_large_embedding_has_4_bits():
    table = nn.Embedding(4096, 64)
    expected = table(IDS)
    assert error(fw.quantize(table, "int4")(IDS), expected) < 0.11
    assert table.state_dict()["weight_words"].nbytes == 4096 * 32


@pytest.mark.parametrize("make", [llama, mixtral])
@torch.no_grad()
def test_copies_and_saved_states_give_the_same_answers(make):
    model, fresh = fw.quantize(make(), "int4"), fw.quantize(make(), "int4", calibration=[])
    fresh.load_state_dict(load(save(model.state_dict())))
    for other in fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("make", [mixtral, gpt_oss])
def test_experts_are_close(make):
    experts, (x, *routing) = make().model.layers[0].mlp.experts, routed(30)
    expected = experts(x.requires_grad_(), *routing)
    fw.quantize(experts, "int4", calibration=[routed(1000)])
    assert not any(parameter.dim() == 3 for parameter in experts.parameters())
    actual = experts(x, *routing)
    assert error(actual, expected) < 0.2
    assert error(*(torch.autograd.grad(y.sum(), x)[0] for y in (actual, expected))) < 0.25


@pytest.mark.parametrize(("format", "options"), [("int8", {"activations": True}), ("int4", {})])
@torch.no_grad()
def test_a_language_model_is_quantized_under_autocast(format, options):
    exact = mixtral()
    plain, under = copy.deepcopy(exact), copy.deepcopy(exact)
    fw.quantize(plain, format, **options)
    with torch.autocast("cpu"):
        fw.quantize(under, format, **options)
    errors = [error(model.lm_head.weight, exact.lm_head.weight) for model in (plain, under)]
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


@torch.no_grad()
def test_autocast_does_not_change_the_codes():
    layer, x = nn.Linear(128, 32), torch.randn(200, 128)
    expected = fw.quantize(copy.deepcopy(layer), "int4", calibration=[x])
    with torch.autocast("cpu"):
        fw.quantize(layer, "int4", calibration=[x])
    assert torch.equal(layer.weight, expected.weight)


@torch.no_grad()
def test_rotated_int8_covers_experts(tmp_path):
    model, inputs = mixtral(), routed(9)
    experts = model.model.layers[0].mlp.experts
    expected = experts(*inputs)
    fw.quantize(model, "int8", activations=True).save_pretrained(tmp_path)
    assert not any(parameter.dim() == 3 for parameter in model.parameters())
    assert error(torch.compile(experts, backend="fusewright")(*inputs), expected) < 0.02
    assert torch.equal(fw.load_quantized(tmp_path)(IDS).logits, model(IDS).logits)


@torch.no_grad()
def test_a_saved_file_routes_any_number_of_tokens(tmp_path):
    experts = fw.quantize(mixtral().model.layers[0].mlp.experts, "int4")
    tokens = {0: torch.export.Dim("tokens", min=1)}
    exported = torch.export.export(experts, routed(5), dynamic_shapes=(tokens, (tokens, tokens)))
    fw.compile(exported, fallback=False).save(tmp_path / "experts.fw")
    program = fw.load(tmp_path / "experts.fw")
    for count in 1, 3, 40, 300:
        inputs = routed(count)
        assert error(torch.as_tensor(program(*inputs)), experts(*inputs)) < 1e-3


@torch.no_grad()
def test_experts_compile_alone():
    experts = fw.quantize(mixtral().model.layers[0].mlp.experts, "int4", calibration=[])
    run = fw.compile(experts, fallback=False)
    for count in 7, 1, 40:
        inputs = routed(count)
        assert error(run(*inputs), experts(*inputs)) < 1e-3


@torch.no_grad()
def test_a_token_reads_its_experts_in_place():
    config = transformers.MixtralConfig(hidden_size=64, intermediate_size=1024, num_local_experts=4)
    experts = transformers.models.mixtral.modeling_mixtral.MixtralExperts(config)
    for parameter in experts.parameters():
        parameter.normal_()
    report = fw.explain(fw.quantize(experts, "int4"), *routed(1), fallback=False)
    assert report.peak_memory < 2048 * 64 / 2


@torch.no_grad()
def test_a_typed_function_compiles():
    layer = fw.quantize(nn.Linear(72, 20), "int4")

    @fw.compile
    def apply(x: fw.Tensor([fw.Dim("rows"), 72], torch.float32)):
        return layer(x)

    for rows in 0, 1, 9:
        x = torch.randn(rows, 72)
        torch.testing.assert_close(apply(x), layer(x))


def test_a_terminal_shows_progress(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    fw.quantize(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), "int4")
    assert f"rounding weights [{'#' * 15}{' ' * 15}] 1/2" in terminal.getvalue()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"granularity": "channel"}, "granularity is not for the format 'int4'"),
        ({"calibration": torch.ones(2, 8)}, "iterable of batches"),
        ({"calibration": [torch.full((8,), torch.inf)]}, "input of the layer is not finite"),
    ],
)
def test_bad_options(options, message):
    layer = nn.Linear(8, 8)
    with pytest.raises(fw.InvalidInputError, match=message):
        fw.quantize(layer, "int4", **options)
    assert type(layer) is nn.Linear


def test_an_input_of_another_width_is_refused():
    with pytest.raises(fw.InvalidInputError, match="the input has 9 features, expected 8"):
        fw.quantize(nn.Linear(8, 8), "int4")(torch.ones(9))
