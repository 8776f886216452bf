"""Whole training steps: forward, backward and the optimizer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Compile = Callable[[Callable[..., Any]], Callable[..., Any]]


@dataclass(frozen=True)
class Step:
    family: ClassVar[str] = "training"

    name: str
    model: Callable[[], nn.Module]
    batch: Callable[[], tuple[Tensor, ...]]
    """The model's inputs, and then the labels."""
    loss: Callable[[Tensor, Tensor], Tensor]
    optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer]

    def call(self, compile_: Compile) -> Callable[[], Tensor]:
        """Each caller gets a model of its own, with the same first weights."""
        torch.manual_seed(0)
        model, (*inputs, labels) = self.model(), self.batch()
        optimizer = self.optimizer([p for p in model.parameters() if p.requires_grad])
        loss_function = self.loss
        forward = compile_(lambda: loss_function(model(*inputs), labels))
        update = compile_(lambda: optimizer.step())

        def step() -> Tensor:
            optimizer.zero_grad()
            loss = forward()
            loss.backward()
            update()
            return loss.detach()

        return step


class Adapted(nn.Module):
    """A frozen linear layer with a LoRA adapter."""

    def __init__(self, inputs: int, outputs: int, rank: int = 8) -> None:
        super().__init__()
        self.base = nn.Linear(inputs, outputs)
        self.lora_a = nn.Linear(inputs, rank, bias=False)
        self.lora_b = nn.Linear(rank, outputs, bias=False)
        nn.init.zeros_(self.lora_b.weight)

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + 2.0 * self.lora_b(self.lora_a(x))


class Block(nn.Module):
    def __init__(self, width: int, projection: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = projection(width, 3 * width), projection(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


VOCABULARY = 2000


def _transformer(width: int, projection: Callable[[int, int], nn.Module]) -> nn.Module:
    blocks = [Block(width, projection) for _ in range(2)]
    head = nn.Linear(width, VOCABULARY, bias=False)
    return nn.Sequential(nn.Embedding(VOCABULARY, width), *blocks, nn.LayerNorm(width), head)


def _lora() -> nn.Module:
    model = _transformer(512, Adapted)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_("lora" in name)
    return model


def _tokens(batch: int, length: int) -> tuple[Tensor, ...]:
    return tuple(torch.randint(VOCABULARY, (batch, length)) for _ in range(2))


def _token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def _normalized_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _normalized_convolution(inputs, outputs, 3, stride)
        self.second = _normalized_convolution(outputs, outputs, 3)
        self.shortcut = (
            nn.Identity() if stride == 1 else _normalized_convolution(inputs, outputs, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.second(F.relu(self.first(x))) + self.shortcut(x))


def _resnet() -> nn.Module:
    stem = [_normalized_convolution(3, 32, 3), nn.ReLU()]
    blocks = [Residual(32, 32, 1), Residual(32, 64, 2), Residual(64, 128, 2)]
    return nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10))


class Recommender(nn.Module):
    """DLRM: bags of embeddings and dense features, their dot products in pairs, and an MLP."""

    TABLES, ROWS = 4, 20_000

    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.tables = nn.ModuleList(
            nn.EmbeddingBag(self.ROWS, width, mode="mean") for _ in range(self.TABLES)
        )
        self.bottom = nn.Sequential(nn.Linear(13, 128), nn.ReLU(), nn.Linear(128, width), nn.ReLU())
        pairs = (self.TABLES + 1) ** 2
        self.top = nn.Sequential(nn.Linear(width + pairs, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, dense: Tensor, ids: Tensor) -> Tensor:
        x = self.bottom(dense)
        features = torch.stack([x, *(table(ids[i]) for i, table in enumerate(self.tables))], 1)
        products = features @ features.transpose(1, 2)
        return self.top(torch.cat([x, products.flatten(1)], 1)).squeeze(1)


def _clicks(batch: int = 1024) -> tuple[Tensor, ...]:
    ids = torch.randint(Recommender.ROWS, (Recommender.TABLES, batch, 10))
    return torch.randn(batch, 13), ids, torch.rand(batch).round()


STEPS = [
    Step(
        "train_transformer",
        partial(_transformer, 256, nn.Linear),
        partial(_tokens, 4, 128),
        _token_loss,
        torch.optim.AdamW,
    ),
    Step(
        "train_resnet",
        _resnet,
        lambda: (torch.randn(16, 3, 32, 32), torch.randint(10, (16,))),
        F.cross_entropy,
        partial(torch.optim.SGD, lr=0.01, momentum=0.9),
    ),
    Step("train_lora", _lora, partial(_tokens, 2, 128), _token_loss, torch.optim.AdamW),
    Step(
        "train_recommender",
        Recommender,
        _clicks,
        F.binary_cross_entropy_with_logits,
        torch.optim.Adam,
    ),
]
