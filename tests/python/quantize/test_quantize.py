"""`fw.quantize`: its numbers, the module that it leaves, and what that compiles to."""

import copy
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import load, save
from torch import nn
from transformers.pytorch_utils import Conv1D

import fusewright as fw
from support.harness import INF, NAN, assert_matches_eager

FORMATS = ["fp8", "mxfp8", "int8"]
CODES = {"fp8": torch.float8_e4m3fn, "mxfp8": torch.float8_e4m3fn, "int8": torch.int8}
# A format, a granularity, and the block that this means for a [150, 140] weight.
SCHEMES = [
    *(
        (format, granularity, block)
        for format in ("fp8", "int8")
        for granularity, block in [
            ("tensor", (150, 140)),
            ("channel", (1, 140)),
            ("block", (128, 128)),
            ((4, 48), (4, 48)),
        ]
    ),
    ("mxfp8", "block", (1, 32)),
]


def mlp():
    return nn.Sequential(nn.Linear(40, 70), nn.ReLU(), nn.Linear(70, 10, bias=False))


class Tied(nn.Module):
    def __init__(self, embedding=nn.Embedding, **options):
        super().__init__()
        self.embed = embedding(150, 140, **options)
        self.body = nn.Linear(140, 140)
        self.head = nn.Linear(140, 150, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.body(self.embed(ids)))


