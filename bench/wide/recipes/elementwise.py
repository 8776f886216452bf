"""Elementwise work that no schema describes: constants, casts, lists and random numbers."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.wide.recipe import FLOAT32, FULL_FLOATS, Gradient, Recipe
from bench.wide.recipes.inputs import images, matrix, two_matrices, vector
from bench.wide.variant import Variant, mask

forward = partial(Recipe, gradient=Gradient.NONE)
random = partial(forward, random=True)


def _positive(v: Variant) -> list[Tensor]:
    return [v.uniform(0.1, 8, *v.matrix())]


def _probabilities(v: Variant) -> list[Tensor]:
    return [v.uniform(0.01, 0.99, *v.matrix())]


def _power(exponent: float) -> Recipe:
    return Recipe(f"pow_{exponent}", lambda x: x**exponent, _positive)


def _channels(v: Variant) -> list[Tensor]:
    return [*images(v), v.weight(v.images()[1])]


ELEMENTWISE = [
    *map(_power, [2, 3, 0.5, -1.5, 2.2]),
    Recipe("pow_of_constant", lambda x: 10000.0**x, matrix, dtypes=FULL_FLOATS),
    Recipe("gelu_tanh", lambda x: F.gelu(x, approximate="tanh"), matrix),
    Recipe("prelu", F.prelu, _channels, channels_last=True),
    Recipe("channel_bias", lambda x, b: x + b[:, None, None], _channels, channels_last=True),
    Recipe("glu", F.glu, lambda v: [v.normal(v.matrix()[0], 2 * v.length(64, 512, 1024))]),
    Recipe("logsigmoid", F.logsigmoid, matrix),
    Recipe(
        "shrinks", lambda x: F.hardshrink(x) + F.softshrink(x), matrix, gradient=Gradient.ALWAYS
    ),
    Recipe("hardswish", F.hardswish, images, channels_last=True),
    forward("floor_divide", lambda x: x // 7, matrix, dtypes=(torch.int64, torch.int32)),
    forward("heaviside", torch.heaviside, two_matrices),
    forward("to_bfloat16", lambda x: x.bfloat16(), matrix, dtypes=FULL_FLOATS),
    forward("to_float32", lambda x: x.float(), matrix, dtypes=(torch.float16, torch.uint8)),
    Recipe("triangles", lambda x: x.tril() - x.triu(1), matrix),
]


def _parameters(v: Variant) -> list[Tensor]:
    rows, columns = v.matrix(cost=4)
    return [v.uniform(0.1, 0.9, *shape) for shape in [(rows, columns), (columns,)] * 2]


def _foreach_update(*tensors: Tensor) -> list[Tensor]:
    a, b = tensors[:2], tensors[2:]
    moment = torch._foreach_lerp(a, b, 0.1)
    square = torch._foreach_addcmul(torch._foreach_mul(a, 0.999), b, b, value=0.001)
    scale = torch._foreach_add(torch._foreach_div(torch._foreach_sqrt(square), 0.3), 1e-8)
    return torch._foreach_addcdiv(a, moment, scale, value=-0.01)


FOREACH = [
    forward("foreach_update", _foreach_update, _parameters),
    forward("foreach_norm", lambda *xs: torch._foreach_norm(xs), _parameters),
    forward("foreach_max", lambda *xs: torch._foreach_max(xs), _parameters),
]


def _ramps(x: Tensor) -> tuple[Tensor, ...]:
    n = x.shape[0]
    return x + torch.arange(n) / n, x * torch.linspace(0, 1, n), x * torch.logspace(0, 1, n)


def _constants(x: Tensor) -> tuple[Tensor, ...]:
    return torch.zeros_like(x), x.new_ones(x.shape), torch.full(x.shape, 2.5)


def _triangle_indices(x: Tensor) -> tuple[Tensor, ...]:
    return torch.tril_indices(*x.shape), torch.triu_indices(*x.shape)


CREATION = [
    forward("constants", _constants, matrix),
    forward("ramps", _ramps, vector, dtypes=FLOAT32),
    forward("eye", lambda x: x + torch.eye(*x.shape), matrix),
    forward("triangle_indices", _triangle_indices, lambda v: [v.normal(*v.matrix(cost=8))]),
]

RANDOM = [
    random("rrelu", lambda x: torch.rrelu(x, training=True), matrix, dtypes=FLOAT32),
    random("rand", lambda x: torch.rand(x.shape, dtype=x.dtype), matrix),
    random("randn", lambda x: torch.randn(x.shape, dtype=x.dtype), matrix),
    random("randint", lambda x: torch.randint(1000, x.shape), matrix, dtypes=FLOAT32),
    random("normal", lambda mean: torch.normal(mean, 0.5), matrix),
    random("uniform", lambda x: torch.empty_like(x).uniform_(-1, 1), matrix),
    random("log_normal", lambda x: torch.empty_like(x).log_normal_(), matrix),
    random("exponential", lambda x: torch.empty_like(x).exponential_(), matrix),
    random("cauchy", lambda x: torch.empty_like(x).cauchy_(), matrix),
    random("geometric", lambda x: torch.empty_like(x).geometric_(0.3), matrix),
    random("bernoulli", torch.bernoulli, _probabilities),
    random("dropout", lambda x: F.dropout(x, 0.1), matrix, gradient=Gradient.ALWAYS),
    random("randperm", lambda x: torch.randperm(x.shape[0]), lambda v: [mask(v.count(cost=8))]),
    random("multinomial", lambda p: torch.multinomial(p, 1), _probabilities, dtypes=FULL_FLOATS),
]
