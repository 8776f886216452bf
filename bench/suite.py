"""The work on which we are compared with every peer."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import fusewright as fw
from bench.command import run_command
from bench.workloads import BERT_BASE, MINILM, Program, sentences

Inputs = tuple[torch.Tensor, ...]


class Cost(NamedTuple):
    """Of the dense model: padding counts, and so does whatever no output reads."""

    flop: int
    weight_bytes: int


class FirstOutput(nn.Module):
    """A model of `transformers` as a function from tensors to one tensor."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]


class MeanPooling(FirstOutput):
    """The embedding of each sentence, as sentence-transformers computes it."""

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        states, weights = super().forward(x, mask), mask[..., None].float()
        return F.normalize((states * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


def random_model(architecture: str, config: dict[str, Any]) -> nn.Module:
    """No bias is zero and no norm is the identity, so an engine that drops one fails the check."""
    import transformers

    kind = getattr(transformers, architecture)
    model = kind(kind.config_class(**config, use_cache=False)).eval().requires_grad_(False)
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1 and name.endswith(("bias", "running_mean")):
            tensor.normal_(0, 0.1)
        elif tensor.dim() == 1 and name.endswith(("weight", "running_var")):
            tensor.uniform_(0.5, 1.5)
    return model


def weight_bytes(model: nn.Module) -> int:
    """Those that a call must read whole: not an embedding, unless an output head shares it."""
    layers = [layer for layer in model.modules() if not isinstance(layer, nn.Embedding)]
    return sum(weight.nbytes for weight in {w for x in layers for w in x.parameters(recurse=False)})


@dataclass(frozen=True)
class Network:
    name: str
    title: str
    """For the chart."""
    architecture: str
    config: dict[str, Any]
    inputs: Callable[[], Inputs]
    head: type[FirstOutput] = FirstOutput
    dynamic: bool = False

    def build(self) -> Program:
        return self.head(random_model(self.architecture, self.config)).eval(), self.inputs()

    @cached_property
    def cost(self) -> Cost:
        model, inputs = self.build()
        # The counter does not know the CPU's fused attention.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            model(*inputs)
        return Cost(counter.get_total_flops(), weight_bytes(model))


def _image() -> Inputs:
    return (torch.randn(1, 3, 224, 224),)


def _prompt() -> Inputs:
    return sentences(64)[:1]


BERT = Network(
    "cpu-model-bert-1x128", "BERT-base, 128 tokens", "BertModel", BERT_BASE, partial(sentences, 128)
)
CLASSIFIER = Network(
    "cpu-model-classifier-4x128",
    "BERT-base classifier, 4 padded",
    "BertForSequenceClassification",
    BERT_BASE,
    partial(sentences, 128, 37, 64, 27),
)

# Half of each padded batch is padding.
NETWORKS = [
    Network(
        "cpu-model-minilm-1x16",
        "MiniLM, 16 tokens",
        "BertModel",
        MINILM,
        partial(sentences, 16),
        MeanPooling,
    ),
    Network(
        "cpu-model-minilm-8x128",
        "MiniLM, 8 padded",
        "BertModel",
        MINILM,
        partial(sentences, 128, 19, 45, 83, 31, 110, 60, 36),
        MeanPooling,
    ),
    BERT,
    CLASSIFIER,
    Network("cpu-model-gpt2-1x64", "GPT-2, 64 tokens", "GPT2LMHeadModel", {}, _prompt),
    Network("cpu-model-vit-base", "ViT-base", "ViTModel", {}, _image),
    Network("cpu-model-resnet-50", "ResNet-50", "ResNetModel", {}, _image),
]


def _odd(name: str, architecture: str, inputs: Callable[[], Inputs], **config: Any) -> Network:
    return Network(f"cpu-odd-{name}", name, architecture, config, inputs)


def _ids(length: int) -> Callable[[], Inputs]:
    return partial(_random, torch.randint, 4000, (1, length))


def _pixels(side: int) -> Callable[[], Inputs]:
    return partial(_random, torch.randn, 1, 3, side, side)


def _random(draw: Callable[..., torch.Tensor], *how: Any) -> Inputs:
    return (draw(*how),)


def _layers(count: int, width: int, heads: int, inner: int) -> dict[str, int]:
    return {
        "num_hidden_layers": count,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": inner,
    }


# Small models, with few rows and with widths that fill no whole panel.
ODD_WIDTHS = [
    _odd("llama-200x37", "LlamaForCausalLM", _ids(37), vocab_size=5003, **_layers(4, 200, 5, 536)),
    _odd(
        "gpt2-330x21", "GPT2LMHeadModel", _ids(21), vocab_size=4099, n_embd=330, n_layer=4, n_head=6
    ),
    _odd("bert-312x45", "BertModel", _ids(45), **_layers(4, 312, 12, 1200)),
    _odd("vit-180x50", "ViTModel", _pixels(112), image_size=112, **_layers(6, 180, 3, 700)),
    _odd(
        "resnet-24x104",
        "ResNetModel",
        _pixels(104),
        embedding_size=24,
        hidden_sizes=[24, 44, 88, 180],
        depths=[2, 2, 2, 2],
        layer_type="basic",
    ),
    _odd("mobilenet-0.75x160", "MobileNetV2Model", _pixels(160), depth_multiplier=0.75),
]

THREADS = [replace(BERT, name="cpu-threads-bert")]
MEMORY = [replace(w, name=w.name.replace("model", "memory")) for w in (BERT, CLASSIFIER)]


@dataclass(frozen=True)
class Decoding:
    """Tokens one at a time, through what `fusewright export` makes of GPT-2."""

    name: str
    steps: int = 32
    goal: float = 0.8
    dynamic: bool = True

    def weight_bytes(self) -> int:
        return weight_bytes(random_model("GPT2LMHeadModel", {}))

    def start(self, engine: str) -> Callable[[], Any]:
        import transformers

        model, (tokens, _) = random_model("GPT2LMHeadModel", {}), sentences(self.steps)
        if engine == "eager":
            return lambda: model(tokens).logits[:, -1]
        transformers.logging.disable_progress_bar()
        with tempfile.TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            transformers.GPT2Tokenizer().save_pretrained(folder)
            run_command("export", folder, "-o", Path(folder, "model.fw"))
            program = fw.load(Path(folder, "model.fw"), threads=torch.get_num_threads())

        def decode() -> Any:
            program.reset()
            for token in tokens.split(1, dim=1):
                logits = program(token)["logits"]
            return logits

        return decode


DECODING = [Decoding("cpu-decode-gpt2")]


@dataclass(frozen=True)
class TypedLayer:
    """`relu(x @ w) + b` in float16, typed for any batch and any number of rows."""

    batch: int
    m: int
    k: int
    n: int
    goal: float
    dynamic: bool = False

    @property
    def name(self) -> str:
        return f"cpu-typed-{self.batch}x{self.m}x{self.k}x{self.n}"

    def build(self) -> Program:
        def layer(
            x: fw.Tensor([fw.Dim("B"), fw.Dim("M"), self.k], torch.float16),
            w: fw.Tensor([self.k, self.n], torch.float16),
            b: fw.Tensor([self.n], torch.float16),
        ) -> torch.Tensor:
            return torch.relu(x @ w) + b

        shapes = (self.batch, self.m, self.k), (self.k, self.n), (self.n,)
        return layer, tuple(torch.randn(shape).half() for shape in shapes)


TYPED_LAYERS = [TypedLayer(32, 16, 16, 16, goal=1.5), TypedLayer(8, 128, 256, 1024, goal=1.1)]
