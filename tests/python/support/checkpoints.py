"""Tiny models, and the means to write and edit their checkpoints."""

import json

import torch
import transformers
from compressed_tensors.compressors import ModelCompressor
from compressed_tensors.quantization import (
    QuantizationConfig,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.utils import calculate_qparams
from safetensors.torch import load_file, save_file

IDS = torch.tensor([[1, 7, 30, 49, 2]])
UP = "model.layers.0.mlp.up_proj"


def llama(hidden=64, **options):
    config = transformers.LlamaConfig(
        vocab_size=50,
        hidden_size=hidden,
        intermediate_size=256,
        num_hidden_layers=1,
        num_attention_heads=2,
        **options,
    )
    return transformers.LlamaForCausalLM(config).eval()


def gpt2():
    config = transformers.GPT2Config(vocab_size=50, n_embd=48, n_layer=1, n_head=2, n_positions=8)
    return transformers.GPT2LMHeadModel(config).eval()


def maxima(weight, rows, columns):
    bands = weight.detach().abs().split(rows)
    return torch.tensor([[block.max() for block in band.split(columns, 1)] for band in bands])


def write_compressed(folder, preset, model):
    """Save `model` with the library, and leave it as the library's own reading of the result."""
    scheme = preset_name_to_scheme(preset, ["Linear"])
    config = QuantizationConfig(
        config_groups={"group_0": scheme}, ignore=["lm_head", "re:.*k_proj"]
    )
    apply_quantization_config(model, config)
    arguments = scheme.weights
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            rows, columns = layer.weight.shape
            block = {
                "tensor": (rows, columns),
                "channel": (1, columns),
                "group": (1, arguments.group_size),
                "block": arguments.block_structure,
            }[arguments.strategy]
            largest = maxima(layer.weight, *block)
            least = -largest * (1 if arguments.symmetric else torch.rand_like(largest))
            scale, zero = calculate_qparams(least, largest, arguments)
            if not arguments.symmetric:
                layer.weight_zero_point.data = zero
            layer.weight_scale.data = scale.reshape(layer.weight_scale.shape)
        if hasattr(layer, "input_scale"):
            layer.input_scale.data.fill_(0.004)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="60KB")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    return model.float()


def edit_json(path, edit):
    content = json.loads(path.read_text())
    edit(content)
    path.write_text(json.dumps(content))


def edit_tensors(folder, edit):
    state = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    edit(state)
    save_file(state, folder / "model.safetensors")