class ScaledEmbedding(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * 3


IDS = torch.tensor([[0, 149, 5], [128, 5, 77]])


def real_weight(state, block, prefix=""):
    """What a state_dict means, in float64."""
    codes, scale = state[prefix + "weight"].double(), state[prefix + "weight_scale"]
    scale = 2.0 ** (scale.double() - 127) if scale.dtype == torch.uint8 else scale.double()
    scales = torch.kron(torch.atleast_2d(scale), torch.ones(block))
    return codes * scales[: codes.shape[0], : codes.shape[1]]


def round_trip(x, scale, format):
    scaled = (x / scale).numpy()
    if format == "int8":
        return torch.from_numpy(scaled.round().clip(-128, 127)) * scale
    codes = scaled.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
    return torch.from_numpy(codes.astype(np.float32)) * scale


def error(actual, expected):
    return ((actual.float() - expected.float()).norm() / expected.float().norm()).item()


def bytes_of(model):
    return save({name: tensor.clone() for name, tensor in model.state_dict().items()})


@pytest.mark.parametrize(("format", "granularity", "block"), SCHEMES)
def test_each_block_is_rounded_to_its_own_scale(format, granularity, block):
    layer = nn.Linear(140, 150)
    weight = layer.weight.data.mul_(torch.rand(150, 1) * torch.rand(140)).clone()
    assert fw.quantize(layer, format, granularity=granularity) is layer
    state = layer.state_dict()
    assert state["weight"].dtype == CODES[format]
    real = real_weight(state, block)
    for row in range(0, 150, block[0]):
        for column in range(0, 140, block[1]):
            part = slice(row, row + block[0]), slice(column, column + block[1])
            scale = weight[part].abs().max() / (127 if format == "int8" else 448)
            if format == "mxfp8":
                scale = scale.log2().ceil().exp2()
            torch.testing.assert_close(real[part].float(), round_trip(weight[part], scale, format))
    x = torch.randn(2, 3, 140)
    torch.testing.assert_close(layer(x), F.linear(x, real.float(), layer.bias))


@pytest.mark.parametrize(
    ("rule", "exponents", "largest"),
    [
        ("round_up", [127, 127, 128, 128, 128, 119, 0], [256, 448, 448, 512, 512, 1, 2**-125]),
        ("ocp", [127, 127, 127, 127, 128, 119, 0], [256, 448, 448, 448, 512, 1, 2**-125]),
    ],
)
def test_the_mx_rules(rule, exponents, largest):
    layer = nn.Linear(1, 7)
    layer.weight.data = torch.tensor([256, 448, 448.0001, 511.99, 512, 1, 2**-125])[:, None]
    state = fw.quantize(layer, "mxfp8", mx_rounding=rule).state_dict()
    assert state["weight_scale"].flatten().tolist() == exponents
    assert real_weight(state, (1, 32)).flatten().tolist() == largest


@pytest.mark.parametrize(("format", "granularity", "block"), SCHEMES)
def test_inputs_are_quantized_by_rows(format, granularity, block):
    layer = fw.quantize(nn.Linear(140, 150), format, granularity=granularity, activations=True)
    x = torch.randn(2, 3, 140) * torch.tensor([[1e-3], [1], [3]])
    scale = x.abs().amax(-1, keepdim=True) / (127 if format == "int8" else 448)
    real = real_weight(layer.state_dict(), block).float()
    torch.testing.assert_close(layer(x), F.linear(round_trip(x, scale, format), real, layer.bias))
    torch.testing.assert_close(layer(x[0, 0]), layer(x)[0, 0])
    assert layer(x[:0]).shape == (0, 3, 150)
    x[0, 1, 7] = NAN
    assert layer(x).isnan().all(-1).tolist() == [[False, True, False], [False] * 3]


@pytest.mark.parametrize(("observer", "largest"), [("minmax", 12), ("moving_average", 2.1)])
@pytest.mark.parametrize("format", ["fp8", "int8"])
def test_calibration_fixes_the_scale_of_inputs(format, observer, largest):
    batches = [torch.full((1, 40), 2.0), {"input": torch.full((3, 40), -12.0)}]
    model = fw.quantize(mlp(), format, activations=True, calibration=batches, observer=observer)
    state, x = model.state_dict(), torch.randn(5, 40) * 3
    scale = torch.tensor([largest / (127 if format == "int8" else 448)])
    torch.testing.assert_close(state["0.input_scale"], scale)
    real = real_weight(state, (1, 40), "0.").float()
    expected = F.linear(round_trip(x, state["0.input_scale"], format), real, model[0].bias)
    torch.testing.assert_close(model[0](x), expected)
    assert model.training
    assert not model[0]._forward_pre_hooks

    other = fw.quantize(mlp(), format, activations=True)
    other.load_state_dict(load(save(state)))
    assert torch.equal(other(x), model(x))


@pytest.mark.parametrize(
    ("format", "granularity"), [("int8", None), ("int8", (4, 8)), ("fp8", None), ("mxfp8", None)]
)
@torch.no_grad()
def test_calibrated_inputs_keep_nan_and_infinity(format, granularity):
    layer, x = nn.Linear(16, 4), torch.randn(5, 16)
    layer.weight[:, 3] = torch.tensor([0.2, -0.2, 0.1, -0.1])
    original = copy.deepcopy(layer)
    fw.quantize(layer, format, granularity=granularity, activations=True, calibration=[x])
    ordinary = layer(x)[3:]
    x[:3, 3] = torch.tensor([NAN, INF, -INF])
    for run in layer, torch.compile(layer, backend="fusewright", fullgraph=True):
        torch.testing.assert_close(run(x)[:3], original(x)[:3], equal_nan=True)
        torch.testing.assert_close(run(x)[3:], ordinary)
    assert layer(x[:0]).shape == (0, 4)


@pytest.mark.parametrize("format", FORMATS)
def test_zeros(format):
    layer = nn.Linear(40, 3)
    layer.weight.data[1] = 0
    fw.quantize(layer, format, activations=True)
    assert torch.equal(layer(torch.zeros(40)), layer.bias)
    assert layer(torch.randn(40))[1] == layer.bias[1]


@pytest.mark.parametrize("format", FORMATS)
def test_conv1d_is_stored_as_a_linear_layer(format):
    layer, x = Conv1D(70, 40), torch.randn(2, 3, 40)
    expected, weight = layer(x), layer.weight
    codes = fw.quantize(layer, format).state_dict()["weight"]
    assert codes.shape == (70, 40)
    assert codes.is_contiguous()
    assert error(layer(x), expected) < 0.04
    assert error(layer.weight, weight) < 0.04


@pytest.mark.parametrize(("format", "granularity", "block"), SCHEMES)
def test_a_tied_embedding_looks_up_the_codes_of_the_head(format, granularity, block):
    model = fw.quantize(Tied(), format, granularity=granularity)
    assert [name for name, _ in model.named_parameters()] == ["body.bias"]
    assert sum(buffer.numel() == 150 * 140 for buffer in model.buffers()) == 1
    real = real_weight(model.head.state_dict(), block).float()
    torch.testing.assert_close(model.embed(IDS), real[IDS])
    for bad in (-1, 150):
        with pytest.raises(IndexError):
            model.embed(torch.tensor([bad]))


def test_fp8_rounds_what_the_rows_of_an_embedding_share_alike():
    model = Tied()
    model.embed.weight.data[:, 0] = 0.3
    fw.quantize(model, "fp8", granularity="channel")
    assert model.head.weight[:, 0].unique().tolist() == [0.3125]


@pytest.mark.parametrize("format", FORMATS)
def test_by_default_a_tied_weight_is_int8_by_columns(format):
    model, x = Tied(), torch.randn(3, 140)
    weight = model.head.weight.data.mul_(torch.rand(140)).clone()
    real = round_trip(weight, weight.abs().amax(0) / 127, "int8")
    for options in {"activations": True}, {"activations": True, "calibration": [IDS]}:
        other = fw.quantize(copy.deepcopy(model), format, **options)
        assert error(other(IDS), model(IDS)) < 0.07
    state = fw.quantize(model, format).state_dict()
    assert (state["embed.weight"].dtype, state["body.weight"].dtype) == (torch.int8, CODES[format])
    torch.testing.assert_close(real_weight(state, (150, 1), "embed.").float(), real)
    torch.testing.assert_close(model.embed(IDS), real[IDS])
    torch.testing.assert_close(model.head(x), F.linear(x, real))


def test_a_subclass_of_embedding_keeps_its_behaviour():
    model = Tied(ScaledEmbedding)
    expected = model(IDS)
    fw.quantize(model, "int8")
    assert isinstance(model.embed, ScaledEmbedding)
    assert model.state_dict()["embed.weight"].dtype == torch.int8
    assert error(model(IDS), expected) < 0.02
    assert torch.equal(pickle.loads(pickle.dumps(model))(IDS), model(IDS))


def quantized_names(model):
    suffix = ".weight_scale"
    return [name.removesuffix(suffix) for name in model.state_dict() if name.endswith(suffix)]


def test_a_weight_that_is_needed_in_float_stays():
    class Doubled(nn.Linear):
        def forward(self, x):
            return super().forward(x) * 2

    held = Tied()
    held.table = held.head.weight
    assert quantized_names(fw.quantize(held, "int8")) == ["body"]
    assert quantized_names(fw.quantize(Tied(max_norm=1.0), "int8")) == ["body"]
    assert quantized_names(fw.quantize(Tied(), "int8", skip="embed")) == ["body"]
    normed = nn.utils.parametrizations.weight_norm(nn.Linear(2, 2))
    model = nn.Sequential(nn.Embedding(2, 2), Doubled(2, 2), normed, nn.Linear(2, 2))
    assert quantized_names(fw.quantize(model, "int8")) == ["3"]


@pytest.mark.parametrize(
    ("skip", "left"),
    [
        ("a", ["b.0", "b.2"]),
        (["2"], ["a.0", "b.0"]),
        (["a.0", "*.2"], ["b.0"]),
        (lambda name, layer: name == "b.0" or layer.out_features == 10, ["a.0"]),
    ],
)
def test_skip(skip, left):
    model = nn.ModuleDict({"a": mlp(), "b": mlp()})
    assert quantized_names(fw.quantize(model, "fp8", skip=skip)) == left


def test_a_second_call_must_skip_what_the_first_did():
    model = fw.quantize(mlp(), "fp8", skip="2")
    with pytest.raises(fw.InvalidInputError, match="layer '0' is already quantized"):
        fw.quantize(model, "int8")
    state = fw.quantize(model, "int8", skip="0").state_dict()
    assert (state["0.weight"].dtype, state["2.weight"].dtype) == (CODES["fp8"], torch.int8)


@pytest.mark.parametrize("value", [NAN, INF, -INF])
def test_a_weight_that_is_not_finite_changes_nothing(value):
    model = mlp()
    model[2].weight.data[3, 4] = value
    before = bytes_of(model)
    with pytest.raises(fw.InvalidInputError, match="layer '2' is not finite"):
        fw.quantize(model, "fp8")
    assert bytes_of(model) == before
    assert type(model[0]) is nn.Linear


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "int2"}, "format should be one of 'fp8', 'mxfp8', 'int8', 'int4', got 'int2'"),
        ({"granularity": "row"}, "granularity should be one of"),
        ({"granularity": (0, 32)}, "granularity should be one of"),
        ({"format": "mxfp8", "granularity": "tensor"}, "mxfp8 has a scale per 32"),
        ({"mx_rounding": "ocp"}, "only for 'mxfp8'"),
        ({"skip": "head"}, "'head', which matches no module"),
        ({"skip": 3}, "skip should be names or a function"),
        ({"skip": "*"}, "no linear layer"),
        ({"observer": "moving_average"}, "needs calibration"),
        ({"calibration": []}, "needs activations=True"),
        ({"activations": True, "calibration": []}, "has no batch"),
        ({"activations": True, "calibration": torch.ones(2, 40)}, "iterable of batches"),
        ({"activations": True, "calibration": [torch.full((40,), INF)]}, "input of layer '0'"),
    ],
)
def test_bad_options(options, message):
    model = mlp()
    before = bytes_of(model)
    with pytest.raises(fw.InvalidInputError, match=message):
        fw.quantize(model, **{"format": "fp8"} | options)
    assert bytes_of(model) == before


