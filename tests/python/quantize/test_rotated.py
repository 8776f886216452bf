"""int8 with rotated inputs, and the states that were saved before it."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load, save
from torch import nn

import fusewright as fw
from fusewright._quantize.layers import convert, float_matrix
from fusewright._quantize.scheme import Scheme
from fusewright._quantize.tensors import Activations, Weight
from support.harness import assert_matches_eager


def rotated(model, **options):
    return fw.quantize(model, "int8", activations=True, **options)


def error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


class Mixed(nn.Module):
    """One of each kind of layer that the format covers."""

    def __init__(self):
        super().__init__()
        self.words, self.shared = nn.Embedding(4096, 128), nn.Embedding(4096, 128)
        self.tags, self.head = nn.Embedding(24, 128), nn.Linear(128, 24, bias=False)
        self.shared.weight, self.head.weight = self.words.weight, self.tags.weight
        self.mix, self.body = nn.Conv1d(128, 128, 1), nn.Linear(128, 128)

    def forward(self, ids):
        x = self.words(ids) + self.shared(ids + 1) + self.tags(ids)
        return self.head(self.body(self.mix(x.mT).mT))


IDS = torch.tensor([[0, 23, 5], [7, 5, 11]])


def test_the_stored_format():
    """Files with this layout exist, so it must never change."""
    layer = rotated(nn.Linear(8, 2, bias=False))
    state = {
        "weight": torch.tensor([[8, 0, 0, 0, 0, 0, 0, 0], [0, 8, 0, 0, 0, 0, 0, 0]]).char(),
        "weight_scale": torch.tensor([[1.0], [2.0]]),
        "weight_rotation": torch.tensor([8], dtype=torch.int32),
    }
    layer.load_state_dict(state)
    expected = [[1, 1, 1, -1, 1, 1, -1, 1], [2, -2, 2, 2, 2, -2, -2, -2]]
    assert layer.weight.tolist() == expected
    torch.testing.assert_close(layer(torch.eye(8)).T, torch.tensor(expected).float())
    assert save(layer.state_dict()) == save(state)


@pytest.mark.parametrize(("columns", "block"), [(192, [64]), (96, [32]), (40, [8]), (20, None)])
def test_the_block_is_the_largest_that_divides_a_row(columns, block):
    marker = rotated(nn.Linear(columns, 4)).state_dict().get("weight_rotation")
    assert (marker if marker is None else marker.tolist()) == block


def test_an_outlier_does_less_harm():
    layer, x = nn.Linear(256, 64, bias=False), torch.randn(32, 256)
    x[:, 3] = 60
    layer.weight.data[:, 3] = 0
    plain = rotated(copy.deepcopy(layer), granularity="channel")
    assert error(rotated(copy.deepcopy(layer))(x), layer(x)) < error(plain(x), layer(x)) / 2


@torch.no_grad()
def test_a_language_model_is_smoothed_where_a_layer_has_its_input_to_itself():
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=64, intermediate_size=64, num_hidden_layers=1
    )
    model = transformers.LlamaForCausalLM(config).eval()
    model.model.norm.weight[3] = 1000
    model.lm_head.weight[:, 3] /= 1000
    expected = model(IDS).logits
    smoothed = [key.split(".")[-2] for key in rotated(model).state_dict() if "column" in key]
    assert smoothed == ["o_proj", "down_proj", "lm_head"]
    assert error(model(IDS).logits, expected) < 0.02


@torch.no_grad()
def test_a_weights_errors_cancel_along_what_all_its_inputs_share():
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=256, intermediate_size=64, num_hidden_layers=1
    )
    model, common = transformers.LlamaForCausalLM(config).eval(), torch.randn(256)
    model.model.embed_tokens.weight += common / 10
    layer = model.model.layers[0].self_attn.q_proj
    exact = layer.weight.clone()
    plain_errors = rotated(copy.deepcopy(layer)).weight - exact
    rotated(model)
    errors = layer.weight - exact
    assert (errors @ common).norm() < 0.5 * (plain_errors @ common).norm()
    assert errors.norm() < 1.05 * plain_errors.norm()


def test_a_model_that_cannot_read_tokens_is_rotated_with_a_warning():
    config = transformers.LlamaConfig(
        vocab_size=50, hidden_size=64, intermediate_size=64, num_hidden_layers=1
    )
    model, states = transformers.LlamaForCausalLM(config).eval(), torch.randn(1, 5, 64)
    model.model.embed_tokens = None
    expected = model(inputs_embeds=states).logits
    with pytest.warns(fw.FallbackWarning, match="cannot read tokens"):
        rotated(model)
    assert error(model(inputs_embeds=states).logits, expected) < 0.02


def test_siblings_round_their_input_once():
    norm, *layers = nn.LayerNorm(128), *(rotated(nn.Linear(128, 32)) for _ in range(3))

    def three(x):
        x = norm(x)
        return [layer(x) for layer in layers]

    with torch.no_grad():
        assert str(fw.explain(three, torch.randn(16, 128), fallback=False)).count("hadamard,") == 1


def test_every_kind_of_layer_is_close_and_compiles():
    model = Mixed()
    expected = model(IDS)
    state = rotated(model).state_dict()
    assert [key for key, x in state.items() if x.dtype == torch.int8] == [
        f"{name}.weight" for name in ("words", "tags", "mix", "body")
    ]
    assert error(model(IDS), expected) < 0.02
    with torch.no_grad():
        program = fw.compile(torch.export.export(model, (IDS,)), fallback=False)
        assert error(program(IDS), model(IDS)) < 1e-3


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv2d(16, 8, 1, stride=2), (2, 16, 5, 6)),
        (lambda: nn.Conv2d(32, 8, (3, 2), (2, 1), (1, 2), (1, 2)), (2, 32, 6, 7)),
        (lambda: nn.Conv1d(16, 8, 3, padding="same", bias=False), (16, 9)),
    ],
)
@torch.no_grad()
def test_convolutions(layer, shape):
    layer, x = layer(), torch.randn(shape)
    expected, weight = layer(x), layer.weight
    codes = Weight.quantize(float_matrix(layer), Scheme(torch.int8, rotation=16))
    convert(layer, codes, Activations(Scheme(torch.int8)), tied=False)
    assert error(layer.weight, weight) < 0.01
    assert error(layer(x), expected) < 0.02
    assert layer(x).is_contiguous()
    assert_matches_eager(layer, (x,))
    if len(shape) == 4:  # an image's result does not depend on the rest of its batch
        assert torch.equal(layer(x * torch.tensor([1, 100]).view(2, 1, 1, 1))[0], layer(x)[0])


@torch.no_grad()
def test_an_exported_convolution_takes_other_sizes():
    model = rotated(nn.Sequential(nn.Conv2d(128, 128, 3, 2, 1), nn.Conv2d(128, 128, 1, 2)))
    sizes = dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO)
    exported = torch.export.export(model, (torch.randn(2, 128, 12, 14),), dynamic_shapes=[sizes])
    x = torch.randn(1, 128, 9, 20)
    assert error(fw.compile(exported, fallback=False)(x), model(x)) < 1e-3


def test_only_convolutions_that_gain_are_converted():
    model = nn.Sequential(
        nn.Conv2d(128, 128, 1),
        nn.Conv2d(128, 128, 3, stride=2),
        nn.Conv2d(128, 128, 3),
        nn.Conv2d(64, 128, 1),
        nn.Conv2d(128, 128, 1, groups=2),
        nn.Conv2d(128, 128, 1, padding=1, padding_mode="reflect"),
    )
    assert [hasattr(layer, "quantized") for layer in rotated(model)] == [True] * 2 + [False] * 4


def test_copies_and_saved_states_give_the_same_answers():
    model, fresh = rotated(Mixed()), rotated(Mixed())
    fresh.load_state_dict(load(save(model.state_dict())))
    for other in fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other(IDS), model(IDS))


def unrotated_product(x, codes, scale):
    steps = x.abs().amax(-1, keepdim=True) / 127
    return F.linear((x / steps).round(), codes.float()) * scale * steps


@pytest.mark.parametrize("assign", [False, True])
@torch.no_grad()
def test_a_state_from_before_rotations_gives_its_answers(assign):
    state = Mixed().state_dict()
    del state["head.weight"]
    columns, rows = torch.rand(1, 128) / 100, torch.rand(128, 1) / 100
    state |= {
        "tags.weight": torch.randint(-127, 128, (24, 128), dtype=torch.int8),
        "tags.weight_scale": columns,
        "head.weight_scale": columns,
        "body.weight": torch.randint(-127, 128, (128, 128), dtype=torch.int8),
        "body.weight_scale": rows,
    }
    x = state["words.weight"][IDS] + state["words.weight"][IDS + 1]
    x = x + state["tags.weight"][IDS] * columns
    x = F.conv1d(x.mT, state["mix.weight"], state["mix.bias"]).mT
    x = unrotated_product(x, state["body.weight"], rows.flatten()) + state["body.bias"]
    expected = unrotated_product(x * columns, state["tags.weight"], 1)

    model = rotated(Mixed())
    model.load_state_dict(state, assign=assign)
    assert torch.equal(model(IDS), expected)
    assert model.state_dict().keys() == state.keys()
    assert (type(model.mix), type(model.words)) == (nn.Conv1d, nn.Embedding)
    assert assign or model.words.weight is model.shared.weight


def test_a_calibrated_state_loads_into_a_rotated_model():
    calibrated, model = rotated(Mixed(), calibration=[IDS]), rotated(Mixed())
    model.load_state_dict(calibrated.state_dict())
    assert torch.equal(model(IDS), calibrated(IDS))


def test_a_pickle_from_before_rotations_gives_its_answers():
    layer, x = rotated(nn.Linear(16, 4), granularity="channel"), torch.randn(3, 16)
    expected, weight = layer(x), layer.quantized
    del (
        weight._buffers["rotation"],
        weight._buffers["column_scale"],
        vars(weight.scheme)["rotation"],
    )
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), expected)


def test_a_rotated_state_is_refused_by_a_layer_that_is_not():
    state = rotated(nn.Linear(16, 4)).state_dict()
    with pytest.raises(RuntimeError, match="weight_rotation does not fit the quantized layer"):
        fw.quantize(nn.Linear(16, 4), "int8").load_state_dict(state, strict=False)
