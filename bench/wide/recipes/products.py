"""Matmuls, distances and attention."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.wide.recipe import FLOAT32, FULL_FLOATS, Gradient, Inputs, Recipe
from bench.wide.recipes.inputs import matrix, vector
from bench.wide.variant import Variant, mask
from fusewright._torch.ops.paged_attention import paged_attention

# Eager takes seconds for a large float16 product on most CPUs.
product = partial(Recipe, dtypes=(torch.float32, torch.bfloat16, torch.float64))
trained = partial(product, gradient=Gradient.ALWAYS)


def _linear(
    rows: tuple[int, int, int], inputs: tuple[int, ...], outputs: tuple[int, ...]
) -> Inputs:
    def operands(v: Variant) -> list[Tensor]:
        k, n = v.length(*inputs), v.length(*outputs)
        return [v.normal(v.length(*rows), k), v.weight(n, k), v.weight(n)]

    return operands


def _square(v: Variant) -> list[Tensor]:
    n = v.length(32, 256, 1024)
    return [v.normal(n, n), v.normal(n, n)]


def _batches(v: Variant) -> list[Tensor]:
    batch, n = v.pick(4, 12, 96), v.length(16, 128, 256)
    return [v.normal(batch, n, 64), v.normal(batch, 64, n)]


def _tiny_batches(v: Variant) -> list[Tensor]:
    return [v.normal(v.count(cost=4) // 16, 4, 4) for _ in range(2)]


def _biased_batches(v: Variant) -> list[Tensor]:
    a, b = _batches(v)
    return [a, b, v.normal(a.shape[1], b.shape[2])]


def _matrix_and_vectors(v: Variant) -> list[Tensor]:
    return [*matrix(v), v.normal(v.matrix()[1]), v.normal(v.matrix()[0])]


def _bilinear(v: Variant) -> list[Tensor]:
    rows, width = v.length(8, 128, 512), v.length(16, 48, 96)
    return [v.normal(rows, width), v.normal(rows, width), v.weight(32, width, width)]


def _experts(v: Variant) -> list[Tensor]:
    tokens, width = v.length(32, 128, 256), v.pick(32, 128, 512)
    ends = torch.randint(tokens, (8,)).sort().values.int()
    ends[-1] = tokens
    return [v.normal(tokens, width), v.weight(8, width, 2 * width), ends]


MATMUL = [
    product("mm", torch.mm, _square),
    trained("linear", F.linear, _linear((16, 128, 1024), (64, 384, 768), (128, 512, 3072))),
    product("linear_one_row", F.linear, _linear((1, 1, 1), (64, 512, 2048), (128, 512, 8192))),
    product("linear_few_rows", F.linear, _linear((4, 8, 8), (64, 512, 2048), (128, 512, 4096))),
    product("linear_odd_width", F.linear, _linear((24, 40, 40), (72, 312, 1000), (50, 600, 2730))),
    product("linear_narrow", F.linear, _linear((256, 8192, 131072), (16, 32, 48), (3, 10, 10))),
    product("gram", lambda x: x.t() @ x, lambda v: [v.normal(v.count(cost=2) // 64, v.uneven(64))]),
    product("bmm", torch.bmm, _batches),
    product("bmm_tiny", torch.bmm, _tiny_batches),
    product("baddbmm", lambda a, b, c: torch.baddbmm(c, a, b), _biased_batches),
    product("addbmm", lambda a, b, c: torch.addbmm(c, a, b), _biased_batches, dtypes=FULL_FLOATS),
    product("mv", lambda a, x, y: torch.mv(a.t(), y) + x, _matrix_and_vectors),
    product("addmv", lambda a, x, y: torch.addmv(y, a, x), _matrix_and_vectors),
    product("dot", lambda x: torch.dot(x, x), vector, dtypes=FULL_FLOATS),
    product("bilinear", F.bilinear, _bilinear, dtypes=FULL_FLOATS),
    trained(
        "grouped_mm",
        lambda x, w, ends: torch._grouped_mm(x, w, ends),
        _experts,
        dtypes=(torch.bfloat16,),  # Dynamo traces it for no other
    ),
]


def _lstm(x: Tensor, *weights: Tensor) -> Tensor:
    start = x.new_zeros(1, *x.shape[1:])
    return torch.lstm(x, (start, start), weights, True, 1, 0.0, False, False, False)[0]


def _sequences(v: Variant) -> list[Tensor]:
    width = v.length(16, 128, 256)
    shapes = [(4 * width, width)] * 2 + [(4 * width,)] * 2
    return [
        v.normal(v.pick(4, 32, 128), v.pick(1, 8, 16), width),
        *(v.normal(*s) / 16 for s in shapes),
    ]


RECURRENT = [Recipe("lstm", _lstm, _sequences, dtypes=(torch.float32,), gradient=Gradient.NONE)]


def _point_sets(v: Variant) -> list[Tensor]:
    width = v.length(8, 32, 64)
    return [v.normal(v.length(32, 256, 1024), width), v.normal(v.length(48, 384, 1536), width)]


distance = partial(Recipe, dtypes=FULL_FLOATS)

DISTANCES = [
    distance("cdist", torch.cdist, _point_sets, gradient=Gradient.ALWAYS),
    distance("cdist_manhattan", partial(torch.cdist, p=1), _point_sets, gradient=Gradient.ALWAYS),
    distance("pdist", F.pdist, lambda v: _point_sets(v)[:1], gradient=Gradient.ALWAYS),
]


def _heads(v: Variant) -> list[Tensor]:
    shape = v.pick(1, 1, 2), v.pick(2, 8, 8), v.length(16, 128, 1024), 64
    return [v.normal(*shape) for _ in range(3)]


def _masked_heads(v: Variant) -> list[Tensor]:
    heads = _heads(v)
    batch, _, length, _ = heads[0].shape
    return [*heads, mask(batch, 1, 1, length)]


def _decoding(v: Variant) -> list[Tensor]:
    cache = 1, 4, v.length(32, 512, 8192), 128
    return [v.normal(*cache), v.normal(*cache), v.normal(1, 16, 1, 128)]


def _pages(v: Variant) -> list[Tensor]:
    """Two sequences, each of which decodes a token."""
    pages = v.pick(2, 8, 64)
    q, table = v.normal(4, 2, 4, 128), torch.randperm(2 * pages).view(2, pages)
    return [v.normal(4, 2 * pages, 128, 64), v.normal(4, 2 * pages, 64, 128), q, table]


def _attend_to_pages(k: Tensor, v: Tensor, q: Tensor, table: Tensor) -> Tensor:
    lengths = torch.full([2], 64 * table.shape[1] - 5)
    return paged_attention(q, k, v, 0.1, torch.arange(3), lengths, table, 0)


def _written_out(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.transpose(-1, -2) / 8).softmax(-1) @ v


_attend = F.scaled_dot_product_attention
attention = partial(Recipe, dtypes=(*FLOAT32, torch.bfloat16), free_axes=(2,))

ATTENTION = [
    attention("attention", _attend, _heads, gradient=Gradient.ALWAYS),
    attention(
        "attention_causal", partial(_attend, is_causal=True), _heads, gradient=Gradient.ALWAYS
    ),
    attention("attention_masked", _attend, _masked_heads),
    attention("attention_decoding", lambda k, v, q: _attend(q, k, v, enable_gqa=True), _decoding),
    Recipe(
        "attention_paged",
        _attend_to_pages,
        _pages,
        dtypes=FLOAT32,
        gradient=Gradient.NONE,
        free_axes=(1,),
    ),
    attention("attention_written_out", _written_out, _heads),
]
