"""A transformers config from a GGUF file's metadata, read as llama.cpp reads it.

transformers' own reader skips what it does not know, such as the scaling of rotary embeddings,
and the model then answers wrongly. Here, a setting that nothing reads is an error.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError

Settings = dict[str, Any]

ROPE_TENSORS = ("rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight")
_REQUIRED: Any = object()
# The tensors' shapes say the same, or it has no effect on the results.
_REDUNDANT = {"vocab_size", "attention.value_length", "rope.scaling.finetuned"}


class Description:
    """What a file says of its model. Keys are given without the architecture's prefix."""

    def __init__(
        self,
        metadata: Mapping[str, Any],
        shapes: Mapping[str, tuple[int, ...]],
        rope_factors: Mapping[str, Tensor],
    ) -> None:
        self.metadata, self.shapes, self.rope_factors = metadata, shapes, dict(rope_factors)
        self.architecture = str(metadata.get("general.architecture"))
        prefix = f"{self.architecture}."
        self.unread = {key.removeprefix(prefix) for key in metadata if key.startswith(prefix)}

    def __call__(self, key: str, default: Any = _REQUIRED) -> Any:
        self.unread.discard(key)
        value = self.metadata.get(f"{self.architecture}.{key}", default)
        if value is _REQUIRED:
            raise InvalidInputError(f"its metadata lacks {self.architecture}.{key}")
        if isinstance(value, list):
            raise UnsupportedError(f"its {self.architecture}.{key} differs between layers")
        return value


def settings_of(file: Description) -> Settings:
    """What the model's config.json would hold."""
    if file.architecture not in _ARCHITECTURES:
        raise UnsupportedError(
            f"its architecture is {file.architecture!r}, expected one of "
            f"{', '.join(_ARCHITECTURES)}"
        )
    if "token_embd.weight" not in file.shapes:
        raise InvalidInputError("it lacks token_embd.weight")
    settings = _ARCHITECTURES[file.architecture](file) | {
        "vocab_size": file.shapes["token_embd.weight"][0],
        "tie_word_embeddings": "output.weight" not in file.shapes,
        **_special_tokens(file.metadata),
    }
    keys = [f"{file.architecture}.{key}" for key in sorted(file.unread - _REDUNDANT)]
    if unread := [*keys, *file.rope_factors]:
        raise UnsupportedError(f"it has {unread[0]}, which is not supported")
    return settings


def _special_tokens(metadata: Mapping[str, Any]) -> Settings:
    def token(role: str) -> Any:
        return metadata.get(f"tokenizer.ggml.{role}_token_id")

    ends = [each for each in dict.fromkeys(map(token, ("eos", "eot", "eom"))) if each is not None]
    return {"bos_token_id": token("bos"), "eos_token_id": ends or None, "pad_token_id": None}


def _decoder(file: Description, model_type: str) -> Settings:
    width, heads = file("embedding_length"), file("attention.head_count")
    key_heads = file("attention.head_count_kv", heads)
    if not all(isinstance(count, int) and count > 0 for count in (heads, key_heads)):
        raise InvalidInputError(
            f"it has {heads} heads and {key_heads} key heads, expected 1 or more"
        )
    head = file("attention.key_length", width // heads)
    return {
        "model_type": model_type,
        "hidden_size": width,
        "intermediate_size": file("feed_forward_length"),
        "num_hidden_layers": file("block_count"),
        "num_attention_heads": heads,
        "num_key_value_heads": key_heads,
        "head_dim": head,
        "rms_norm_eps": file("attention.layer_norm_rms_epsilon"),
        "max_position_embeddings": file("context_length"),
        "rope_parameters": _rope(file, head),
    }


def _rope(file: Description, head: int) -> Settings:
    rope = {"rope_type": "default", "rope_theta": file("rope.freq_base", 10000.0)}
    if (rotated := file("rope.dimension_count", head)) != head:
        if file.architecture != "phi3":
            raise UnsupportedError(f"it rotates only {rotated} of each head's {head} dimensions")
        rope["partial_rotary_factor"] = rotated / head
    original = file("rope.scaling.original_context_length", file("context_length"))
    kind, factor = file("rope.scaling.type", "linear"), file("rope.scaling.factor", 0.0)
    if kind not in ("none", "linear", "yarn"):
        raise UnsupportedError(f"its rope.scaling.type is {kind!r}, which is not supported")
    if kind != "none" and factor not in (0, 1):
        rope |= {"rope_type": kind, "factor": factor}
        return rope | ({"original_max_position_embeddings": original} if kind == "yarn" else {})
    shared, long, short = ROPE_TENSORS
    if shared in file.rope_factors:
        return rope | _llama3_rope(file.rope_factors.pop(shared), rope["rope_theta"])
    if {long, short} <= file.rope_factors.keys():
        return rope | {
            "rope_type": "longrope",
            "long_factor": file.rope_factors.pop(long).tolist(),
            "short_factor": file.rope_factors.pop(short).tolist(),
            "attention_factor": file("rope.scaling.attn_factor", 1.0),
            "original_max_position_embeddings": original,
        }
    return rope


def _llama3_rope(divisors: Tensor, theta: float) -> Settings:
    """The file has only each frequency's divisor. Llama 3's models differ only in the largest."""
    factor, low, high, original = float(divisors.max()), 1.0, 4.0, 8192
    turns = original / (2 * math.pi) * theta ** -(torch.arange(len(divisors)) / len(divisors))
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    if not torch.allclose(divisors, 1 / (kept + (1 - kept) / factor), rtol=1e-4):
        raise UnsupportedError("its rope_freqs.weight does not follow Llama 3's rule")
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": low,
        "high_freq_factor": high,
        "original_max_position_embeddings": original,
    }


