"""Checkpoints of packed integers: GPTQ's, AWQ's, those of compressed-tensors, and ours."""

import json

import pytest
import torch
import transformers
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from safetensors.torch import load_file, save_file
from torch import nn

import fusewright as fw
from support.checkpoints import IDS, UP, edit_json, edit_tensors, gpt2, llama, write_compressed

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def mixtral():
    config = transformers.MixtralConfig(
        vocab_size=50,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        num_local_experts=3,
    )
    return transformers.MixtralForCausalLM(config).eval()


def words(codes, bits, order=None):
    """Pack along the last axis. Field i of a word holds the code at `order[i]`."""
    fields = codes.unflatten(-1, (-1, 32 // bits))[..., order or slice(None)]
    return (fields << torch.arange(0, 32, bits)).sum(-1).int().contiguous()


def write_integers(folder, model, **described):
    """Replace each projection by random codes. Returns the float model that they stand for."""
    model.save_pretrained(folder)
    state, bits = load_file(folder / "model.safetensors"), described["bits"]
    stored = dict(state)
    for key in [key for key in state if "_proj" in key or ".experts." in key]:
        rows, columns = stored.pop(key).shape
        size = columns if described["group_size"] == -1 else described["group_size"]
        groups = (torch.randperm if described.get("desc_act") else torch.arange)(columns) // size
        codes = torch.randint(2**bits, (columns, rows))
        zeros = torch.randint(2**bits, (columns // size, rows))
        zeros = zeros.fill_(2 ** (bits - 1)) if described.get("sym") else zeros
        scales = (torch.rand(zeros.shape) / 2**bits / 8).half()
        state[key] = (scales[groups].float() * (codes - zeros[groups])).T.contiguous()
        if described["quant_method"] == "awq":
            order = [0, 2, 4, 6, 1, 3, 5, 7]
            layer = {"qweight": words(codes, 4, order), "qzeros": words(zeros, 4, order)}
        else:
            less = described.get("checkpoint_format") != "gptq_v2"
            layer = {
                "qweight": words(codes.T, bits).T.contiguous(),
                "qzeros": words(zeros - int(less), bits),
                "g_idx": groups.int(),
                "bias": torch.zeros(rows),
            }
        prefix = key.removesuffix("weight")
        stored |= {prefix + leaf: x for leaf, x in (layer | {"scales": scales}).items()}
    save_file({key: x.clone() for key, x in state.items()}, folder / "model.safetensors")
    reference = type(model).from_pretrained(folder)
    for parameter in reference.parameters():
        parameter.data = parameter.data.clone()  # it maps the file
    save_file({key: x.clone() for key, x in stored.items()}, folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    edit_json(folder / "config.json", lambda config: config.update(quantization_config=described))
    return reference


def assert_reads_as(folder, reference):
    expected = reference(IDS).logits
    exact, fast = fw.load_quantized(folder, activations=False), fw.load_quantized(folder)
    for name, layer in reference.named_modules():
        if isinstance(layer, nn.Linear):
            torch.testing.assert_close(exact.get_submodule(name).weight, layer.weight)
    assert f"{UP}.weight_words" in exact.state_dict()
    torch.testing.assert_close(exact(IDS).logits, expected)
    assert 0 < (fast(IDS).logits - expected).norm() < 0.02 * expected.norm()
    fast.save_pretrained(folder / "again")
    assert torch.equal(fw.load_quantized(folder / "again")(IDS).logits, fast(IDS).logits)


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "sym": False}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM", "zero_point": True}


@pytest.mark.parametrize(
    "described",
    [
        GPTQ,
        GPTQ | {"desc_act": True, "sym": True},
        GPTQ | {"checkpoint_format": "gptq_v2", "group_size": -1},
        GPTQ | {"bits": 8, "desc_act": True},
        AWQ,
    ],
)
@torch.no_grad()
def test_gptq_and_awq(tmp_path, described):
    assert_reads_as(tmp_path, write_integers(tmp_path, llama(), **described))


@pytest.mark.parametrize("preset", ["W4A16", "W4A16_ASYM", "W4A8"])
@torch.no_grad()
def test_compressed_tensors(tmp_path, preset):
    reference = write_compressed(tmp_path, preset, llama(128))
    for layer in reference.modules():
        layer.quantization_enabled = False
    assert_reads_as(tmp_path, reference)


@torch.no_grad()
def test_compressed_tensors_with_reordered_columns(tmp_path):
    reference = write_compressed(tmp_path, "W4A16", llama(128))
    name, order = "model.layers.0.mlp.down_proj", torch.randperm(256)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    shard = tmp_path / index["weight_map"][f"{name}.weight_packed"]
    state = {key: x.clone() for key, x in load_file(shard).items()}
    codes = unpack_from_int32(state[f"{name}.weight_packed"], 4, (128, 256))
    state[f"{name}.weight_packed"] = pack_to_int32(codes[:, order], 4)
    save_file(state | {f"{name}.weight_g_idx": (order // 128).int()}, shard)
    ours, theirs = (x.get_submodule(name) for x in (fw.load_quantized(tmp_path), reference))
    torch.testing.assert_close(ours.weight, theirs.weight[:, order])


@pytest.mark.parametrize("described", [GPTQ, AWQ])
@torch.no_grad()
def test_experts_are_stacked(tmp_path, described):
    reference = write_integers(tmp_path, mixtral(), **described)
    model = fw.load_quantized(tmp_path)
    ours, theirs = (each.model.layers[0].mlp.experts for each in (model, reference))
    torch.testing.assert_close(ours.gate_up_proj.weight, theirs.gate_up_proj)
    torch.testing.assert_close(ours.down_proj.weight, theirs.down_proj)


@pytest.mark.parametrize(
    ("build", "change", "message"),
    [
        (llama, {"bits": 3}, "have 3 bits, expected 4 or 8"),
        (llama, {"checkpoint_format": "marlin"}, "got 'marlin'"),
        (llama, {"group_size": 64}, r"qzeros is int32\[2, 8\], expected the shape \[1, 8\]"),
        (llama, AWQ | {"version": "gemv"}, "got 'gemv'"),
        (mixtral, {}, "each order their columns"),
    ],
)
def test_unsupported_settings(tmp_path, build, change, message):
    write_integers(tmp_path, build(), **GPTQ, desc_act=True)
    edit_json(tmp_path / "config.json", lambda config: config["quantization_config"].update(change))
    with pytest.raises(fw.Error, match=message):
        fw.load_quantized(tmp_path)


@pytest.mark.parametrize(
    ("leaf", "tensor", "message"),
    [
        ("g_idx", torch.zeros(64, dtype=torch.int32), "g_idx does not put 32 columns in each"),
        ("scales", torch.full((2, 256), torch.inf), "weight is damaged: its scales hold NaN"),
        ("qweight", torch.zeros(8, 256), r"qweight is float32\[8, 256\], expected int32"),
        ("act.scales", torch.ones(256), "act.scales changes a layer's inputs"),
    ],
)
def test_damaged_tensors(tmp_path, leaf, tensor, message):
    write_integers(tmp_path, llama(), **GPTQ)
    edit_tensors(tmp_path, lambda state: state.update({f"{UP}.{leaf}": tensor}))
    with pytest.raises(fw.Error, match=f"{UP}.{message}"):
        fw.load_quantized(tmp_path)


@pytest.mark.parametrize("build", [gpt2, llama, lambda: llama(tie_word_embeddings=True), mixtral])
@pytest.mark.parametrize(
    "options",
    [{"format": "int8", "activations": True}, {"format": "int4", "calibration": [IDS]}],
)
@torch.no_grad()
def test_our_formats_are_read_by_us_and_refused_by_transformers(tmp_path, build, options):
    model = fw.quantize(build(), **options)
    model.save_pretrained(tmp_path)
    loaded = fw.load_quantized(tmp_path)
    assert loaded.state_dict().keys() == model.state_dict().keys()
    assert torch.equal(loaded(IDS).logits, model(IDS).logits)
    with pytest.raises(ValueError, match=r"fusewright-(packed|rotated)"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


@torch.no_grad()
def test_rotated_convolutions(tmp_path):
    config = transformers.ResNetConfig(embedding_size=256, hidden_sizes=[512], depths=[1])
    model = fw.quantize(transformers.ResNetModel(config).eval(), "int8", activations=True)
    assert any(key.endswith("convolution.weight_rotation") for key in model.state_dict())
    model.save_pretrained(tmp_path)
    picture = torch.randn(1, 3, 16, 16)
    assert torch.equal(fw.load_quantized(tmp_path)(picture)[0], model(picture)[0])
