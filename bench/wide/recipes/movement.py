"""Ops that move elements: by their position, or as indices and masks say."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.wide.recipe import FLOATS, FULL_FLOATS, Gradient, Recipe
from bench.wide.recipes.inputs import (
    few_images,
    images,
    matrix,
    signals,
    two_matrices,
    vector,
    volumes,
)
from bench.wide.variant import Variant, indices, mask

forward = partial(Recipe, gradient=Gradient.NONE)
trained = partial(Recipe, gradient=Gradient.ALWAYS)
on_images = partial(Recipe, inputs=images, channels_last=True)

ANY = (*FLOATS, torch.uint8)


def _pixels(v: Variant) -> list[Tensor]:
    batch, channels, height, width = v.photos()
    return [v.uniform(0, 256, batch, height, width, channels)]


def _heads(v: Variant) -> list[Tensor]:
    return [v.normal(v.pick(1, 2, 16), v.length(8, 128, 512), 12, 64)]


def _blocks(v: Variant) -> list[Tensor]:
    batch, _, height, width = v.images()
    return [v.normal(batch, 64, height // 2 * 2, width // 2 * 2)]


def _pad(mode: str, axes: int) -> Callable[[Tensor], Tensor]:
    return lambda x: F.pad(x, (2, 2) * axes, mode)


def _assign_slices(x: Tensor) -> Tensor:
    y = x.clone()
    y[:, 1::2] = -x[:, 1::2]
    y[0] = 0
    return y


def _scatter_slices(x: Tensor) -> Tensor:
    return x.slice_scatter(x[:, :8] * 2, 1, 8, 16).select_scatter(x[1], 0, 0)


def _diagonals(x: Tensor) -> tuple[Tensor, ...]:
    diagonal = x.diagonal()
    return x.diagonal_scatter(diagonal * 2), torch.diag_embed(diagonal), x.trace()


def _fold(x: Tensor) -> Tensor:
    return F.fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1)


def _windows(x: Tensor) -> Tensor:
    return x.as_strided((x.shape[0] // 8 - 1, 16), (8, 1)) * 2


LAYOUT = [
    Recipe("transpose", lambda x: x.t().contiguous(), matrix, dtypes=ANY),
    Recipe("add_transposed", lambda x, y: x.t() + y.view(x.t().shape), two_matrices),
    Recipe("split_heads", lambda x: x.transpose(1, 2).contiguous(), _heads),
    Recipe("to_channels_last", lambda x: x.permute(0, 2, 3, 1).contiguous(), images, dtypes=ANY),
    forward(
        "bytes_to_planes",
        lambda x: x.permute(0, 3, 1, 2).contiguous().float() / 255,
        _pixels,
        dtypes=(torch.uint8,),
    ),
    Recipe("interleave", lambda x, y: torch.stack([x, y], -1), two_matrices, dtypes=ANY),
    Recipe("deinterleave", lambda x: x[:-1:2] - x[1::2], vector),
    on_images("cat_channels", lambda x: torch.cat([x, x.relu()], 1)),
    Recipe("repeat", lambda x: x.repeat(2, 2), lambda v: [v.normal(*v.matrix(cost=4))]),
    on_images("roll", lambda x: x.roll((3, -3), (2, 3)), dtypes=ANY),
    on_images("flip", lambda x: x.flip(3), dtypes=ANY),
    on_images("pad_constant", _pad("constant", 2), dtypes=ANY),
    on_images("pad_circular", _pad("circular", 2)),
    *(
        trained(f"pad_{mode}_{axes}d", _pad(mode, axes), inputs, channels_last=axes == 2)
        for mode in ("reflect", "replicate")
        for axes, inputs in enumerate([signals, images, volumes], 1)
    ),
    Recipe("assign_slices", _assign_slices, matrix),
    Recipe("scatter_slices", _scatter_slices, matrix),
    trained("diagonals", _diagonals, matrix, dtypes=FULL_FLOATS),
    on_images("pixel_shuffle", lambda x: F.pixel_shuffle(x, 2), inputs=_blocks),
    on_images("pixel_unshuffle", lambda x: F.pixel_unshuffle(x, 2), inputs=_blocks),
    on_images("channel_shuffle", lambda x: F.channel_shuffle(x, 4), inputs=_blocks),
    on_images("im2col", lambda x: F.unfold(x, 3, padding=1), inputs=few_images),
    on_images("im2col_col2im", _fold, inputs=few_images),
    trained("unfold", lambda x: x.unfold(0, 16, 8) * 2, vector),
    Recipe("as_strided", _windows, vector),
]


def _lookups(v: Variant) -> list[Tensor]:
    rows, width = v.pick(100, 4000, 200_000), v.length(32, 64, 128)
    return [indices(rows, v.length(32, 2048, 32768)), v.weight(rows, width)]


def _bags(v: Variant) -> list[Tensor]:
    ids, table = _lookups(v)
    return [indices(len(table), len(ids) // 4, 20), table]


def _weighted_bags(v: Variant) -> list[Tensor]:
    ids, table = _bags(v)
    return [ids, table, v.normal(*ids.shape)]


def _weighted_bag_sums(ids: Tensor, table: Tensor, weights: Tensor) -> Tensor:
    return F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights)


def _segments(v: Variant) -> list[Tensor]:
    rows, width = v.matrix()
    return [v.normal(rows, width), indices(rows // 8 + 1, rows).bincount()]


def _segment_means(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.segment_reduce(x, "mean", lengths=lengths, initial=0)


def _ragged_bags(v: Variant) -> list[Tensor]:
    ids, table = _bags(v)
    starts = indices(ids.numel(), len(ids)).sort().values
    return [ids.flatten(), table, starts - starts[0]]


def _row_indices(v: Variant) -> list[Tensor]:
    return [*matrix(v), indices(v.matrix()[0], v.matrix()[0])]


def _column_indices(v: Variant) -> list[Tensor]:
    return [*matrix(v), indices(v.matrix()[1], *v.matrix())]


def _permutations(v: Variant) -> list[Tensor]:
    return [*matrix(v), torch.randperm(v.matrix()[1]).repeat(v.matrix()[0], 1)]


def _flat_permutation(v: Variant) -> list[Tensor]:
    return [v.normal(v.count(cost=4)), torch.randperm(v.count(cost=4))]


def _row_permutation(v: Variant) -> list[Tensor]:
    return [*matrix(v), torch.randperm(v.matrix()[0])]


def _messages(v: Variant) -> list[Tensor]:
    edges, width = v.count(cost=2) // 64, v.uneven(64)
    return [v.normal(edges, width), indices(edges // 8, edges), v.normal(edges // 8, width)]


def _masked(v: Variant) -> list[Tensor]:
    return [v.normal(*v.matrix(cost=4)), mask(*v.matrix(cost=4))]


def _segment_max(x: Tensor, index: Tensor, out: Tensor) -> Tensor:
    return out.scatter_reduce(0, index[:, None].expand_as(x), x, "amax")


def _repeats(v: Variant) -> list[Tensor]:
    rows = v.count(cost=4) // 64
    return [v.normal(rows, 64), indices(5, rows)]


summed = partial(Recipe, dtypes=FULL_FLOATS)

INDEXING = [
    trained("embedding", F.embedding, _lookups),
    forward("embedding_max_norm", partial(F.embedding, max_norm=1.0), _lookups, mutates=True),
    trained("embedding_bag", partial(F.embedding_bag, mode="sum"), _bags),
    Recipe("embedding_bag_ragged", partial(F.embedding_bag, mode="mean"), _ragged_bags),
    trained("embedding_bag_weighted", _weighted_bag_sums, _weighted_bags, dtypes=FULL_FLOATS),
    forward("segment_reduce", _segment_means, _segments, dtypes=FULL_FLOATS),
    Recipe("index_rows", lambda x, i: x[i], _row_indices),
    Recipe("index_select_columns", lambda x, i: x.index_select(1, i), _row_indices),
    Recipe("gather", lambda x, i: x.gather(1, i), _column_indices),
    Recipe("take", torch.take, _flat_permutation),
    Recipe("put", lambda x, i: x.put(i, x), _flat_permutation),
    Recipe("scatter", lambda x, i: torch.zeros_like(x).scatter(1, i, x), _permutations),
    summed("scatter_add", lambda x, i: torch.zeros_like(x).scatter_add(1, i, x), _column_indices),
    summed("scatter_max", _segment_max, _messages),
    summed("index_add", lambda x, i, out: out.index_add(0, i, x), _messages),
    summed("index_reduce", lambda x, i, out: out.index_reduce(0, i, x, "mean"), _messages),
    summed("index_put", lambda x, i, out: out.index_put((i,), x, accumulate=True), _messages),
    Recipe("index_copy", lambda x, i: x.index_copy(0, i, x), _row_permutation),
    Recipe("index_fill", lambda x, i: x.index_fill(0, i, 0), _row_indices),
    Recipe("masked_select", torch.masked_select, _masked),
    trained("masked_scatter", lambda x, m: x.masked_scatter(m, x), _masked),
    forward("nonzero", lambda x: (x > 1).nonzero(), matrix),
    forward("nonzero_static", lambda x: (x > 1).nonzero_static(size=x.numel() // 4), matrix),
    Recipe("repeat_interleave", lambda x, n: x.repeat_interleave(n, 0), _repeats),
]
