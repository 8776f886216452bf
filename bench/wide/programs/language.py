"""The parts of a language model that surround its matmuls."""

import torch
import torch.nn.functional as F
from torch import Tensor, randint, randn

from bench.wide.programs.registry import program, weight


@program(lambda: [randn(1, 12, 512, 64), torch.arange(512)], free_axes=(2,))
def rotary_embedding(x: Tensor, positions: Tensor) -> Tensor:
    angles = positions[:, None] / 10000 ** (torch.arange(0, 64, 2) / 64)
    even, odd = x[..., ::2], x[..., 1::2]
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


@program(lambda: [torch.rand(16_384, 3)])
def fourier_features(points: Tensor) -> Tensor:
    angles = (points[..., None] * 2.0 ** torch.arange(8)).flatten(1)
    return torch.cat([points, angles.sin(), angles.cos()], 1)


@program(lambda: [randn(4, 50_257) * 3], random=True)
def top_p_sampling(logits: Tensor) -> Tensor:
    probabilities, order = (logits / 0.8).softmax(-1).sort(descending=True)
    kept = probabilities.masked_fill(probabilities.cumsum(-1) - probabilities > 0.9, 0)
    return order.gather(1, torch.multinomial(kept, 1))


@program(lambda: [randn(4, 128_256), randint(128_256, (4, 200))], random=True)
def top_k_sampling(logits: Tensor, seen: Tensor) -> Tensor:
    scores = logits.gather(1, seen)
    logits = logits.scatter(1, seen, torch.where(scores < 0, scores * 1.2, scores / 1.2))
    best, tokens = logits.topk(50)
    return tokens.gather(1, torch.multinomial(best.softmax(-1), 1))


@program(lambda: [randn(4, 5, 32_000), randn(4, 5)], outliers=0.05)
def beam_search_step(logits: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
    best, flat = (logits.log_softmax(-1) + scores[..., None]).flatten(1).topk(10)
    return best, flat // logits.shape[-1], flat % logits.shape[-1]


@program(lambda: [randn(2048, 256), weight(64, 256)], outliers=0.05)
def expert_routing(x: Tensor, gate: Tensor) -> tuple[Tensor, ...]:
    weights, experts = F.linear(x, gate).softmax(-1).topk(4)
    load = F.one_hot(experts, 64).sum((0, 1))
    return weights / weights.sum(-1, keepdim=True), experts, load


@program(lambda: [randn(32, 128, 384), torch.arange(128) < randint(16, 128, (32, 1))])
def masked_mean_pooling(states: Tensor, mask: Tensor) -> Tensor:
    weights = mask[..., None].float()
    return F.normalize((states * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


@program(lambda: [randn(24, 16, 200), weight(800, 200), weight(800, 200)], free_axes=(1,))
def lstm_steps(inputs: Tensor, w_input: Tensor, w_hidden: Tensor) -> Tensor:
    h = c = torch.zeros_like(inputs[0])
    for x in F.linear(inputs, w_input)[:8]:
        i, f, g, o = (x + F.linear(h, w_hidden)).chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
    return h
