"""Views, joins, indexing and creation against eager, aliasing and mutation included."""

import pytest
import torch
import torch.nn.functional as F

from support.harness import EXACT, assert_matches_eager, each, sample

VIEWS = {
    "select": lambda x: x[1, :, -2],
    "slice": lambda x: x[1:, -4:100:2, :-1],
    "slice_by_size": lambda x: x[:, x.shape[0] - 2 :, -x.shape[0] :],
    "step_by_size": lambda x: x[:, :, :: x.shape[0]],
    "permute": lambda x: x.permute(2, 0, 1),
    "transpose": lambda x: x[0].t(),
    "reshape": lambda x: x.transpose(0, 1).reshape(-1, x.shape[2]),
    "squeeze": lambda x: x[:1, None].squeeze(),
    "expand": lambda x: x[:, :1].expand(2, -1, 3, -1),
    "split": lambda x: x.split([1, x.shape[1] - 1], 1)[1],
    "chunk": lambda x: x.chunk(2, -1)[1],
    "unbind": lambda x: x[:2].unbind()[1],
    "diagonal": lambda x: x.diagonal(1, 2, 0),
    "unfold": lambda x: x.unfold(1, 3, 2),
}

COPIES = {
    "flip": lambda x: x.flip(0, -1),
    "roll": lambda x: (x.roll((1, -7), (0, 2)), x.roll(5)),
    "repeat": lambda x: x.repeat(2, 1, 3, 2),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
    "cat": lambda x: torch.cat([x, x[:, :0], x.new_empty(0), x[:, 1:].double()], 1),
    "stack": lambda x: torch.stack([x, x.flip(0)], -1),
    "pad": lambda x: F.pad(x, (2, -1, -2, 3), value=1),
    "slice_scatter": lambda x: x.slice_scatter(x[:, :2], 1, -2),
    "strided_scatter": lambda x: x.slice_scatter(x.flip(2)[:, :, 1::3], 2, 1, None, 3),
    "select_scatter": lambda x: x.select_scatter(x[:, 0], 1, -1),
}

SHAPES = [(3, 5, 19), (4, 6, 9)]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8], ids=str)
def test_kernels_read_through_views(dtype, dynamic):
    ops = {name: lambda x, view=view: view(x) + 1 for name, view in VIEWS.items()}
    calls = [(sample(dtype, *shape),) for shape in SHAPES]
    assert_matches_eager(each(ops), *calls, tol=EXACT, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_returned_views_alias_as_in_eager(dynamic):
    def fn(x):
        y = x * 2
        return each(VIEWS)(x), each(VIEWS)(y), (x * 3)[1:], (x * 4).transpose(0, 2), y, y, x

    calls = [(torch.randn(2, *shape)[1],) for shape in SHAPES]
    assert_matches_eager(fn, *calls, tol=EXACT, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bool], ids=str)
def test_copies(dtype, dynamic):
    calls = [(sample(dtype, *shape),) for shape in SHAPES]
    assert_matches_eager(each(COPIES), *calls, tol=EXACT, dynamic=dynamic)


def test_dtype_views():
    def fn(x):
        return (
            x.view(torch.int32) >> 23,
            x.half().view(torch.int16) & 255,
            (x * 2).view(torch.uint8),
        )

    assert_matches_eager(fn, (torch.randn(3, 11),), tol=EXACT)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("index_dtype", [torch.int64, torch.int32], ids=str)
def test_indexing(index_dtype, dynamic):
    ops = {
        "embedding": lambda x, i: F.embedding(i, x[0]),
        "index_select": lambda x, i: [x.index_select(dim, i[0]) for dim in (0, 1, -1)],
        "gather": lambda x, i: x.gather(1, i.long()[:, :, None].expand(-1, -1, 2)),
        "one_index": lambda x, i: (x[i], x[:, -i], x[..., i[0]]),
        "adjacent": lambda x, i: x[:, i, i[0]],
        "apart": lambda x, i: x[i[:, :1], :, i[0]],
        "of_rank_0": lambda x, i: x[0, 0, 0].index_select(0, i[0, :1] * 0),
    }
    calls = [(torch.randn(s), torch.randint(3, (2, s[1] + 1), dtype=index_dtype)) for s in SHAPES]
    assert_matches_eager(each(ops), *calls, tol=EXACT, dynamic=dynamic)


@pytest.mark.parametrize(
    ("fn", "error"),
    [
        (lambda x, i: x[i] + 1, IndexError),
        (lambda x, i: x.index_select(0, i), IndexError),
        (lambda x, i: x.index_select(1, i), RuntimeError),
    ],
)
def test_bad_indices_raise_eagers_error(fn, error):
    calls = [(torch.randn(4, 4), torch.tensor([0, i, 1])) for i in (3, 4, -5, -1, 2)]
    assert_matches_eager(fn, *calls, raises=error)


@pytest.mark.parametrize("dynamic", [False, True])
def test_creation(dynamic):
    def fn(x):
        n = x.shape[0]
        filled = torch.zeros(n, 2), torch.ones_like(x.t()), x.new_full((2, n), 2.5), x.new_ones(())
        ranges = torch.arange(n), torch.arange(n, -3, -2), torch.arange(0.5, 3, 0.25) * n
        literal = torch.tensor([[1, 2], [3, 4]]).t() * n, torch.tensor(2.5) * x
        return filled, ranges, literal, torch.eye(n, 3), torch.full((3,), n, dtype=torch.int8)

    assert_matches_eager(fn, (torch.randn(5, 3),), (torch.randn(8, 4),), tol=EXACT, dynamic=dynamic)


def fill_row(x, y):
    x[1] = 7
    x[:, ::2] += y[:, ::2]
    return x.sum(0)


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def transpose_in_place(x, y):
    x.copy_(x.t().clone())
    return x[0], y.add_(x)


def shift_in_place(x, y):
    x[1:] = x[:-1].clone()
    y.copy_(x @ y)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("fn", [fill_row, swap, transpose_in_place, shift_in_place])
def test_mutated_inputs(fn, dynamic):
    x, y = sample(torch.int8, 2, 21, 42).float()
    assert_matches_eager(fn, (x[:, ::2], y[:, :21].t()), tol=EXACT, dynamic=dynamic)


def test_mutated_negative_view():
    x = torch.arange(5.0)
    torch.compile(lambda v: v.add_(1), backend="fusewright")(torch._neg_view(x))
    assert torch.equal(x, torch.arange(5.0) - 1)
