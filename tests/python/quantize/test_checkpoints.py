"""`fw.load_quantized`, on checkpoints from compressed-tensors, in DeepSeek's layout, and ours."""

import copy

import huggingface_hub
import pytest
import torch
import transformers
from compressed_tensors.quantization import (
    QuantizationConfig,
)
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import fusewright as fw
from support.checkpoints import (
    IDS,
    UP,
    edit_json,
    edit_tensors,
    gpt2,
    llama,
    maxima,
    write_compressed,
)
from support.command import LFS_POINTER
from support.harness import NAN, assert_matches_eager


def write_fp8(folder, model):
    """Likewise, in DeepSeek's layout."""
    model.save_pretrained(folder)
    state = load_file(folder / "model.safetensors")
    for name, layer in model.model.named_modules(prefix="model"):
        if isinstance(layer, nn.Linear) and "o_proj" not in name:
            scale = maxima(layer.weight, 128, 128) / 448
            rows, columns = layer.weight.shape
            scales = torch.kron(scale, torch.ones(128, 128))[:rows, :columns]
            codes = (layer.weight.data / scales).to(torch.float8_e4m3fn)
            state |= {f"{name}.weight": codes, f"{name}.weight_scale_inv": scale}
            layer.weight.data = codes.float() * scales
    save_file(
        {name: tensor.clone() for name, tensor in state.items()}, folder / "model.safetensors"
    )
    described = {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
        "modules_to_not_convert": ["lm_head", "o_proj"],
    }
    edit_json(folder / "config.json", lambda config: config.update(quantization_config=described))
    return model


def one_byte_weights(model):
    state = model.state_dict()
    return [n for n, t in state.items() if n.endswith(".weight") and t.element_size() == 1]


@pytest.mark.parametrize(
    ("preset", "hidden"),
    [
        ("FP8", 64),
        ("FP8_DYNAMIC", 64),
        ("FP8_BLOCK", 128),
        ("MXFP8", 64),
        ("MXFP8A16", 64),
        ("W8A8", 64),
        ("W8A16", 128),
    ],
)
@torch.no_grad()
def test_compressed_tensors(tmp_path, preset, hidden):
    reference = write_compressed(tmp_path, preset, llama(hidden))
    assert (tmp_path / "model.safetensors.index.json").exists()
    model = fw.load_quantized(tmp_path)
    assert len(one_byte_weights(model)) == 6
    for name, layer in reference.named_modules():
        if isinstance(layer, nn.Linear):
            torch.testing.assert_close(model.get_submodule(name).weight, layer.weight)

    # The library's int8 scale for inputs is the maximum over 127.5, and ours over 127.
    x, tolerance = torch.randn(2, 3, hidden), 0.02 if preset == "W8A8" else 1e-5
    actual, expected = model.get_submodule(UP)(x), reference.get_submodule(UP)(x)
    assert (actual - expected).norm() < tolerance * expected.norm()
    assert_matches_eager(model.get_submodule(UP), (x,))

    for layer in reference.modules():
        layer.quantization_enabled = False
    weight_only = fw.load_quantized(tmp_path, activations=False)
    torch.testing.assert_close(weight_only(IDS).logits, reference(IDS).logits)


@pytest.mark.parametrize("tied", [False, True])
@torch.no_grad()
def test_fp8_with_partial_blocks(tmp_path, tied):
    reference = write_fp8(tmp_path, llama(144, tie_word_embeddings=tied))
    expected = reference(IDS).logits
    model = fw.load_quantized(str(tmp_path), transformers.AutoModelForCausalLM, activations=False)
    torch.testing.assert_close(model(IDS).logits, expected)
    assert len(one_byte_weights(model)) == 6
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    assert torch.equal(*(each.generate(IDS, max_new_tokens=3) for each in (model, reference)))

    model = fw.load_quantized(tmp_path, dtype=torch.bfloat16)
    assert model.dtype == model(IDS).logits.dtype == torch.bfloat16
    assert (model(IDS).logits - expected).norm() < 0.1 * expected.norm()

    base = fw.load_quantized(tmp_path, transformers.LlamaModel, activations=False)
    torch.testing.assert_close(base(IDS)[0], reference.model(IDS)[0])