@pytest.mark.parametrize("format", FORMATS)
def test_copies_and_saved_states_give_the_same_answers(format):
    model = fw.quantize(Tied(), format, activations=True)
    copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    for assign in (False, True):
        copies.append(fw.quantize(Tied(), format, activations=True))
        copies[-1].load_state_dict(load(save(model.state_dict())), assign=assign)
    for other in copies:
        assert torch.equal(other(IDS), model(IDS))
        assert len(list(other.buffers())) == 4  # still tied


def test_a_state_of_another_format_is_refused():
    model = fw.quantize(mlp(), "fp8")
    for other in mlp(), fw.quantize(mlp(), "int8"), fw.quantize(mlp(), "mxfp8"):
        with pytest.raises(RuntimeError, match=r"0\.weight\w* is .* the quantized layer holds"):
            model.load_state_dict(other.state_dict())
    with pytest.raises(RuntimeError, match=r'Missing key.*"0\.weight", "0\.weight_scale"'):
        model.load_state_dict({})


def fp8(*codes):
    return torch.tensor(codes, dtype=torch.uint8).view(torch.float8_e4m3fn)


# Files with these layouts exist. Add cases, but never change one.
STORED = {
    "fp8 per channel": (
        {"format": "fp8"},
        {"weight": fp8([0x38, 0xC0], [0x7E, 0x01]), "weight_scale": torch.tensor([[2.0], [0.5]])},
        [[2, -4], [224, 2**-10]],
    ),
    "int8 per tensor, static inputs": (
        {"format": "int8", "granularity": "tensor", "activations": True},
        {
            "weight": torch.tensor([[1, -128], [127, 0]], dtype=torch.int8),
            "weight_scale": torch.tensor([0.25]),
            "input_scale": torch.tensor([2**-8]),  # so that an input of 1 clips to 127 / 256
        },
        [[127 / 1024, -127 / 8], [127**2 / 1024, 0]],
    ),
    "int8 in partial blocks": (
        {"format": "int8", "granularity": (2, 2)},
        {
            "weight": torch.tensor([[1, 2, 3], [4, 5, 6], [7, 8, 9]], dtype=torch.int8),
            "weight_scale": torch.tensor([[1.0, 10.0], [100.0, 1000.0]]),
        },
        [[1, 2, 30], [4, 5, 60], [700, 800, 9000]],
    ),
    "mxfp8": (
        {"format": "mxfp8"},
        {"weight": fp8([0x38] * 33), "weight_scale": torch.tensor([[126, 130]], dtype=torch.uint8)},
        [[0.5] * 32 + [8]],
    ),
}


