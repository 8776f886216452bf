"""What is measured, and the goals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F

Program = tuple[Callable[..., Any], tuple[torch.Tensor, ...]]

BERT_BASE: dict[str, int] = {}  # the defaults of BertConfig
MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


@dataclass(frozen=True)
class Encoder:
    name: str
    config: dict[str, int]
    lengths: tuple[int, ...]
    """Of the sentences in the batch."""
    dynamic: bool = False
    goal: float | None = None

    def build(self) -> Program:
        from transformers import BertConfig, BertModel

        mask = torch.arange(max(self.lengths)) < torch.tensor(self.lengths)[:, None]
        ids = torch.randint(1000, 30000, mask.shape) * mask
        return BertModel(BertConfig(**self.config)).eval(), (ids, mask.long())


@dataclass(frozen=True)
class Matmul:
    m: int
    k: int
    n: int
    transposed: bool
    """Whether the weight is [N, K], as in nn.Linear."""
    dynamic: bool = False
    goal: float = 0.85

    @property
    def name(self) -> str:
        return f"matmul-{self.m}x{self.k}x{self.n}-{'nk' if self.transposed else 'kn'}"

    @property
    def flop(self) -> int:
        return 2 * self.m * self.k * self.n

    def build(self) -> Program:
        x = torch.randn(self.m, self.k)
        if self.transposed:
            return lambda x, w: F.linear(x, w), (x, torch.randn(self.n, self.k))
        return lambda x, w: x @ w, (x, torch.randn(self.k, self.n))


Workload = Encoder | Matmul

_BERT = Encoder("bert-1x128", BERT_BASE, (128,))
_MINILM = Encoder("minilm-1x16", MINILM, (16,))
_PADDED = Encoder("minilm-8x64-padded", MINILM, (64, 9, 23, 41, 17, 56, 30, 12))

# The goal is a speed-up over the faster of eager and Inductor.
MODELS = [
    replace(_BERT, goal=1.15),
    replace(_MINILM, goal=2),
    _PADDED,
    *(replace(w, name=f"{w.name}-dynamic", dynamic=True) for w in (_BERT, _MINILM, _PADDED)),
]

# The goal is a share of the FMA peak.
MATMULS = [
    Matmul(128, k, n, transposed)
    for k, n in ((768, 768), (768, 3072), (3072, 768))
    for transposed in (True, False)
]

# The goal is the most seconds that we may add to tracing.
COLD = [
    replace(_BERT, name="cold-bert-static", goal=1.5),
    replace(_BERT, name="cold-bert-dynamic", dynamic=True, goal=1.5),
]
