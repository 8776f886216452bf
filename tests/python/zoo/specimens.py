"""An architecture's default config made tiny, and inputs of three shapes. It names none."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, PreTrainedConfig
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

ARCHITECTURES = sorted(MODEL_MAPPING_NAMES)
SHAPES = ((2, 12), (1, 7), (3, 21))
"""Batch sizes and lengths. An image keeps its size."""

_MOST_WEIGHTS = 40_000_000
_WORDS, _LAYERS = 128, 2

# The most that a setting may be, by its names.
_LIMITS = {
    _LAYERS: "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers depth "
    "num_decoder_layers num_encoder_layers num_experts_per_tok moe_topk",
    4: "num_attention_heads num_heads n_head n_heads encoder_attention_heads "
    "decoder_attention_heads num_experts num_local_experts n_routed_experts",
    1: "n_group topk_group first_k_dense_replace",
    16: "head_dim d_kv rotary_dim",
    64: "hidden_size d_model n_embd dim embed_dim emb_dim projection_dim embedding_size",
    96: "intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim n_inner hidden_dim "
    "moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size",
}
_FEWER = {_LAYERS: _LIMITS[_LAYERS]}


def _shrink(config: PreTrainedConfig, limits: dict[int, str]) -> None:
    layers = getattr(config, "num_hidden_layers", None)
    for name, value in list(vars(config).items()):
        most = next((n for n, names in limits.items() if name in names.split()), None)
        if isinstance(value, PreTrainedConfig):
            _shrink(value, limits)
        elif type(value) is int and most:
            vars(config)[name] = min(value, most)
        elif isinstance(value, list | tuple) and len(value) == layers and "layer" in name:
            vars(config)[name] = [value[0], next((x for x in value if x != value[0]), value[0])]
        elif name.endswith("token_id") and type(value) is int and value >= _WORDS:
            vars(config)[name] = 2 + len(name) % 8
        elif name.endswith("vocab_size") and type(value) is int and value > 1024:
            vars(config)[name] = _WORDS
    own = vars(config)
    if own.get("num_key_value_heads") and type(own.get("num_attention_heads")) is int:
        own["num_key_value_heads"] = min(own["num_key_value_heads"], own["num_attention_heads"])
        if own["num_attention_heads"] % own["num_key_value_heads"]:
            own["num_key_value_heads"] = 1


def _setting(config: Any, *names: str) -> Any:
    parts = [getattr(config, x, None) for x in ("vision_config", "audio_config", "encoder_config")]
    values = (getattr(part, name, None) for part in (*parts, config) for name in names)
    return next(filter(None, values), None)


def _inputs(model: Any, rows: int, length: int) -> Iterator[dict[str, torch.Tensor]]:
    """The calls that the model may accept, the fullest first."""
    config, accepted = model.config, inspect.signature(model.forward).parameters
    mask = (torch.arange(length) < torch.linspace(length, length // 2, rows)[:, None]).long()
    text = {"input_ids": torch.randint(12, 30, mask.shape), "attention_mask": mask}
    side = _setting(config, "image_size") or 64
    size = (side, side) if isinstance(side, int) else tuple(side)[-2:]
    image = torch.randn(rows, _setting(config, "num_channels") or 3, *size)
    bins = _setting(config, "num_mel_bins", "input_feat_per_channel", "feature_size") or 80
    frames = 2 * (_setting(config, "max_source_positions") or 0)
    others = [
        {"pixel_values": image},
        {"input_values": torch.randn(rows, 400 * length)},
        {"input_features": torch.randn(rows, bins, frames)},
        {"input_features": torch.randn(rows, 8 * length, bins)},
    ]
    answer = {"decoder_input_ids": torch.randint(12, 30, (rows, length // 2))}
    for given in (*(text | x for x in others), text, *others):
        if given.keys() - {"attention_mask"} <= accepted.keys():
            yield {name: x for name, x in (given | answer).items() if name in accepted}


def _calls(model: Any) -> list[dict[str, torch.Tensor]] | None:
    for calls in zip(*(_inputs(model, *shape) for shape in SHAPES), strict=True):
        with contextlib.suppress(Exception):
            for call in calls:
                model(**call)
            return list(calls)
    return None


def specimen(architecture: str) -> tuple[torch.nn.Module, list[dict[str, torch.Tensor]]] | None:
    """None if no tiny config builds a model that runs in eager."""
    for limits in (_LIMITS, _FEWER):
        with contextlib.suppress(Exception):
            config = AutoConfig.for_model(architecture)
            _shrink(config, limits)
            with torch.device("meta"):
                weights = sum(x.numel() for x in AutoModel.from_config(config).parameters())
            if weights <= _MOST_WEIGHTS:
                model = AutoModel.from_config(config).float().eval()
                for x in (x.detach() for x in model.parameters() if not x.any()):
                    x.normal_(0, 0.02)  # zeros would hide a bias, and make a router's choice a tie
                if calls := _calls(model):
                    return model, calls
    return None
