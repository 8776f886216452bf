"""Ops on runs of rows: bags, segments and the groups of a mixture of experts."""

import pytest
import torch
import torch.nn.functional as F

from support.harness import NAN, assert_matches_eager

REORDERED_SUM = (1e-4, 1e-4)


def trained(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_gradients_of_bags(dynamic):
    def fn(ids, offsets, table, weights):
        how = {"padding_idx": 3} if dynamic else {"include_last_offset": True}
        bags = [F.embedding_bag(ids, table, offsets, mode=m, **how) for m in ("sum", "mean", "max")]
        weighted = F.embedding_bag(
            ids, table, offsets, mode="sum", per_sample_weights=weights, **how
        )
        return bags, weighted, F.embedding_bag(ids.view(-1, 4), table)

    def call(dtype, *offsets):
        ids = torch.randint(0, 6, (offsets[-1],), dtype=dtype)
        table = torch.randn(6, 20).round().requires_grad_()  # with ties
        return ids, torch.tensor(offsets, dtype=dtype), table, trained(offsets[-1])

    dtype = torch.int32 if dynamic else torch.int64
    calls = [call(dtype, 0, 10, 20, 30, 40), call(dtype, 0, 0, 1, 38, 40)]
    assert_matches_eager(fn, *calls, dynamic=dynamic, grad=True, tol=REORDERED_SUM)


def test_a_nan_stays_in_its_own_bag():
    def fn(ids, offsets, table):
        return [
            F.embedding_bag(ids[:count], table, offsets.clamp(max=count), mode=mode)
            for mode in ("sum", "max")
            for count in (0, 7)
        ]

    table = torch.randn(5, 3)
    table[0, 1] = NAN
    assert_matches_eager(
        fn, (torch.tensor([0, 1, 2, 3, 0, 4, 1]), torch.tensor([0, 2, 3, 6]), table)
    )


def test_a_sparse_gradient_gets_what_it_needs():
    ids, table = torch.tensor([[1, 2, 3], [3, 3, 0]]), trained(5, 4)

    def fn(table):
        return F.embedding_bag(ids, table, sparse=True, padding_idx=2).square().sum()

    with pytest.warns(match="sparse"):
        ours = torch.autograd.grad(torch.compile(fn, backend="fusewright")(table), table)
    torch.testing.assert_close(
        ours[0].to_dense(), torch.autograd.grad(fn(table), table)[0].to_dense()
    )


def test_lengths_must_cover_the_segments():
    def fn(x, lengths):
        return [torch.segment_reduce(x, kind, lengths=lengths) for kind in ("mean", "max")]

    calls = [(torch.randn(6, 3), torch.tensor(n)) for n in ([2, 0, 4], [2, 1, 2], [7, -1, 0])]
    assert_matches_eager(fn, *calls, raises=RuntimeError)


def test_gradients_of_distances():
    def fn(a, b):
        orders = (0, 0.5, 1, 2, 3, float("inf"))
        many = torch.cdist(a.repeat(1, 7, 1), b + 3)
        return many, [(torch.cdist(a, b, p), F.pdist(b, p)) for p in orders]

    a, b = torch.randn(2, 4, 5), torch.randn(6, 5)
    a[0, 0] = b[1] = b[2]
    args = a.requires_grad_(), b.requires_grad_()
    assert_matches_eager(fn, args, grad=True, tol=REORDERED_SUM)


def offsets_of(*lengths):
    return torch.tensor(lengths).cumsum(0).int()


def test_experts_and_their_gradients():
    def fn(x, experts, offsets):
        return torch._grouped_mm(x, experts.transpose(1, 2), offsets)

    x, experts = (
        torch.randn(s).round().bfloat16().requires_grad_() for s in [(200, 16), (6, 8, 16)]
    )
    runs = [(40, 30, 0, 50, 79, 1), (0, 0, 0, 0, 0, 200), (190, 0, 5, 5, 0, 0)]
    calls = [(x, experts, offsets_of(*lengths)) for lengths in runs]
    assert_matches_eager(fn, *calls, grad=True, tol=(2e-2, 2e-2))


def test_the_experts_of_transformers_at_any_size():
    pytest.importorskip("transformers.integrations.moe")
    op = getattr(torch.ops.transformers, "grouped_mm_fallback", None)
    if op is None:
        pytest.skip("this release has no such op")
    runs = [(2, 0, 3, 1, 1), (0, 0, 0, 0, 0), (1,) * 20]
    calls = [(trained(21 + len(n), 7), trained(len(n), 7, 9), offsets_of(*n)) for n in runs]
    assert_matches_eager(
        lambda *args: op(*args), *calls, dynamic=True, grad=True, tol=REORDERED_SUM
    )