@pytest.mark.parametrize("case", STORED)
def test_the_stored_format(case):
    options, state, expected = STORED[case]
    rows, columns = state["weight"].shape
    layer = fw.quantize(nn.Linear(columns, rows, bias=False), **options)
    layer.load_state_dict(state)
    assert layer(torch.eye(columns)).T.tolist() == expected
    assert save(layer.state_dict()) == save(state)


def test_the_stored_format_has_a_tied_weight_once():
    model = nn.Sequential(nn.Embedding(2, 2), nn.Linear(2, 2))
    model[1].weight = model[0].weight
    state = {
        "0.weight": torch.tensor([[3, 0], [-4, 2]], dtype=torch.int8),
        "0.weight_scale": torch.tensor([[1.0, 0.5]]),
        "1.weight_scale": torch.tensor([[1.0, 0.5]]),
        "1.bias": torch.tensor([0.0, 1.0]),
    }
    fw.quantize(model, "int8").load_state_dict(state)
    assert model(torch.tensor([0, 1])).tolist() == [[9, -11], [-12, 18]]
    assert save(model.state_dict()) == save(state)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("format", FORMATS)
def test_other_float_types(format, dtype):
    model = fw.quantize(Tied(), format, activations=True, calibration=[IDS])
    expected, buffers = model(IDS), [buffer.clone() for buffer in model.buffers()]
    assert model.to(dtype)(IDS).dtype == model.head.weight.dtype == dtype
    assert error(model(IDS), expected) < 0.05
    for before, after in zip(buffers, model.type(torch.float32).float().buffers(), strict=True):
        assert before.dtype == after.dtype
        assert torch.equal(before.float(), after.float())
    assert all(buffer.is_meta for buffer in model.to("meta", dtype).buffers())

    model = Tied().to(dtype)
    expected = model(IDS)
    assert fw.quantize(model, format)(IDS).dtype == dtype
    assert error(model(IDS), expected) < 0.07


