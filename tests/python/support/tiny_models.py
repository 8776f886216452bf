"""Architectures from `transformers`, each as a tiny model with random weights, and its inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from transformers import AutoConfig

WORDS = 99

TEXT = {
    "vocab_size": WORDS,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "pad_token_id": 0,
}
DECODER = TEXT | {"num_key_value_heads": 2, "bos_token_id": 1, "eos_token_id": 2}
SEQ2SEQ = {
    "vocab_size": WORDS,
    "d_model": 32,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    **{
        f"{half}_{name}": size
        for half in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 48))
    },
}
IMAGE = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "image_size": 32,
    "patch_size": 8,
}


def text(rows=2, length=11, padding_side="right"):
    mask = torch.arange(length) < torch.linspace(length, length // 2, rows)[:, None]
    mask = mask.long() if padding_side == "right" else mask.long().flip(1)
    return {"input_ids": torch.randint(3, WORDS, mask.shape) * mask, "attention_mask": mask}


def prompt(rows=2, length=11):
    return text(rows, length, "left")


def answer():
    return {"decoder_input_ids": torch.randint(3, WORDS, (2, 5))}


def image(size=32):
    return {"pixel_values": torch.randn(2, 3, size, size)}


def spectrogram():
    return {"input_features": torch.randn(2, 10, 40)}


@dataclass(frozen=True)
class Architecture:
    head: str
    config: dict[str, Any]
    inputs: Callable[[], dict[str, torch.Tensor]] = text


def language_model(**config):
    return Architecture("AutoModelForCausalLM", DECODER | config, prompt)


ARCHITECTURES = {
    "gpt2": Architecture(
        "AutoModelForCausalLM",
        {"vocab_size": WORDS, "n_embd": 32, "n_layer": 1, "n_head": 4}
        | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
        prompt,
    ),
    "llama": language_model(),
    "qwen3": language_model(head_dim=16),
    "mistral": language_model(sliding_window=4),
    "phi3": language_model(),
    "gemma3_text": language_model(
        head_dim=16,
        num_hidden_layers=2,
        sliding_window=4,
        layer_types=["sliding_attention", "full_attention"],
    ),
    "t5": Architecture(
        "AutoModelForSeq2SeqLM",
        {"vocab_size": WORDS, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1, "num_heads": 4}
        | {"decoder_start_token_id": 0},
        lambda: text() | answer(),
    ),
    "bart": Architecture("AutoModelForSeq2SeqLM", SEQ2SEQ, lambda: text() | answer()),
    "distilbert": Architecture(
        "AutoModelForSequenceClassification",
        {"vocab_size": WORDS, "dim": 32, "hidden_dim": 48, "n_layers": 1, "n_heads": 4},
    ),
    "xlm-roberta": Architecture("AutoModelForSequenceClassification", TEXT),
    "mpnet": Architecture("AutoModel", TEXT),
    "modernbert": Architecture(
        "AutoModelForSequenceClassification",
        TEXT
        | {"num_hidden_layers": 2, "local_attention": 4, "classifier_pooling": "mean"}
        | dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1),
    ),
    "deberta-v2": Architecture(
        "AutoModel",
        TEXT | {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]},
    ),
    "vit": Architecture("AutoModelForImageClassification", IMAGE, image),
    # Larger than it was made for, so that it interpolates its positions.
    "dinov2": Architecture("AutoModel", IMAGE, lambda: image(48)),
    "resnet": Architecture(
        "AutoModelForImageClassification",
        {"embedding_size": 8, "hidden_sizes": [16, 32], "depths": [1, 1]},
        image,
    ),
    "convnext": Architecture(
        "AutoModel",
        {
            "num_stages": 2,
            "hidden_sizes": [16, 32],
            "depths": [1, 1],
            "layer_scale_init_value": 1.0,
        },
        image,
    ),
    "swin": Architecture(
        "AutoModel",
        {"image_size": 32, "embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4},
        image,
    ),
    "clip": Architecture(
        "AutoModel",
        {"text_config": TEXT | {"bos_token_id": 1, "eos_token_id": 2}, "vision_config": IMAGE},
        lambda: text() | image(),
    ),
    "whisper": Architecture(
        "AutoModelForSpeechSeq2Seq",
        SEQ2SEQ | {"num_mel_bins": 10, "max_source_positions": 20, "begin_suppress_tokens": None},
        lambda: spectrogram() | answer(),
    ),
    "wav2vec2": Architecture(
        "AutoModelForCTC",
        TEXT
        | {"conv_dim": [16, 16], "conv_stride": [5, 2], "conv_kernel": [10, 3]}
        | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
        lambda: {"input_values": torch.randn(2, 300)},
    ),
}


def build(name, **config):
    """The model, in evaluation mode, and its inputs."""
    architecture = ARCHITECTURES[name]
    head = getattr(transformers, architecture.head)
    model = head.from_config(AutoConfig.for_model(name, **architecture.config | config))
    # As they are made, biases are zeros, and weights so small that attention is all but uniform.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval(), architecture.inputs()


# For DistilBERT. Left to find out its problem's type, a classifier changes its config, and so is
# compiled again.
FINE_TUNING = {
    "dropout": 0,
    "attention_dropout": 0,
    "seq_classif_dropout": 0,
    "problem_type": "single_label_classification",
}


def fine_tune(model, batches, wrap, rate):
    """The loss at each step, with the model and the optimizer's step passed through `wrap`."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate)
    forward, update = wrap(model.train()), wrap(optimizer.step)
    losses = []
    for batch in batches:
        loss = forward(**batch).loss
        loss.backward()
        update()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)
