"""`fw.load_quantized` and `fusewright export`, on files that the `gguf` package writes."""

import os
import subprocess
import sys

import gguf
import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, pre_tokenizers

import fusewright as fw
from fusewright import _native
from fusewright._command import main
from fusewright._quantize import gguf_source
from support.command import LFS_POINTER

Type = gguf.GGMLQuantizationType
IDS = torch.tensor([[1, 7, 30, 49, 2, 11, 5, 40, 3, 9]])
UP = "blk.0.ffn_up.weight"
SIZES = {
    "vocab_size": 50,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": None,
}
# For the keys that llama.cpp's converter writes, the names in transformers' configs.
KEYS = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "block_count": "num_hidden_layers",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.layer_norm_epsilon": "layer_norm_epsilon",
    "attention.sliding_window": "sliding_window",
    "expert_count": "num_local_experts",
    "expert_used_count": "num_experts_per_tok",
    "expert_feed_forward_length": "moe_intermediate_size",
}


def random_model(model_type="llama", **options):
    sizes = {"vocab_size": 50, "n_embd": 64, "n_layer": 1} if model_type == "gpt2" else SIZES
    config = transformers.AutoConfig.for_model(model_type, **sizes | options)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) * 0.1
    return model


def converted(model, architecture="llama"):
    """Metadata and tensors, laid out as by llama.cpp. The model is rounded to the stored values."""
    config = model.config
    metadata = {key: getattr(config, name, None) for key, name in KEYS.items()}
    metadata = {f"{architecture}.{key}": value for key, value in metadata.items() if value}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], 6)
    tensors = {}
    for name, x in model.named_parameters():
        layer, _, leaf = name.rpartition(".")
        parts = {f"{layer}.{leaf}": x.T if ".c_" in name and x.dim() == 2 else x}
        if leaf == "gate_up_proj":
            parts = dict(
                zip([f"{layer}.gate_proj", f"{layer}.up_proj"], x.chunk(2, 1), strict=True)
            )
        for part, values in parts.items():
            key = names.get_name(part, (".weight", ".bias")) + ".weight" * (x.dim() == 3)
            kind = Type.Q8_0 if x.dim() > 1 and "gate_inp" not in key else Type.F32
            if "norm" in key and architecture.startswith("gemma"):
                values = values + 1
            data = gguf.quantize(values.contiguous().numpy(), kind).copy()
            values.copy_(torch.tensor(gguf.dequantize(data, kind)))
            if architecture == "llama" and key.split(".")[-2] in ("attn_q", "attn_k"):
                halves = data.reshape(-1, 2, config.head_dim // 2, *data.shape[1:])
                data = halves.swapaxes(1, 2).reshape(data.shape)
            tensors[key] = data, kind
    return {"general.architecture": architecture} | metadata, tensors


def write(path, metadata, tensors, **options):
    writer = gguf.GGUFWriter(path, metadata["general.architecture"], **options)
    for key, value in metadata.items():
        if key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for key, (data, kind) in tensors.items():
        writer.add_tensor(key, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_same_logits(path, model):
    loaded = fw.load_quantized(path, activations=False)
    torch.testing.assert_close(loaded(IDS).logits, model(IDS).logits, rtol=0, atol=2e-5)
    return loaded


def random_blocks(kind, rows, columns):
    """Random bytes use every code and every bit of the scales."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(256, size=(4096, size), dtype=np.uint8)
    with np.errstate(all="ignore"):
        finite = blocks[(abs(gguf.dequantize(blocks, kind)) < 1e30).all(1)]
    return np.resize(finite, (rows, columns // weights * size))


@pytest.mark.parametrize(
    "kind",
    "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS MXFP4 F16 BF16".split(),  # noqa: SIM905
)
def test_each_type_is_read_exactly(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(gguf_source, "_ROWS_AT_ONCE", 32)
    metadata, tensors = converted(random_model(hidden_size=512, num_attention_heads=2))
    data = random_blocks(Type[kind], 50, 512)
    tensors["output.weight"] = data, Type[kind]
    head = fw.load_quantized(write(tmp_path / "a.gguf", metadata, tensors)).lm_head
    expected = torch.tensor(gguf.dequantize(data, Type[kind]))
    if kind in ("F16", "BF16"):
        assert torch.equal(head.weight, expected)
        return
    # The package subtracts the zero point before it scales. We round the two products apart.
    largest = expected.abs().unflatten(1, (-1, 16)).amax(-1).repeat_interleave(16, 1)
    assert ((head.weight - expected).abs() <= largest * 2**-20 * (kind in ("Q6_K", "IQ4_XS"))).all()
    held = sum(x.nbytes for x in head.state_dict().values()) * 50 / 64  # less a panel's padding
    growth = {"Q2_K": 1.96, "Q3_K": 1.33, "IQ4_NL": 1.89, "IQ4_XS": 1.96, "MXFP4": 1.3}
    assert held <= data.nbytes * growth.get(kind, 1.03)


LLAMA3 = {"factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_type": "llama3"}
LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 8.0}
GEMMA = {"sliding_window": 4, "query_pre_attn_scalar": 16}


@pytest.mark.parametrize(
    ("architecture", "model_type", "options", "settings"),
    [
        ("llama", "llama", {"attention_bias": True, "tie_word_embeddings": True}, {}),
        ("llama", "llama", {"rope_parameters": {"rope_type": "linear", "factor": 8.0}}, LINEAR),
        (
            "qwen2",
            "qwen2",
            {
                "rope_parameters": {
                    "rope_type": "yarn",
                    "factor": 4.0,
                    "original_max_position_embeddings": 8192,
                }
            },
            {
                "rope.scaling.type": "yarn",
                "rope.scaling.factor": 4.0,
                "rope.scaling.original_context_length": 8192,
            },
        ),
        ("qwen3", "qwen3", {"head_dim": 32}, {}),
        ("gemma2", "gemma2", GEMMA, {}),
        ("gemma3", "gemma3_text", GEMMA | {"num_hidden_layers": 6}, {"rope.freq_base": 1e6}),
        ("phi3", "phi3", {"partial_rotary_factor": 0.5}, {"rope.dimension_count": 8}),
        ("gpt2", "gpt2", {"n_head": 2}, {"feed_forward_length": 256}),
    ],
)
def test_architectures(tmp_path, architecture, model_type, options, settings):
    model = random_model(model_type, **options)
    metadata, tensors = converted(model, architecture)
    metadata |= {f"{architecture}.{key}": value for key, value in settings.items()}
    path = write(tmp_path / "a.gguf", metadata, tensors)
    assert type(assert_same_logits(path, model)) is type(model)
    base = fw.load_quantized(path, transformers.AutoModel, activations=False)
    torch.testing.assert_close(base(IDS)[0], model.base_model(IDS)[0], rtol=0, atol=2e-5)


@pytest.mark.parametrize(
    ("architecture", "model_type", "options"),
    [
        ("llama", "mixtral", {"num_local_experts": 3}),
        (
            "qwen3moe",
            "qwen3_moe",
            {
                "num_experts": 3,
                "num_experts_per_tok": 2,
                "moe_intermediate_size": 32,
                "norm_topk_prob": True,
            },
        ),
    ],
)
def test_experts(tmp_path, architecture, model_type, options):
    model = random_model(model_type, **options)
    metadata, tensors = converted(model, architecture)
    metadata[f"{architecture}.rope.freq_base"] = model.config.rope_parameters["rope_theta"]
    loaded = fw.load_quantized(write(tmp_path / "a.gguf", metadata, tensors))
    ours, theirs = (each.model.layers[0].mlp.experts for each in (loaded, model))
    assert torch.equal(ours.gate_up_proj.weight, theirs.gate_up_proj)
    assert torch.equal(ours.down_proj.weight, theirs.down_proj)
    expected = model(IDS).logits
    assert (loaded(IDS).logits - expected).norm() < 0.03 * expected.norm()
    loaded.save_pretrained(tmp_path)
    assert torch.equal(fw.load_quantized(tmp_path)(IDS).logits, loaded(IDS).logits)


def test_llama3_frequencies(tmp_path):
    rope = LLAMA3 | {"original_max_position_embeddings": 8192}
    model = random_model(rope_parameters=rope, max_position_embeddings=16384)
    metadata, tensors = converted(model)
    divisors = 10000 ** -(np.arange(8) / 8) / model.model.rotary_emb.inv_freq.numpy()
    tensors["rope_freqs.weight"] = divisors.astype(np.float32), Type.F32
    loaded = assert_same_logits(write(tmp_path / "a.gguf", metadata, tensors), model)
    frequencies = (each.model.rotary_emb.inv_freq for each in (loaded, model))
    torch.testing.assert_close(*frequencies, rtol=1e-5, atol=0)


def test_a_split_model(tmp_path):
    model = random_model()
    metadata, tensors = converted(model)
    assert list(tensors)[-1] == "output.weight"  # so the first part alone would seem tied
    write(tmp_path / "a.gguf", metadata, tensors, split_max_tensors=5)
    first, second, third = sorted(tmp_path.iterdir())
    for part in first, third:
        assert_same_logits(part, model)
    second.write_bytes(third.read_bytes())
    with pytest.raises(fw.InvalidInputError, match=f"{second.name} holds part 3 of 3"):
        fw.load_quantized(first)
    second.unlink()
    with pytest.raises(fw.InvalidInputError, match=f"has no {second.name}"):
        fw.load_quantized(first)


def test_a_hub_name(tmp_path, monkeypatch):
    model, folder = random_model(), tmp_path / "someone" / "tiny" / "Q8_0"
    folder.mkdir(parents=True)
    write(folder / "a.gguf", *converted(model), split_max_tensors=8)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", tmp_path.joinpath)
    assert_same_logits("someone/tiny/Q8_0/a-00001-of-00002.gguf", model)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"general.architecture": "rwkv7"}, "its architecture is 'rwkv7', expected one of gemma2"),
        ({"llama.attention.clamp_kqv": 8.0}, "it has llama.attention.clamp_kqv"),
        ({"llama.rope.scaling.type": "longrope"}, "rope.scaling.type is 'longrope'"),
        ({"llama.rope.dimension_count": 8}, "rotates only 8 of each head's 16"),
        ({"llama.block_count": None}, "lacks llama.block_count"),
        ({"llama.attention.head_count": 0}, "it has 0 heads"),
        ({"llama.embedding_length": "wide"}, "metadata of .* is damaged"),
        ({"llama.feed_forward_length": [96, 64]}, "differs between layers"),
        ({"llama.feed_forward_length": 64}, r"gate.weight .* is \[96, 64\], expected \[64, 64\]"),
        ({UP: None}, f"lacks {UP}"),
        ({UP: (np.zeros((1, 66), np.uint8), Type.IQ2_XXS)}, f"{UP} of .* has the type IQ2_XXS"),
        ({UP: (np.full((96, 68), 255, np.uint8), Type.Q8_0)}, f"{UP} of .* scales hold NaN"),
        ({"blk.0.attn_sinks.weight": (np.ones(4, np.float32), Type.F32)}, "has blk.0.attn_sinks"),
        ({"rope_freqs.weight": (np.full(8, 2, np.float32), Type.F32)}, "Llama 3's rule"),
    ],
)
def test_nothing_is_misread_in_silence(tmp_path, change, message):
    parts = converted(random_model())
    [(key, value)] = change.items()
    part = parts[key.endswith(".weight")]
    part[key] = value
    if value is None:
        del part[key]
    with pytest.raises(fw.Error, match=message):
        fw.load_quantized(write(tmp_path / "a.gguf", *parts))


def test_damaged_files(tmp_path):
    path = write(tmp_path / "a.gguf", *converted(random_model()))
    data = path.read_bytes()
    kind = data.index(UP.encode()) + len(UP) + 4 + 2 * 8
    for content, message in [
        (data[:-100], "is damaged: it ends before the last byte of output.weight"),
        (data[:300], "is damaged: its header is cut short"),
        (data[:24] + b"\xff" * 8 + data[32:], "is damaged"),
        (data[:4] + b"\1" + data[5:], "is of version 1"),
        (data[:kind] + b"\xc8" + data[kind + 1 :], "has the unknown type 200"),
        (b"", "is not a GGUF file"),
        (LFS_POINTER.encode(), "is a Git LFS pointer"),
    ]:
        path.write_bytes(content)
        with pytest.raises(fw.Error, match=f"a.gguf {message}"):
            fw.load_quantized(path)
    with pytest.raises(fw.InvalidInputError, match="there is no file"):
        fw.load_quantized(tmp_path / "b.gguf")


def test_export(tmp_path):
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "12", "ab", "<s>"]
    model = random_model(vocab_size=len(tokens), max_position_embeddings=32)
    metadata, tensors = converted(model)
    vocabulary = {
        "model": "gpt2",
        "pre": "smollm",
        "tokens": tokens,
        "merges": ["1 2", "a b"],
        "token_type": [1] * 258 + [3],
        "bos_token_id": 258,
        "eos_token_id": 258,
        "add_bos_token": True,
    }
    metadata |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
    source, output = write(tmp_path / "a-hash", metadata, tensors), tmp_path / "a.fw"
    assert (
        main(["export", str(source), "-o", str(output), "--target", _native.Target("host").name])
        == 0
    )
    program = fw.load(output)
    assert (program.metadata["eos_token_ids"], program.metadata.get("model")) == ("258", None)
    expected = model(IDS).logits[:, -1]
    assert (program(IDS)["logits"] - expected).norm() < 0.03 * expected.norm()
    tokenizer = Tokenizer.from_file(str(tmp_path / "a.tokenizer.json"))
    assert tokenizer.encode("ab12").tokens == ["<s>", "ab", "1", "2"]


@pytest.mark.long
def test_8_billion_weights_export_within_one_and_a_half_files_and_2_gb(tmp_path):
    """They have Llama 3's shapes. The peak counts mapped pages too."""
    with torch.device("meta"):
        config = transformers.LlamaConfig(
            vocab_size=128256, intermediate_size=14336, num_key_value_heads=8
        )
        model = transformers.LlamaForCausalLM(config)
    blocks = np.random.default_rng(0).integers(256, size=(4099, 144), dtype=np.uint8)
    blocks[:, :4] = np.array([1e-4, 7.5e-4], np.float16).view(np.uint8)  # a scale, and the mean
    codes = np.resize(blocks, config.vocab_size * config.hidden_size // 256 * 144)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {
        names.get_name(name, (".weight",)): (np.ones(len(x), np.float32), Type.F32)
        if x.dim() == 1
        else (codes[: x.numel() // 256 * 144].reshape(len(x), -1), Type.Q4_K)
        for name, x in model.named_parameters()
    }
    metadata = {f"llama.{key}": getattr(config, name, None) for key, name in KEYS.items()}
    metadata = {key: value for key, value in metadata.items() if value}
    source = write(tmp_path / "a.gguf", {"general.architecture": "llama"} | metadata, tensors)

    output, target = tmp_path / "a.fw", _native.Target("host").name
    command = [sys.executable, "-m", "fusewright", "export", source, "-o", output]
    _, status, usage = os.wait4(subprocess.Popen([*command, "--target", target]).pid, 0)
    assert status == 0
    print(f"{usage.ru_maxrss * 1024 / 1e9:.1f} GB for {source.stat().st_size / 1e9:.1f} GB")
    assert usage.ru_maxrss * 1024 <= 1.5 * source.stat().st_size + 2e9
    source.unlink()
    output.unlink()


def test_floats_are_quantized_by_export(tmp_path, capsys):
    model = random_model(max_position_embeddings=32)
    metadata, tensors = converted(model)
    floats = {key: (gguf.dequantize(*stored), Type.F32) for key, stored in tensors.items()}
    source, output = write(tmp_path / "a.gguf", metadata, floats), tmp_path / "a.fw"
    flags = ["--quantize", "int4", "--target", _native.Target("host").name]
    assert main(["export", str(source), "-o", str(output), *flags]) == 0
    assert "wrote no tokenizer" in capsys.readouterr().out
    program = fw.load(output)
    assert program.metadata["quantization"] == "int4"
    expected = fw.quantize(fw.load_quantized(source), "int4")(IDS).logits[:, -1]
    assert (program(IDS)["logits"] - expected).norm() < 0.03 * expected.norm()
