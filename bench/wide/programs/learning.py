"""Clustering, search, graph networks, recommenders and optimizers."""

import torch
import torch.nn.functional as F
from torch import Tensor, rand, randint, randn

from bench.wide.programs.registry import program, weight

NODES, EDGES = 10_000, 80_000


@program(lambda: [randn(20_000, 16), randn(32, 16)], outliers=0.1)
def k_means(points: Tensor, centers: Tensor) -> Tensor:
    nearest = torch.cdist(points, centers).argmin(1)
    sums = torch.zeros_like(centers).index_add(0, nearest, points)
    counts = torch.zeros(centers.shape[0]).index_add(0, nearest, torch.ones(points.shape[0]))
    return sums / counts.clamp(min=1)[:, None]


@program(lambda: [randn(32, 128), randn(20_000, 128)], outliers=0.02)
def nearest_neighbours(queries: Tensor, corpus: Tensor) -> tuple[Tensor, ...]:
    return tuple((F.normalize(queries) @ F.normalize(corpus).T).topk(10))


@program(lambda: [randint(256, (100_000, 16), dtype=torch.uint8), rand(16, 256)])
def product_quantizer_scan(codes: Tensor, distances: Tensor) -> Tensor:
    return distances[torch.arange(16), codes.long()].sum(1).topk(20, largest=False).values


@program(lambda: [randn(8192, 8), randn(16, 8), rand(16, 8) + 0.5])
def gaussian_mixture(x: Tensor, means: Tensor, variances: Tensor) -> tuple[Tensor, ...]:
    log_density = -0.5 * ((x[:, None] - means) ** 2 / variances + variances.log()).sum(-1)
    responsibility = log_density.softmax(1)
    return responsibility.T @ x / responsibility.sum(0)[:, None], log_density.logsumexp(1).mean()


@program(lambda: [rand(400, 500)])
def sinkhorn(cost: Tensor) -> Tensor:
    plan = -cost / 0.1
    for _ in range(4):
        plan = plan - plan.logsumexp(1, keepdim=True)
        plan = plan - plan.logsumexp(0, keepdim=True)
    return plan.exp()


@program(lambda: [randn(NODES, 64), randint(NODES, (2, EDGES)), weight(64, 64)])
def graph_convolution(x: Tensor, edges: Tensor, w: Tensor) -> Tensor:
    source, target = edges[0], edges[1]
    scale = torch.ones(x.shape[0]).index_add(0, target, torch.ones(target.shape[0])).rsqrt()
    messages = F.linear(x, w)[source] * (scale[source] * scale[target])[:, None]
    return torch.zeros_like(x).index_add(0, target, messages).relu()


@program(lambda: [randn(NODES, 4, 16), randint(NODES, (2, EDGES)), weight(2, 4, 16)])
def graph_attention(x: Tensor, edges: Tensor, a: Tensor) -> Tensor:
    source, target = edges[0], edges[1]
    scores = F.leaky_relu((x * a[0]).sum(-1)[source] + (x * a[1]).sum(-1)[target], 0.2).exp()
    totals = torch.zeros(x.shape[:2]).index_add(0, target, scores)
    return torch.zeros_like(x).index_add(
        0, target, x[source] * (scores / totals[target])[..., None]
    )


@program(lambda: [rand(50_000), randint(50_000, (2, 500_000))])
def page_rank(rank: Tensor, edges: Tensor) -> Tensor:
    source, target = edges[0], edges[1]
    degree = torch.zeros_like(rank).scatter_add(0, source, torch.ones(source.shape[0]))
    shares = (rank / degree.clamp(min=1))[source]
    return 0.15 / rank.shape[0] + 0.85 * torch.zeros_like(rank).scatter_add(0, target, shares)


@program(lambda: [randint(100_000, (2048, 26)), weight(100_000, 16), weight(100_000, 1)])
def factorization_machine(ids: Tensor, factors: Tensor, biases: Tensor) -> Tensor:
    v = F.embedding(ids, factors)
    pairs = 0.5 * (v.sum(1) ** 2 - (v**2).sum(1)).sum(1)
    return torch.sigmoid(pairs + F.embedding(ids, biases).sum((1, 2)))


@program(lambda: [randint(20_000, (64, 50)), weight(20_000, 64), weight(64, 64)])
def two_tower_retrieval(history: Tensor, items: Tensor, w: Tensor) -> Tensor:
    users = F.linear(F.embedding_bag(history, items, mode="mean"), w).tanh()
    return (users @ items.T).scatter(1, history, -torch.inf).topk(20).values


@program(lambda: [rand(200_000), (rand(200_000) < 0.3).float()])
def area_under_curve(scores: Tensor, labels: Tensor) -> Tensor:
    hits = labels[scores.argsort(descending=True)]
    return (hits.cumsum(0) * (1 - hits)).sum() / (hits.sum() * (1 - hits).sum())


@program(lambda: [randn(256, 128), randn(256, 128)])
def contrastive_loss(images: Tensor, texts: Tensor) -> Tensor:
    logits = F.normalize(images) @ F.normalize(texts).T / 0.07
    labels = torch.arange(logits.shape[0])
    return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2


@program(
    lambda: [randn(1000, 1024), randn(1000, 1024), *map(rand, [(1000, 1024)] * 2)], mutates=True
)
def adamw_update(p: Tensor, gradient: Tensor, mean: Tensor, square: Tensor) -> Tensor:
    mean.lerp_(gradient, 0.1)
    square.mul_(0.999).addcmul_(gradient, gradient, value=0.001)
    p.mul_(1 - 1e-5).addcdiv_(mean, square.sqrt() + 1e-8, value=-1e-3)
    return p.sum(1)


@program(lambda: [randn(768, 1024), randn(768, 1024), rand(768), rand(1024)])
def adafactor_update(p: Tensor, g: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
    rows, columns = rows.lerp((g**2).mean(1), 0.1), columns.lerp((g**2).mean(0), 0.1)
    update = g * (rows / rows.mean()).rsqrt()[:, None] * columns.rsqrt()
    return p - 0.01 * update / update.square().mean().sqrt().clamp(min=1), rows, columns


@program(lambda: [randn(192, 768)])
def muon_orthogonalization(gradient: Tensor) -> Tensor:
    x = gradient / (gradient.norm() + 1e-7)
    for _ in range(5):
        a = x @ x.T
        x = 3.4445 * x + (-4.775 * a + 2.0315 * a @ a) @ x
    return x