@pytest.mark.parametrize("activations", [False, True])
@pytest.mark.parametrize("format", FORMATS)
@torch.no_grad()
def test_autocast_changes_nothing(format, activations):
    layer = fw.quantize(nn.Linear(256, 8), format, activations=activations)
    x = torch.randn(4, 256) * 30
    expected = layer(x)
    with torch.autocast("cpu", torch.float16):
        assert torch.equal(layer(x), expected)
        torch.compiler.reset()
        compiled = torch.compile(layer, backend="fusewright", fullgraph=True)
        assert error(compiled(x), expected) < 1e-5


def test_a_sum_that_is_too_long_for_int32():
    layer = nn.Linear(140_000, 1, bias=False)
    nn.init.ones_(layer.weight)
    result = fw.quantize(layer, "int8", activations=True)(torch.ones(140_000))
    assert result.item() == pytest.approx(140_000, rel=1e-2)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_calibration_on_a_padded_batch():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 48, batch_first=True), 1)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    batch = {"src": torch.randn(2, 3, 32), "src_key_padding_mask": padding}
    fw.quantize(model, "int8", activations=True, calibration=[batch])
    assert "layers.0.linear1.input_scale" in model.state_dict()


@pytest.mark.parametrize("format", FORMATS)
@torch.no_grad()
def test_parents_that_read_the_weight(format):
    x, ids = torch.randn(2, 5, 32), torch.randint(50, (2, 5))
    t5 = transformers.T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=48, num_layers=1)
    for model, call in [
        (nn.MultiheadAttention(32, 2), lambda model: model(x, x, x)[0]),
        (nn.TransformerEncoderLayer(32, 2, 48, batch_first=True), lambda model: model(x)),
        (
            transformers.T5ForConditionalGeneration(t5),
            lambda model: model(ids, decoder_input_ids=ids).logits,
        ),
    ]:
        expected = call(model.eval())
        assert 0 < error(call(fw.quantize(model, format)), expected) < 0.1