def _llama(file: Description) -> Settings:
    """Mistral and Mixtral too. llama.cpp gives neither a sliding window."""
    experts, used = file("expert_count", 0), file("expert_used_count", 0)
    if experts:
        mixture = {"num_local_experts": experts, "num_experts_per_tok": used}
        return _decoder(file, "mixtral") | mixture
    return _decoder(file, "llama") | {
        "attention_bias": "blk.0.attn_q.bias" in file.shapes,
        "mlp_bias": "blk.0.ffn_up.bias" in file.shapes,
    }


def _qwen3_moe(file: Description) -> Settings:
    return _decoder(file, "qwen3_moe") | {
        "num_experts": file("expert_count"),
        "num_experts_per_tok": file("expert_used_count"),
        "moe_intermediate_size": file("expert_feed_forward_length"),
        "norm_topk_prob": True,
    }


def _gemma(file: Description, model_type: str, layers_of_27b: int) -> Settings:
    """The scale of attention is not stored, and differs in the model of 27B."""
    settings = _decoder(file, model_type)
    is_27b = settings["num_hidden_layers"] == layers_of_27b
    share = settings["hidden_size"] // settings["num_attention_heads"]
    return settings | {"query_pre_attn_scalar": share if is_27b else settings["head_dim"]}


def _gemma2(file: Description) -> Settings:
    return _gemma(file, "gemma2", layers_of_27b=46) | {
        "sliding_window": file("attention.sliding_window", 4096),
        "attn_logit_softcapping": file("attn_logit_softcapping", 50.0),
        "final_logit_softcapping": file("final_logit_softcapping", 30.0),
    }


def _gemma3(file: Description) -> Settings:
    settings = _gemma(file, "gemma3_text", layers_of_27b=62)
    window = file("attention.sliding_window", 0)
    period = file("attention.sliding_window_pattern", 6) if window else 1
    local = {"rope_type": "default", "rope_theta": file("rope.freq_base_swa", 10000.0)}
    return settings | {
        "sliding_window": window or settings["max_position_embeddings"],
        "layer_types": [
            "sliding_attention" if (layer + 1) % period else "full_attention"
            for layer in range(settings["num_hidden_layers"])
        ],
        "rope_parameters": {
            "full_attention": settings["rope_parameters"],
            "sliding_attention": local,
        },
        "final_logit_softcapping": file("final_logit_softcapping", None),
    }


def _phi3(file: Description) -> Settings:
    original = file("rope.scaling.original_context_length", file("context_length"))
    return _decoder(file, "phi3") | {
        "original_max_position_embeddings": original,
        "sliding_window": file("attention.sliding_window", 0) or None,
    }


def _gpt2(file: Description) -> Settings:
    return {
        "model_type": "gpt2",
        "n_embd": file("embedding_length"),
        "n_inner": file("feed_forward_length"),
        "n_layer": file("block_count"),
        "n_head": file("attention.head_count"),
        "n_positions": file("context_length"),
        "layer_norm_epsilon": file("attention.layer_norm_epsilon"),
    }


_ARCHITECTURES: dict[str, Callable[[Description], Settings]] = {
    "gemma2": _gemma2,
    "gemma3": _gemma3,
    "gpt2": _gpt2,
    "llama": _llama,
    "phi3": _phi3,
    "qwen2": lambda file: _decoder(file, "qwen2"),
    "qwen3": lambda file: _decoder(file, "qwen3"),
    "qwen3moe": _qwen3_moe,
}
