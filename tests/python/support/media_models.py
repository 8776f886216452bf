"""Tiny random models of translation, speech and images, saved as `transformers` saves them."""

import io
import json
import wave

import numpy as np
import torch
import transformers
from tokenizers import AddedToken

from support import text_models

RATE = 16_000
_STACKS = {"d_model": 32} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 32}.items()
}
_TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
_TOWER |= {"num_hidden_layers": 1}
_RESNET = {"embedding_size": 8, "hidden_sizes": [16], "depths": [1], "layer_type": "basic"}
_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LABELS = {"id2label": dict(enumerate(["cat", "dog", "owl"]))}


def wav(seconds, seed=0):
    """A file of noise."""
    file, random = io.BytesIO(), np.random.default_rng(seed)
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, RATE, 0, "NONE", ""))
        writer.writeframes(random.integers(-9999, 9999, int(seconds * RATE), np.int16).tobytes())
    return file.getvalue()


def _save(folder, head, name, *companions, generation=(), **config):
    torch.manual_seed(0)
    model = getattr(transformers, head).from_config(
        transformers.AutoConfig.for_model(name, **config)
    )
    if generation:
        model.generation_config = transformers.GenerationConfig(**generation)
    for part in (model, *companions):
        part.save_pretrained(folder)
    return model.eval(), *companions


def translator(folder, name, **generation):
    tokens = _TOKENS | {"decoder_start_token_id": 2 if name == "bart" else 0}
    sizes = _STACKS | {"max_position_embeddings": 80, "init_std": 0.4}
    if name == "t5":
        sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 2, "num_heads": 2}
        sizes |= {"initializer_factor": 3.0}
    config = sizes | tokens | {"vocab_size": len(text_models.WORDS), "tie_word_embeddings": False}
    parts = "AutoModelForSeq2SeqLM", name, text_models.word_tokenizer()
    return _save(folder, *parts, generation=tokens | generation, **config)


def whisper(folder):
    """Its window is one second, with 51 times."""
    tokenizer = text_models.word_tokenizer()
    names = ["endoftext", "startoftranscript", "en", "de", "translate", "transcribe"]
    special = [f"<|{name}|>" for name in (*names, "notimestamps")]
    tokenizer.add_tokens([AddedToken(x, special=True) for x in special], special_tokens=True)
    ids = dict(zip(special, tokenizer.convert_tokens_to_ids(special), strict=True))
    tokens = dict.fromkeys(_TOKENS, ids["<|endoftext|>"])
    tokens |= {"decoder_start_token_id": ids["<|startoftranscript|>"]}
    generation = tokens | {
        "is_multilingual": True,
        "lang_to_id": {x: ids[x] for x in special[2:4]},
        "task_to_id": {x: ids[f"<|{x}|>"] for x in names[4:]},
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "max_initial_timestamp_index": 5,
        "suppress_tokens": [0, 1, 2, 3, *list(ids.values())[1:-1]],
        "begin_suppress_tokens": [ids["<|endoftext|>"]],
        "max_length": 40,
    }
    config = _STACKS | tokens | {"vocab_size": len(tokenizer) + 51, "init_std": 0.4}
    config |= {"num_mel_bins": 16, "max_source_positions": 50, "max_target_positions": 40}
    extractor = transformers.WhisperFeatureExtractor(feature_size=16, chunk_length=1)
    parts = "AutoModelForSpeechSeq2Seq", "whisper", tokenizer, extractor
    return _save(folder, *parts, generation=generation, **config)


def wav2vec2(folder):
    letters = {letter: i for i, letter in enumerate(["<pad>", "<s>", "</s>", "<unk>", *"|AB"])}
    (folder / "vocab.json").write_text(json.dumps(letters))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    config = _TOWER | {"vocab_size": len(letters), "initializer_range": 0.4}
    config |= {"conv_dim": [16, 16], "conv_stride": [20, 16], "conv_kernel": [20, 16]}
    config |= {"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2}
    extractor = transformers.Wav2Vec2FeatureExtractor()
    return _save(folder, "AutoModelForCTC", "wav2vec2", tokenizer, extractor, **config)


def resnet(folder):
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 64})
    return _save(
        folder, "AutoModelForImageClassification", "resnet", processor, **_RESNET, **LABELS
    )


def detr(folder):
    processor = transformers.DetrImageProcessorPil(size={"shortest_edge": 80, "longest_edge": 220})
    backbone = transformers.ResNetConfig(**_RESNET, out_features=["stage1"])
    config = _STACKS | LABELS | {"backbone_config": backbone, "num_queries": 6, "init_std": 0.3}
    return _save(folder, "AutoModelForObjectDetection", "detr", processor, **config)


def clip(folder):
    size = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
    text = _TOWER | _TOKENS | {"vocab_size": len(text_models.WORDS), "max_position_embeddings": 12}
    vision = _TOWER | {"image_size": 32, "patch_size": 16}
    companions = text_models.word_tokenizer(), transformers.CLIPImageProcessorPil(**size)
    config = {"text_config": text, "vision_config": vision, "projection_dim": 16}
    return _save(folder, "AutoModelForZeroShotImageClassification", "clip", *companions, **config)