WRITES = [
    "layer.weight += delta",
    "layer.weight.data += delta",
    "layer.weight.data = delta",
    "layer.weight = nn.Parameter(delta)",
    "layer.weight = delta",
    "layer.weight.copy_(delta)",
    "layer.weight.data.copy_(delta)",
    "layer.weight[0] = 1",
    "layer.weight.data[0][1] += 1",
    "layer.weight.detach().t().addmm_(delta, delta)",
    "layer.weight.float().view(8, 1, 8).zero_()",
    "layer.weight.chunk(2)[1].mul_(2)",
    "next(iter(layer.weight)).fill_(1)",
    "torch.add(delta, 1, out=layer.weight)",
    "torch._foreach_add_([layer.weight], [delta])",
    "F.relu(layer.weight, inplace=True)",
    "nn.init.normal_(layer.weight)",
    "nn.init.zeros_(layer.weight)",
]


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("kind", [nn.Linear, Conv1D, nn.Embedding])
def test_a_write_to_a_quantized_weight_raises(kind, mode):
    layer = kind(8, 8)
    model = nn.Sequential(layer, nn.Linear(8, 8))
    if kind is nn.Embedding:
        model[1].weight = layer.weight
    before = bytes_of(fw.quantize(model, "int8"))
    for write in WRITES:
        with mode(), pytest.raises(fw.InvalidInputError, match="quantized layer cannot be written"):
            exec(write, globals(), {"layer": layer, "delta": torch.ones(8, 8)})
    with mode(), pytest.raises(ValueError, match="read-only"):
        layer.weight.numpy()[0] = 1
    assert bytes_of(model) == before


@pytest.mark.parametrize(
    "write", [x for x in WRITES if "data" in x or "foreach" in x or "out=" in x]
)
@pytest.mark.parametrize("how", ["dynamo", "typed"])
def test_a_traced_write_to_a_quantized_weight_raises(how, write):
    names = globals() | {"layer": fw.quantize(nn.Linear(8, 8), "int8")}
    exec(f"def merge(delta: fw.Tensor([8, 8], torch.float32)): {write}", names)
    compiler = fw.compile if how == "typed" else torch.compile(backend="fusewright")
    with pytest.raises(Exception, match=r"layer cannot be written|assigns to a tensor's \.data"):
        compiler(names["merge"])(torch.ones(8, 8))


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_parent_that_reads_a_quantized_weight_compiles_whole(mode):
    attention, x = fw.quantize(nn.MultiheadAttention(8, 2).eval(), "int8"), torch.randn(3, 2, 8)
    with mode():
        compiled = torch.compile(attention, backend="fusewright", fullgraph=True)
        torch.testing.assert_close(compiled(x, x, x), attention(x, x, x))


