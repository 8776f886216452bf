"""Rarer ops, where PyTorch's samples show no edge values, errors, dynamic sizes or gradients."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support.harness import (
    EXACT,
    FLOATS,
    INF,
    NAN,
    assert_matches_eager,
    each,
    edge_pairs,
    edge_values,
    sample,
)

REORDERED_SUM = (1e-4, 1e-4)


def matrices(*shapes):
    return [(torch.randn(shape, requires_grad=True),) for shape in shapes]


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_are_taken_apart_exactly(dtype):
    limits = torch.finfo(dtype)
    extremes = torch.tensor([limits.max, limits.tiny, -limits.tiny / 8], dtype=dtype)
    values = torch.cat([edge_values(dtype), extremes])

    def fn(a, b, power):
        return a.nextafter(b), a.frexp(), a.ldexp(power), a.angle(), a.heaviside(b)

    a, b = torch.cartesian_prod(values, values).T.contiguous()
    assert_matches_eager(fn, (a, b, torch.randint(-12, 12, a.shape)), tol=EXACT)


@pytest.mark.parametrize("dtype", FLOATS)
def test_elementwise_ops_at_the_edges(dtype):
    ops = {
        "hypot": torch.hypot,
        "hypot near overflow": lambda a, b: a.clamp(-1, 1).mul(torch.finfo(dtype).max / 2).hypot(b),
        "logaddexp2": torch.logaddexp2,
        "xlog1py": torch.special.xlog1py,
        "entr": lambda a, b: torch.special.entr(a),
        "round": lambda a, b: (a.round(decimals=1), a.round(decimals=-1)),
    }
    assert_matches_eager(each(ops), edge_pairs(dtype))


def test_ldexp_where_the_power_alone_would_overflow():
    args = torch.tensor([1e-30, 1e30, 0.0, INF]), torch.tensor([200, -200, 9999, -9999])
    assert_matches_eager(torch.ldexp, args, tol=EXACT)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("include_self", [False, True])
def test_reductions_into_positions(include_self, dynamic):
    def fn(x, index, source):
        kinds, how = ("prod", "mean", "amax", "amin"), {"include_self": include_self}
        return (
            [x.scatter_reduce(0, index, source, kind, **how) for kind in ("sum", "mean", "amax")],
            [x.detach().index_reduce(0, index[:, 0], source.detach(), k, **how) for k in kinds],
        )

    calls = [
        (x, torch.randint(len(x), (9, x.shape[1])), torch.randn(9, x.shape[1], requires_grad=True))
        for (x,) in matrices((6, 20), (7, 3))
    ]
    assert_matches_eager(fn, *calls, grad=True, dynamic=dynamic)


def test_reductions_into_positions_keep_nan_and_check_indices():
    def fn(x, index, source):
        return [x.scatter_reduce(0, index, source, kind) for kind in ("amax", "amin")]

    x, source = torch.tensor([NAN, 0, 1]), torch.tensor([2, NAN, 3])
    calls = [(x, torch.tensor([0, 1, last]), source) for last in (1, 3, -1)]
    assert_matches_eager(fn, *calls, raises=RuntimeError)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bags_of_any_size(mode):
    bags = nn.EmbeddingBag(10, 20, mode=mode, padding_idx=3)
    calls = [
        (torch.tensor([1, 3, 3, 9, 0, 0, 2]), torch.tensor([0, 1, 3, 3, 7])),
        (torch.tensor([4, 5, 6, 7]), torch.tensor([0, 2])),
        (torch.tensor([4, 5, 6, 10]), torch.tensor([0, 2])),
        (torch.tensor([4, 5, 6, 7]), torch.tensor([1, 2])),
    ]
    assert_matches_eager(bags, *calls, dynamic=True, raises=RuntimeError)


@pytest.mark.parametrize("dim", [0, 1])
def test_weight_norm(dim):
    layer = nn.utils.parametrizations.weight_norm(nn.Linear(6, 20), dim=dim)
    assert_matches_eager(layer, *matrices((3, 6)), grad=True, tol=REORDERED_SUM)


@pytest.mark.parametrize("dynamic", [False, True])
def test_order_statistics(dynamic):
    def fn(x):
        return x.median(1), x.nanmedian(1), x.median(), x.nanmedian(), x.kthvalue(2, 1)

    calls = [(torch.randn(shape),) for shape in ((4, 6), (5, 9))]
    calls[1][0][1, 3] = calls[1][0][2, 0] = NAN
    assert_matches_eager(fn, *calls, dynamic=dynamic, tol=EXACT)


def test_the_mode_is_the_lowest_of_the_commonest():
    calls = [(sample(torch.int64, 5, n) % 4,) for n in (8, 31)]
    assert_matches_eager(lambda x: x.mode(1).values, *calls, dynamic=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_searches(dynamic):
    def fn(table, x):
        ordered = table.sort().values
        found = [torch.searchsorted(ordered, x, right=right) for right in (False, True)]
        return found, torch.isin(x, table), torch.isin(x, table[:5], invert=True)

    x = edge_values(torch.float32)
    calls = [(torch.cat([x[::2], torch.randn(n).round()]), x) for n in (300, 150)]
    assert_matches_eager(fn, *calls, dynamic=dynamic)


def test_a_histogram_needs_a_finite_range():
    calls = [(torch.tensor([1.0, 2, 2, last]),) for last in (7, 1, INF, NAN)]
    assert_matches_eager(partial(torch.histc, bins=4), *calls, raises=RuntimeError)


def test_probabilities_are_checked():
    calls = [(torch.tensor([0.0, 1, p]), torch.tensor([1.0, 1, 0.3])) for p in (0.5, 1.5, NAN)]
    assert_matches_eager(lambda x, y: F.binary_cross_entropy(x, y), *calls, raises=RuntimeError)


def test_shapes_of_any_size():
    ops = {
        "diagonals": lambda x: (
            x.diag_embed(1),
            x.diagonal_scatter(-x.diagonal(-1), -1),
            x.trace(),
        ),
        "turns": lambda x: x.rot90() * 2,
        "blocks": lambda x: torch.block_diag(x, x[:2] * 2),
        "take": lambda x: x.take(torch.tensor([-1, 3])),
        "distances": lambda x: (torch.cdist(x, x[1:] + 1, p=3), x.dist(x[0]), x.renorm(2, 0, 2.5)),
        "triangles": lambda x: (torch.tril_indices(4, 6, -1), torch.triu_indices(5, 3, 1)),
        "steps": lambda x: torch.linspace(-1, 3, x.shape[1]) * x,
        "nonzero": lambda x: torch.nonzero_static(x > 1, size=6),
    }
    calls = [(torch.randn(shape),) for shape in ((4, 6), (7, 5))]
    assert_matches_eager(each(ops), *calls, dynamic=True)


def test_gradients():
    ops = {
        "shrinks": lambda x: (F.hardshrink(x), F.softshrink(x)),
        "gates": lambda x: (F.glu(x), F.logsigmoid(x), F.prelu(x, x[0]), x.sigmoid().logit()),
        "entropy": lambda x: F.binary_cross_entropy(x.sigmoid(), x.detach().abs().frac()),
        "logits": lambda x: F.binary_cross_entropy_with_logits(x, x.detach().abs().frac()),
        "margin": lambda x: F.soft_margin_loss(x, x.detach().flip(0).sign()),
        "diagonals": lambda x: (x.diagonal(1) * 2, x.diag_embed()),
        "bilinear": lambda x: F.bilinear(x, x[:, :4], x.expand(3, -1, -1).mT * 2, x[0, :3]),
    }
    assert_matches_eager(each(ops), *matrices((4, 6)), grad=True, tol=REORDERED_SUM)


def test_a_search_takes_as_many_steps_as_a_dynamic_table_needs():
    tables = [torch.randn(length).sort().values for length in (20, 2, 15, 16, 255, 256, 70_000)]
    calls = [(torch.cat([torch.randn(50), table[:2]]), table) for table in tables]
    assert_matches_eager(lambda x, table: torch.bucketize(x, table), *calls, dynamic=True)
