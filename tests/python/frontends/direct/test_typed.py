"""One trace of a typed function serves all the sizes and numbers that its signature allows."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.harness import each
from support.typed import B, M, N, assert_serves_all_sizes, f32, flags, typed

attention = F.scaled_dot_product_attention


# Ordinary code


def test_matmuls():
    linear = nn.Linear(4, 3)
    ops = {
        "linear": lambda x, y, z: linear(x.transpose(0, 1)),
        "batched": lambda x, y, z: x @ x.mT,
        "broadcast": lambda x, y, z: x[:, None] @ y,
        "dynamic depth": lambda x, y, z: x.mT @ z,
        "einsum": lambda x, y, z: torch.einsum("bmd,hdn->bhmn", x, y),
    }
    assert_serves_all_sizes(each(ops), f32(B, M, 4), f32(2, 4, N), f32(M, N))


def test_views_and_joins():
    table = torch.randn(16, 4)
    ops = {
        "heads": lambda x: x.view(*x.shape[:2], 2, 2).transpose(1, 2).flatten(1, 2),
        "rows": lambda x: x.reshape(-1, 4),
        "steps": lambda x: x[:, 1:] - x[:, :-1],
        "head": lambda x: x[:, :2] * 2,
        "every other": lambda x: x[:, ::2],
        "less the ends": lambda x: x - x[:, :1] - x[:, -1:],
        "positions": lambda x: x + table[: x.shape[1]],
        "cat": lambda x: torch.cat([x, x[:, :1]], 1),
        "roll": lambda x: x.roll(1, 1),
    }
    assert_serves_all_sizes(each(ops), f32(B, M, 4))


def test_slices_that_may_be_clamped():
    bounds = (None, 0, 1, 3, -1, -3)
    slices = [slice(*parts) for parts in itertools.product(bounds, bounds, (1, 2))]
    assert_serves_all_sizes(lambda x: [x[:, part] * 2 for part in slices], f32(B, M))


def test_reductions():
    ops = {
        "softmax": lambda x: x.softmax(1),
        "layer_norm": lambda x: F.layer_norm(x, (4,)),
        "sum": lambda x: x.sum(),
        "mean": lambda x: x.mean(1),
        "by Python": lambda x: x.sum(0) / max(len(x), 1) * math.sqrt(x.shape[1]),
        "logsumexp": lambda x: x.logsumexp(1),
        "argmax": lambda x: x.argmax(2),
    }
    assert_serves_all_sizes(each(ops), f32(B, M, 4))


def test_images():
    layers = (
        nn.Conv2d(2, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.GroupNorm(1, 4),
        nn.AdaptiveAvgPool2d(1),
    )
    assert_serves_all_sizes(nn.Sequential(*layers).eval(), f32(B, 2, M, N), smallest=1)


def test_an_index_may_be_a_number_that_varies():
    position = torch.tensor(0)

    def fn(x, n):
        x[:, n] = x[:, position] * 2
        picked = x[n], x[None, ..., n], x[[0, 0], n], x[x[:, 0] > 0, n], x[x.shape[0] - 1]
        return *picked, x[x.sum(1).argmax()], x.narrow(0, n, 1), torch.tensor([n, x.shape[0]])

    compiled = typed(fn, f32(B, M), int, fallback=False)
    for n in (0, 2, -1, -3):
        position.fill_(n + 1)
        ours = torch.randn(3, 4)
        theirs = ours.clone()
        assert_close((compiled(ours, n), ours), (fn(theirs, n), theirs))
    with pytest.raises(fw.InvalidInputError):
        compiled(torch.ones(3, 4), 3)


def test_indices_and_masks():
    embedding = nn.Embedding(10, 4)
    ops = {
        "embedding": lambda ids, keep: embedding(ids.abs()),
        "nonzero": lambda ids, keep: keep.nonzero(),
        "selection": lambda ids, keep: ids[keep] * 2,
    }
    assert_serves_all_sizes(each(ops), fw.Tensor([B, M], torch.int64), flags(B, M))


def test_changes_to_arguments():
    def change(x, y):
        x[:, 1:] = x[:, :-1].clone()
        x[..., :2] *= y[:, None]
        x[x > 1] = 0
        x.unbind(2)[3].add_(1)
        return y.neg_()

    assert_serves_all_sizes(change, f32(B, M, 4), f32(M))


def test_a_changed_argument_is_returned_itself():
    x = torch.zeros(3, 2)
    whole, row = typed(lambda x: (x.add_(1), x[1]), f32(M, 2))(x)
    assert whole is x
    assert row.data_ptr() == x[1].data_ptr()
    assert_close(x, torch.ones(3, 2))


def test_attention():
    ops = {
        "grouped": lambda q, k, mask: attention(q, k, k, enable_gqa=True),
        "causal": lambda q, k, mask: attention(q, q, q, is_causal=True, scale=0.2),
        "masked": lambda q, k, mask: attention(q[:, :2], k, k, mask),
        "one head": lambda q, k, mask: attention(q[:, 0], k[:, 0], k[:, 1, :, :3], mask[:, 0]),
    }
    assert_serves_all_sizes(each(ops), f32(B, 4, M, 8), f32(B, 2, N, 8), flags(B, 1, M, N))


def test_a_transformer_layer():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)

    def encode(x, padding):
        return layer(x, src_key_padding_mask=padding)

    assert_serves_all_sizes(encode, f32(B, M, 8), flags(B, M), smallest=1)


def test_control_flow():
    def steer(x):
        y = torch.cond(x.shape[0] > 2, lambda x: x + 1, lambda x: x * 2, (x,))
        return torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), y)
        )

    compiled = typed(steer, f32(M))
    assert_close(compiled(torch.ones(3))[1], torch.full([3], 16.0))
    assert_close(compiled(torch.zeros(2))[1], torch.zeros(2))
    x = torch.ones(2)
    assert_close(torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), x.sin())  # eager is unharmed


def test_a_branch_may_use_any_tensor():
    compiled = typed(lambda x, y: torch.cond(x.sum() > 0, y.add, torch.neg, (x,)), f32(M), f32(M))
    assert compiled(torch.ones(2), torch.ones(2)).tolist() == [2, 2]
    assert compiled(-torch.ones(1), torch.ones(1)).tolist() == [1]


def test_results_are_any_pytree():
    result = typed(lambda x: {"y": [x + 1, None], "n": x.numel(), "tag": "a"}, f32(M, 2))(
        torch.zeros(3, 2)
    )
    assert_close(result.pop("y"), [torch.ones(3, 2), None])
    assert result == {"n": 6, "tag": "a"}
    with pytest.raises(fw.UnsupportedError, match="returns a set"):
        typed(lambda x: {x}, f32(M)).overloads[()]


def test_a_typed_function_may_call_another():
    inner = typed(torch.exp, f32(N))
    x = torch.randn(3)
    assert_close(typed(lambda x: inner(x) + 1, f32(M))(x), x.exp() + 1)


# Sizes


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x: x + 1 if x.shape[1] > 3 else x, "whether M > 3, but each call may choose M"),
        (lambda x: [x for _ in range(x.shape[1])], "the value of M"),
        (lambda x: x * int(x.numel()), r"the value of B\*M, but each call may choose B and M"),
        (lambda x: x if x.sum() > 0 else -x, "depends on a tensor's data"),
    ],
)
def test_python_may_not_guess(fn, message):
    line = f"test_typed.py:{fn.__code__.co_firstlineno}"
    with pytest.raises(fw.UnsupportedError, match=f"(?s){message}.*{line}"):
        typed(fn, f32(B, M))(torch.ones(4, 4))


def test_a_flag_must_follow_from_the_bounds():
    def fn(x):
        return x.sum(0, keepdim=x.shape[0] > 1)

    assert typed(fn, f32(fw.Dim("n", min=2)))(torch.ones(3)).tolist() == [3]
    with pytest.raises(fw.UnsupportedError, match=r"(?s)a flag depends on a size.*keepdim"):
        typed(fn, f32(M))(torch.ones(3))


def test_bounds_decide_a_branch():
    def fn(x):
        return x + 1 if 3 < x.shape[0] < 10 else x

    assert_close(typed(fn, f32(fw.Dim("n", min=4, max=9)))(torch.zeros(4)), torch.ones(4))


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda x, y: x + y, "needs (M to equal N|N to equal M)"),
        (lambda x, y: x.T @ y, "needs (M to equal N|N to equal M)"),
        (lambda x, y: x @ y, "needs N to equal 4"),
        (lambda x, y: x @ y.T[:3], r"aten.matmul.default: .*\[M, 4\] X \[3, N\]"),
    ],
)
def test_sizes_that_cannot_work_together(fn, message):
    with pytest.raises(fw.InvalidInputError, match=f"(?s){message}.*test_typed.py"):
        typed(fn, f32(M, 4), f32(N, 4)).overloads[()]


def test_what_an_op_demands_is_checked_on_each_call():
    pairs = typed(lambda x: x.view(-1, 2).sum(1), f32(M))
    assert_close(pairs(torch.ones(4)), torch.full([2], 2.0))
    with pytest.raises(fw.InvalidInputError, match=r"(?s)M is 5.*test_typed.py"):
        pairs(torch.ones(5))


def test_derived_sizes():
    def positives(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] <= x.shape[0] // 2)
        return kept

    compiled = typed(positives, f32(2 * N + 1))
    assert_close(compiled(torch.tensor([1.0, -1, -2])), torch.ones(1))
    with pytest.raises(fw.InvalidInputError, match="N is 1"):
        compiled(torch.ones(3))
    with pytest.raises(fw.InvalidInputError, match="dimension 0"):
        compiled(torch.zeros(4))


def test_numbers_vary_without_compiling():
    def fn(x: f32(M), rows: N, start: int, scale: float = 2.0):
        return x[start:].expand(rows, -1) * scale

    compiled, x, before = fw.compile(fn), torch.randn(5), fw.stats().compiles
    for numbers in [(2, 1), (0, -2, 0.5), (1, 9, 3)]:
        assert_close(compiled(x, *numbers), fn(x, *numbers))
    assert fw.stats().compiles == before + 1
    for numbers, message in [
        ((-1, 0), "at least 0"),
        ((1, 0.5), "start is 0.5, expected an int"),
        ((1, 0, "2"), "scale is a str, expected a float"),
    ]:
        with pytest.raises(fw.InvalidInputError, match=message):
            compiled(x, *numbers)


def test_a_dim_with_one_value_is_fixed():
    three = fw.Dim("three", min=3, max=3)
    compiled = typed(lambda x, n: x * len(x) + len(range(n)), f32(three), three + 1)
    assert_close(compiled(torch.ones(3), 4), torch.full([3], 7.0))
    with pytest.raises(fw.InvalidInputError, match="is 5"):
        compiled(torch.ones(3), 5)


def test_an_op_may_need_a_constant():
    with pytest.raises(
        fw.UnsupportedError, match=r"the value of y, .* no annotation is a constant"
    ):
        typed(torch.sum, f32(M, N), int).overloads[()]


@pytest.mark.parametrize(
    ("fn", "kind", "good", "bad"),
    [
        (lambda x, y: x * (1 / y), float, 4.0, 0.0),
        (lambda x, y: x * y**0.5, float, 4.0, -1.0),
        (lambda x, y: x * y**-0.5, int, 4, 0),
        (lambda x, y: x.masked_fill(x > 0, y), float, -math.inf, 1e300),
        (lambda x, y: torch.full_like(x, y, dtype=torch.int8), int, -128, 128),
    ],
)
def test_a_number_with_no_answer_raises_as_in_eager(fn, kind, good, bad):
    compiled, x = typed(fn, f32(2), kind, fallback=False), torch.ones(2)
    assert_close(compiled(x, good), fn(x, good))
    with pytest.raises(fw.InvalidInputError):
        compiled(x, bad)