@torch.no_grad()
def test_mxfp8(tmp_path):
    def rename(state):
        for name in [name for name in state if name.endswith("weight_scale")]:
            state[f"{name}_inv"] = state.pop(name)

    model = fw.quantize(llama(), "mxfp8", skip=["lm_head", "embed_tokens"])
    model.save_pretrained(tmp_path)
    edit_tensors(tmp_path, rename)
    described = {"quant_method": "mxfp8", "weight_block_size": [1, 32]}
    edit_json(tmp_path / "config.json", lambda config: config.update(quantization_config=described))
    expected = model(IDS).logits
    assert torch.equal(fw.load_quantized(tmp_path, activations=False)(IDS).logits, expected)
    assert 0 < (fw.load_quantized(tmp_path)(IDS).logits - expected).norm() < 0.1 * expected.norm()


def test_no_float_weight_is_allocated(tmp_path):
    shapes = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            result = op(*args, **kwargs or {})
            if isinstance(result, torch.Tensor) and not result.is_meta:
                shapes.add((result.numel(), result.is_floating_point() and result.itemsize > 1))
            return result

    write_fp8(tmp_path, llama())
    with Watch():
        fw.load_quantized(tmp_path)
    assert (256 * 64, False) in shapes
    assert (256 * 64, True) not in shapes