def test_a_quantized_weight_stays_read_only_across_graphs():
    layer, x = fw.quantize(nn.Linear(8, 8), "int8"), torch.ones(8, 8)
    weight = torch.compile(lambda: layer.weight, backend="fusewright")()
    product = torch.compile(lambda x, w: x @ w.t(), backend="fusewright", fullgraph=True)
    torch.testing.assert_close(product(x, weight), x @ layer.weight.t())
    with pytest.raises(RuntimeError, match="layer cannot be written"):
        torch.compile(lambda w: w.add_(1), backend="fusewright")(weight)


def test_a_quantized_weight_may_become_another_layers_buffer_or_parameter():
    layer, other = fw.quantize(nn.Linear(8, 8), "int8"), nn.Linear(8, 8, bias=False)
    x = torch.ones(8, 8)
    del other.weight
    other.register_buffer("weight", layer.weight)
    torch.testing.assert_close(fw.compile(torch.export.export(other, (x,)))(x), other(x))
    other.weight = nn.Parameter(layer.weight)
    assert fw.quantize(other, "int8").state_dict()["weight"].dtype == torch.int8


def test_a_copy_of_a_quantized_weight_is_the_callers_own():
    layer, other = fw.quantize(nn.Linear(8, 8), "int8"), nn.Linear(8, 8)
    weight = layer.weight
    copies = [weight.clone(), weight + 0, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))]
    for each in copies:
        assert type(each) is torch.Tensor
        assert torch.equal(each.add_(1), weight + 1)
    other.weight.data.copy_(weight)
    other.weight.data = layer.weight
    other.weight = nn.Parameter(layer.weight)
    other(torch.ones(8)).sum().backward()
    torch.optim.SGD(other.parameters(), lr=1).step()
    assert torch.equal(copy.deepcopy(other).weight, layer.weight - 1)


@pytest.mark.parametrize(
    ("format", "granularity", "activations"),
    [
        *((format, None, activations) for format in FORMATS for activations in (False, True)),
        ("fp8", "block", False),
        ("int8", "tensor", True),
        ("int8", (4, 48), True),
    ],
)
def test_it_compiles(format, granularity, activations):
    layer = fw.quantize(
        nn.Linear(140, 150), format, granularity=granularity, activations=activations
    )
    assert_matches_eager(layer, (torch.randn(2, 3, 140),), (torch.randn(4, 9, 140),), dynamic=True)


@pytest.mark.parametrize(
    ("format", "granularity"), [("int8", None), ("fp8", "channel"), ("mxfp8", "block")]
)
def test_a_tied_model_compiles_and_exports(format, granularity):
    model = fw.quantize(Tied(ScaledEmbedding), format, granularity=granularity)
    assert fw.explain(model, IDS).peak_memory < 150 * 140 * 4 / 2
    assert_matches_eager(model, (IDS,), tol=(1e-4, 1e-4))
    program = fw.compile(torch.export.export(model, (IDS,)), fallback=False)
    with torch.no_grad():
        torch.testing.assert_close(program(IDS), model(IDS), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("activations", [False, True])
@pytest.mark.parametrize(
    ("format", "granularity"), [("fp8", None), ("fp8", "block"), ("mxfp8", None), ("int8", None)]
)
def test_no_weight_is_expanded(format, granularity, activations):
    layer = nn.Linear(1000, 1000)
    fw.quantize(layer, format, granularity=granularity, activations=activations)
    report = fw.explain(layer, torch.randn(4, 1000), fallback=False)
    assert 0 < report.peak_memory < 1000 * 1000 * 4 / 20


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize("format", FORMATS)
def test_quantizing_the_output_of_a_norm_adds_no_kernel(format, norm):
    model, x = nn.Sequential(norm(256), nn.Linear(256, 64)), torch.randn(16, 256)
    before = len(fw.explain(model, x).kernels)
    fw.quantize(model, format, activations=True)
    assert len(fw.explain(model, x, fallback=False).kernels) == before
