"""Models of vision, speech and language in their published shapes, and training."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from bench.workloads import Compile, Program

SMOLLM2 = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
DINOV2_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518}

PROMPT_TOKENS = 64
NEW_TOKENS = 16


def _tokens(length: int, batch: int = 1) -> torch.Tensor:
    return torch.randint(1000, 30000, (batch, length))


def _image() -> dict[str, torch.Tensor]:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def _prompt() -> dict[str, torch.Tensor]:
    return {"input_ids": _tokens(PROMPT_TOKENS)}


def _translation() -> dict[str, torch.Tensor]:
    return _prompt() | {"decoder_input_ids": _tokens(NEW_TOKENS)}


def _speech() -> dict[str, torch.Tensor]:
    return {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": _tokens(NEW_TOKENS)}


@dataclass(frozen=True)
class Forward:
    """One pass through a class of `transformers`, whose config differs from the default so."""

    name: str
    architecture: str
    config: dict[str, Any]
    inputs: Callable[[], dict[str, torch.Tensor]]
    dynamic: bool = False
    goal: float | None = 1

    def model(self) -> Any:
        import transformers

        kind = getattr(transformers, self.architecture)
        return kind(kind.config_class(**self.config)).eval()

    def build(self) -> Program:
        model, inputs = self.model(), self.inputs()
        model.config.use_cache = False

        def forward(*values: torch.Tensor) -> Any:
            return model(**dict(zip(inputs, values, strict=True)))[0]

        return forward, tuple(inputs.values())


@dataclass(frozen=True)
class Generation:
    """`generate`, greedy and with a growing cache, around a compiled `forward`."""

    name: str
    of: Forward
    dynamic: bool = True
    goal: float | None = 1

    def prepare(self, compile_: Compile) -> Callable[[], Any]:
        model, inputs = self.of.model(), self.of.inputs()
        model.forward = compile_(model.forward)
        how = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "pad_token_id": 0}
        return lambda: model.generate(**inputs, **how, do_sample=False)


@dataclass(frozen=True)
class Training:
    """A step of fine-tuning DistilBERT with AdamW. The model and the optimizer are compiled."""

    name: str
    batch: int = 8
    length: int = 64
    dynamic: bool = False
    goal: float | None = 1.15

    def prepare(self, compile_: Compile) -> Callable[[], Any]:
        from transformers import DistilBertConfig, DistilBertForSequenceClassification

        config: Any = DistilBertConfig(dropout=0, attention_dropout=0, seq_classif_dropout=0)
        model = DistilBertForSequenceClassification(config).train()
        optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5)
        forward, update = compile_(model), compile_(optimizer.step, fullgraph=False)
        ids, labels = _tokens(self.length, self.batch), torch.randint(2, (self.batch,))

        @torch.enable_grad()
        def step() -> Any:
            optimizer.zero_grad()
            loss = forward(input_ids=ids, labels=labels).loss
            loss.backward()
            update()
            return loss.detach()

        return step


Architecture = Forward | Generation | Training

_GPT2 = Forward("arch-gpt2", "GPT2LMHeadModel", {}, _prompt)
_SMOLLM2 = Forward("arch-smollm2", "LlamaForCausalLM", SMOLLM2, _prompt)

# The goal is a speed-up over the faster of eager and Inductor.
ARCHITECTURES: list[Architecture] = [
    _GPT2,
    _SMOLLM2,
    Forward("arch-t5-small", "T5ForConditionalGeneration", {}, _translation),
    Forward("arch-whisper-tiny", "WhisperForConditionalGeneration", {}, _speech),
    Forward("arch-vit-base", "ViTModel", {}, _image),
    Forward("arch-dinov2-small", "Dinov2Model", DINOV2_SMALL, _image),
    Forward("arch-resnet-50", "ResNetModel", {}, _image),
    Generation("generate-gpt2", _GPT2),
    Generation("generate-smollm2", _SMOLLM2),
    Training("train-distilbert"),
]