@pytest.mark.parametrize("build", [gpt2, lambda: llama(tie_word_embeddings=True)])
@pytest.mark.parametrize(
    "options",
    [
        {"format": "fp8"},
        {"format": "mxfp8", "granularity": "block", "activations": True},
        {"format": "int8", "granularity": (16, 32), "activations": True, "calibration": [IDS]},
    ],
)
def test_save_pretrained(tmp_path, build, options):
    model = build()
    config = model.config
    fw.quantize(model, **options).save_pretrained(tmp_path)
    assert not hasattr(config, "quantization_config")  # another model may share it
    QuantizationConfig.model_validate(copy.deepcopy(model.config.quantization_config))
    loaded = fw.load_quantized(tmp_path)
    assert loaded.state_dict().keys() == model.state_dict().keys()
    loaded.save_pretrained(tmp_path)
    for each in loaded, fw.load_quantized(tmp_path):
        assert torch.equal(each(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("tied", [False, True])
def test_transformers_reads_what_we_save(tmp_path, tied):
    model = fw.quantize(llama(tie_word_embeddings=tied), "fp8")
    model.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(theirs(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("part", ["transformer", "transformer.h.0.attn.c_proj"])
def test_transformers_refuses_the_codes_of_conv1d(tmp_path, part):
    model = gpt2()
    fw.quantize(model.get_submodule(part), "fp8")
    model.save_pretrained(tmp_path)
    assert torch.equal(fw.load_quantized(tmp_path)(IDS).logits, model(IDS).logits)
    with pytest.raises((RuntimeError, ValueError), match=r"mismatched|transposed-quantized"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("part", ["model", "model.layers.0.mlp", UP, "lm_head"])
@torch.no_grad()
def test_the_parent_of_a_quantized_part_is_saved_as_quantized(tmp_path, part, tied):
    model = llama(tie_word_embeddings=tied)
    fw.quantize(model.get_submodule(part), "int8")
    expected = model(IDS).logits
    for each in model, copy.deepcopy(model):
        each.save_pretrained(tmp_path)
        assert torch.equal(fw.load_quantized(tmp_path)(IDS).logits, expected)
        theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        torch.testing.assert_close(theirs(IDS).logits, expected)


@torch.no_grad()
def test_a_checkpoint_describes_the_layers_that_it_is_saved_with(tmp_path):
    model = fw.quantize(llama(), "fp8", activations=True)
    model.model.save_pretrained(tmp_path)
    assert torch.equal(fw.load_quantized(tmp_path)(IDS)[0], model.model(IDS)[0])

    model.lm_head = fw.quantize(nn.Linear(64, 50, bias=False), "int8", granularity="tensor")
    model.save_pretrained(tmp_path)
    assert torch.equal(fw.load_quantized(tmp_path)(IDS).logits, model(IDS).logits)

    type(model)(model.config).save_pretrained(tmp_path)
    assert "quantization_config" not in (tmp_path / "config.json").read_text()


@pytest.mark.parametrize("format", ["int8", "fp8"])
def test_codes_without_a_description_are_not_sent_to_from_pretrained(tmp_path, format):
    fw.quantize(llama(), format).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", lambda config: config.pop("quantization_config"))
    with pytest.raises(fw.InvalidInputError, match="codes, but no quantization_config describes"):
        fw.load_quantized(tmp_path)


def test_a_pickle_or_a_pointer_is_named(tmp_path):
    model, weights = fw.quantize(llama(), "int8"), tmp_path / "model.safetensors"
    model.save_pretrained(tmp_path)
    weights.write_text(LFS_POINTER)
    with pytest.raises(fw.InvalidInputError, match="safetensors is a Git LFS pointer"):
        fw.load_quantized(tmp_path)
    torch.save(model.state_dict(), weights)
    for source in tmp_path, weights:
        with pytest.raises(fw.InvalidInputError, match=r"safetensors was written by torch\.save"):
            fw.load_quantized(source)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(fw.InvalidInputError, match=r"model\.bin was written by torch\.save"):
        fw.load_quantized(tmp_path)


def test_a_hub_name(tmp_path, monkeypatch):
    def download(name, file):
        if name != "someone/tiny":
            raise OSError("no such repository")
        if not (tmp_path / file).exists():
            raise huggingface_hub.errors.EntryNotFoundError(file)
        return tmp_path / file

    model = fw.quantize(gpt2(), "int8")
    model.save_pretrained(tmp_path, max_shard_size="10KB")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert torch.equal(fw.load_quantized("someone/tiny")(IDS).logits, model(IDS).logits)
    with pytest.raises(fw.InvalidInputError, match=r"not a folder, .* no such repository"):
        fw.load_quantized("someone/else")


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("weights", {"num_bits": 3}, "have 3 bits, expected 4 or 8"),
        ("weights", {"num_bits": 4, "type": "float"}, "weights of group_0 are 4-bit float"),
        ("weights", {"strategy": "tensor_group"}, "per 'tensor_group'"),
        ("weights", {"num_bits": 4, "strategy": "tensor"}, "expected a channel or group"),
        ("input_activations", {"symmetric": False}, "inputs of group_0 are asymmetric"),
        ("input_activations", {"dynamic": False}, "static scales per token"),
        (None, {"quant_method": "hqq"}, "got 'hqq'"),
        (None, {"transform_config": {"config_groups": {}}}, "transform_config"),
        (None, {"sparsity_config": {"format": "sparse-bitmask"}}, "sparsely"),
    ],
)
def test_unsupported_schemes(tmp_path, part, change, message):
    def edit(config):
        described = config["quantization_config"]
        (described["config_groups"]["group_0"][part] if part else described).update(change)

    fw.quantize(llama(), "int8", granularity="channel", activations=True).save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", edit)
    with pytest.raises(fw.UnsupportedError, match=message):
        fw.load_quantized(tmp_path)


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("model.norm.weight", None, "lacks model.norm.weight"),
        (f"{UP}.weight", None, f"lacks {UP}.weight"),
        (f"{UP}.weight_scale_inv", None, f"nor weight_scale_inv for {UP}.weight"),
        (f"{UP}.weight_scale_inv", torch.ones(3, 1), r"expected the shape \[2, 1\]"),
        (f"{UP}.weight_scale_inv", torch.full((2, 1), NAN), "is not finite"),
        (f"{UP}.weight", torch.ones(64, 256).to(torch.float8_e4m3fn), r"shape \[256, 64\]"),
        (f"{UP}.weight", torch.ones(256, 64, dtype=torch.int8), "does not say so"),
        (f"{UP}.weight", torch.ones(256, 64), "is stored as float32"),
        ("model.norm.weight", torch.ones(64).to(torch.float8_e4m3fn), "is in a LlamaRMSNorm"),
    ],
)
def test_damaged_tensors(tmp_path, name, tensor, message):
    write_fp8(tmp_path, llama())
    state = load_file(tmp_path / "model.safetensors") | {name: tensor}
    state = {key: value.clone() for key, value in state.items() if value is not None}
    save_file(state, tmp_path / "model.safetensors")
    with pytest.raises(fw.Error, match=message):
        fw.load_quantized(tmp_path)


@pytest.mark.parametrize("pattern", ["config.json", "*.index.json", "model-00002-*"])
def test_damaged_and_missing_files(tmp_path, pattern):
    fw.quantize(llama(), "fp8").save_pretrained(tmp_path, max_shard_size="30KB")
    [file] = tmp_path.glob(pattern)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(fw.InvalidInputError, match=f"{file.name} of .* is damaged"):
        fw.load_quantized(tmp_path)
    file.unlink()
    with pytest.raises(fw.InvalidInputError, match=r"has no (config|model)"):
        fw.load_quantized(tmp_path)


@pytest.mark.parametrize("leaf", ["input_scale", "activation_scale"])
def test_static_fp8(tmp_path, leaf):
    def add_scales(state):
        for name in [name for name in state if name.endswith("weight_scale_inv")]:
            state[name.replace("weight_scale_inv", leaf)] = torch.tensor(0.25)

    write_fp8(tmp_path, llama())
    edit_tensors(tmp_path, add_scales)
    edit_json(
        tmp_path / "config.json",
        lambda config: config["quantization_config"].update(activation_scheme="static"),
    )
    assert fw.load_quantized(tmp_path).state_dict()[f"{UP}.input_scale"] == 0.25
    assert fw.load_quantized(tmp_path, transformers.LlamaModel)(IDS)[0].isfinite().all()
    edit_tensors(tmp_path, lambda state: state[f"{UP}.{leaf}"].zero_())
    with pytest.raises(fw.InvalidInputError, match=f"{UP}.{leaf} is zero"):
        fw.load_quantized(tmp_path)


def test_what_transformers_keeps_in_float32(tmp_path):
    config = transformers.T5Config(vocab_size=50, d_model=32, d_kv=8, d_ff=48, num_layers=1)
    transformers.T5EncoderModel(config).save_pretrained(tmp_path / "float")
    model = transformers.T5EncoderModel.from_pretrained(tmp_path / "float", dtype=torch.float16)
    fw.quantize(model, "int8").save_pretrained(tmp_path)
    loaded = fw.load_quantized(tmp_path)
    assert loaded.encoder.block[0].layer[1].DenseReluDense.wo.weight.dtype == torch.float32
    assert torch.equal(loaded(IDS)[0], model(IDS)[0])


def test_a_missing_buffer(tmp_path):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    fw.quantize(transformers.ResNetForImageClassification(config), "int8").save_pretrained(tmp_path)
    fw.load_quantized(tmp_path)
    name = "resnet.embedder.embedder.normalization.running_var"
    edit_tensors(tmp_path, lambda state: state.pop(name))
    with pytest.raises(fw.InvalidInputError, match=f"lacks {name}"):
        fw.load_quantized(tmp_path)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", {"hidden_act": "unknown"}, "does not make a LlamaForCausalLM"),
        ("config.json", {"architectures": [3]}, "architectures"),
        ("generation_config.json", {"max_new_tokens": -3}, "generation_config.json of .* is wrong"),
    ],
)
def test_wrong_settings(tmp_path, file, change, message):
    write_fp8(tmp_path, llama())
    edit_json(tmp_path / file, lambda config: config.update(change))
    with pytest.raises(fw.InvalidInputError, match=message):
        fw.load_quantized(tmp_path)


def test_a_float_checkpoint(tmp_path):
    llama().save_pretrained(tmp_path)
    with pytest.raises(fw.InvalidInputError, match="has no quantization_config"):
        fw.load_quantized(tmp_path)


def test_no_tensor_is_dropped_in_silence(tmp_path):
    write_fp8(tmp_path, llama())
    layer = "model.layers.0.mlp.up_proj"
    edit_tensors(tmp_path, lambda state: state.update({f"{layer}.bias": torch.ones(3)}))
    with pytest.warns(UserWarning, match=f"no place for 1 of the tensors .*: {layer}.bias$"):
        fw.load_quantized(tmp_path)
    edit_tensors(
        tmp_path, lambda state: state.update({f"{layer}.weight_zero_point": torch.ones(1)})
    )
    with pytest.raises(fw.UnsupportedError, match="weight_zero_point is not zero"):
        fw.load_quantized(tmp_path)
