"""Sizes, numbers and control flow that depend on data. None of them may leave the native call."""

import math

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from bench.workloads import MixtureOfExperts
from support.harness import (
    EXACT,
    FLOATS,
    INTEGERS,
    NAN,
    assert_matches_eager,
    each,
    edge_values,
    sample,
)


@pytest.fixture(autouse=True)
def no_host_call(monkeypatch):
    """Some host calls count as no fallback, so look for them all."""
    from fusewright._fx.host_calls import HostCalls

    monkeypatch.setattr(HostCalls, "_call", lambda self, node, *_: pytest.fail(f"{node} left"))


def some_none_all(*shape):
    return [(torch.randn(shape) + shift,) for shift in (0, -9, 9)]


def assign(x, index, values, **how):
    return x.clone().index_put_(index, values, **how)


SELECTIONS = {
    "nonzero": lambda x: ((x > 0).nonzero(), x.relu()[0].nonzero(), x.relu()[0, 0, 0].nonzero()),
    "where": lambda x: [i * 2 for i in torch.where(x > 0)],
    "mask": lambda x: (x[x > 0], x[x[..., 0] > 0], x[:, x[0] > 0], x[x[:, 0, 0] > 0, 1]),
    "masked_select": lambda x: x.masked_select(x[:, :1] > 0) + 1,
    "masked_scatter": lambda x: x.masked_scatter(x[0] > 0, x.flip(0)),
    "assign_one_value": lambda x: (
        assign(x, (x > 0,), torch.tensor(2.0)),
        assign(x, (x[..., 0] > 0,), x[0, 0], accumulate=True),
    ),
    "assign_each": lambda x: assign(x, (mask := x[..., 1] > 0,), x[mask] * 2),
    "uses": lambda x: (
        (kept := x[x[:, 0, 0] > 0]) * kept.shape[0],
        kept.sum(0),
        kept.transpose(0, 1),
        torch.cat([kept, x]),
        kept.shape[0],
        kept.softmax(-1) @ x[0].t(),
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", SELECTIONS)
def test_selection(name, dynamic):
    assert_matches_eager(SELECTIONS[name], *some_none_all(6, 4, 5), dynamic=dynamic)


def test_what_follows_a_mask_fuses():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        report = fw.explain(lambda x: (x[x > 0].exp() + 1).sum(), torch.randn(9))
    assert [kernel.kind for kernel in report.kernels] == ["rows", "repeat", "rows"]
    assert {"gather", "exp", "sum"} <= set(report.kernels[-1].ops)


def test_a_result_takes_only_the_memory_that_it_needs():
    x = torch.zeros(100_000)
    x[[5, 99_999]] = 1
    result = torch.compile(lambda x: x.nonzero(), backend="fusewright", fullgraph=True)(x)
    assert result.tolist() == [[5], [99_999]]
    assert result.untyped_storage().nbytes() == 16


def test_assigning_the_wrong_number_of_values_raises():
    calls = [(torch.tensor(x), torch.ones(2)) for x in ([1.0, -1, 1], [1.0, 1, 1], [-1.0, -1, 1])]
    assert_matches_eager(lambda x, v: assign(x, (x > 0,), v), *calls, raises=RuntimeError)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int16, torch.bool])
def test_unique(dtype, dynamic):
    everything = {"return_inverse": True, "return_counts": True}
    ops = {
        "values": lambda x: x.unique(),
        "all": lambda x: x.t().unique(**everything),
        "rows": lambda x: x.unique(dim=0, **everything),
        "columns": lambda x: [y.flatten() for y in x[:2].unique(dim=-1, **everything)],
        "consecutive": lambda x: x.unique_consecutive(**everything),
        "consecutive_rows": lambda x: x.unique_consecutive(dim=0, **everything),
    }
    calls = [(torch.randint(-1, high, (21, 3)).to(dtype),) for high in (0, 1, 50)]
    assert_matches_eager(each(ops), *calls, tol=EXACT, dynamic=dynamic)


def test_every_nan_is_unique_and_nothing_has_nothing_unique():
    calls = [(torch.tensor([NAN, 1, NAN, 1, -2]),), (torch.zeros(0),)]
    assert_matches_eager(lambda x: (x.unique(), x.unique_consecutive()), *calls, dynamic=False)


def test_repeat_interleave_and_bincount():
    def fn(counts, x):
        return (
            torch.repeat_interleave(counts),
            x.repeat_interleave(counts.int(), dim=1).exp(),
            counts.bincount(),
            counts.to(torch.uint8).bincount(minlength=5),
        )

    rows = [2, 0, 9], [0, 0, 0], [1, -1, 2], [1, 1, 1]
    calls = [(torch.tensor(row), torch.randn(2, 3)) for row in rows]
    assert_matches_eager(fn, *calls, raises=RuntimeError)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int32])
def test_bincount_with_weights(dtype):
    calls = [(torch.randint(high, (40,)), sample(dtype, 40)) for high in (1, 70)]
    assert_matches_eager(lambda x, weights: x.bincount(weights), *calls)


def test_a_wrong_output_size_raises():
    calls = [(torch.tensor(counts),) for counts in ([1, 3], [2, 3], [0, 1])]
    assert_matches_eager(
        lambda c: c.repeat_interleave(c, output_size=4), *calls, raises=RuntimeError
    )


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool])
def test_sort(dtype):
    ops = {
        "up": lambda x: x.sort(stable=True),
        "down": lambda x: x.sort(dim=0, descending=True, stable=True),
        "argsort": lambda x: x[0].argsort(stable=True),
        "scalar": lambda x: x[0, 0].sort(),
    }
    values = edge_values(dtype)
    assert_matches_eager(each(ops), (values[torch.randint(len(values), (9, 41))],), tol=EXACT)


@pytest.mark.parametrize("dynamic", [False, True])
def test_topk(dynamic):
    def fn(x):
        return x.topk(3), x.topk(2, dim=0, largest=False), x.topk(x.shape[1]), x.topk(0)

    assert_matches_eager(
        fn, (torch.randn(5, 300),), (torch.randn(2, 4),), tol=EXACT, dynamic=dynamic
    )


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_scattering(dtype, dynamic):
    ops = {
        "index_add": lambda x, i, y: x.index_add(0, i, y, alpha=2),
        "index_add_columns": lambda x, i, y: x.t().index_add(1, i.int(), y.t()),
        "index_copy": lambda x, i, y: x.index_copy(0, i[:1], y[:1]),
        "index_fill": lambda x, i, y: x.index_fill(1, i - 4, 7),
        "put": lambda x, i, y: assign(x, (i - 4, i), y[:, 0], accumulate=True),
        "put_rows": lambda x, i, y: assign(x, (i[:, None],), y[0]),
        "scatter": lambda x, i, y: x.scatter(1, i[:3, None], y),
        "scatter_value": lambda x, i, y: x.scatter(0, i.expand(2, -1)[:, :5], 3),
        "scatter_add": lambda x, i, y: x.scatter_add(0, i[:, None].expand(-1, 19), y),
    }
    call = sample(dtype, 4, 20), torch.randint(4, (9,)), sample(dtype, 9, 20)
    assert_matches_eager(each(ops), call, dynamic=dynamic)


def test_scattering_out_of_range_raises():
    calls = [(torch.zeros(3, 2), torch.tensor([0, i])) for i in (2, 3, -1, 1)]
    either = IndexError, RuntimeError
    assert_matches_eager(lambda x, i: x.index_add(0, i, x[:2] + 1), *calls, raises=either)


def test_items_as_sizes_and_values():
    def fn(x, count):
        n, first, flag = count.item(), x[0].item(), (x[1] > 0).item()
        torch._check(n >= 0)
        x.add_(1)
        sizes = torch.arange(n) * 2, x[:n] + 1, x[n:], x[-n:].sum(), x.new_ones(n, 2), n + 1
        values = x * first, x.clamp(min=first * 2), x * (first > 0), x + flag, x * math.floor(first)
        return sizes, values, first, first > 0, flag, (x[2].half() * 0.1).item()

    calls = [(torch.randn(5) * 3, torch.tensor(n)) for n in (3, 0, 7)]
    assert_matches_eager(fn, *calls)


def test_a_check_is_a_fact_and_fails_with_its_message():
    def fn(x, count):
        n = count.sum().item()
        torch._check(n >= 0)
        torch._check(n <= 4, lambda: "too many")
        return x.roll(n)

    compiled = torch.compile(fn, backend="fusewright", fullgraph=True)
    x = torch.randn(5)
    with pytest.raises(
        fw.InvalidInputError, match=r"too many: expected u0 <= 4, but u0 is 5\n  at"
    ):
        compiled(x, torch.tensor(5))
    assert torch.equal(compiled(x, torch.tensor(2)), x.roll(2))

    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        informed, plain = (
            fw.explain(fn, x, torch.tensor(2), disable=d) for d in ([], ["apply_facts"])
        )
    assert "u0%5" in plain.graphs[0]
    assert "u0%5" not in informed.graphs[0]


def test_asserted_equalities_are_checked():
    def fn(a, b):
        n, m = a.item(), b.item()
        torch._check(m >= 0)
        torch._check(n == 2 * m)
        return torch.arange(n) + m

    calls = [(torch.tensor(n), torch.tensor(m)) for n, m in [(4, 2), (5, 2), (4, 3), (0, 0)]]
    assert_matches_eager(fn, *calls, raises=RuntimeError)


def test_an_assertion_on_data_raises():
    calls = [(torch.tensor([0, high]),) for high in (3, 4, 1)]
    assert_matches_eager(lambda x: F.one_hot(x, 4), *calls, raises=RuntimeError)


@pytest.mark.parametrize("op", [lambda x: x[0] + 1, lambda x: x.amax(0)])
def test_reading_what_turns_out_empty_raises(op):
    calls = [(torch.tensor(values),) for values in ([0, 3], [0, 0], [1, 1])]
    either = IndexError, RuntimeError  # tracing turns the check into a runtime assert
    assert_matches_eager(lambda x: op(x.nonzero()), *calls, raises=either)


def count_up(x):
    def body(i, total):
        return i + 1, total + x * i

    return torch.while_loop(lambda i, total: i < x.shape[0], body, (0, x.clone()))


def halve(x):
    def body(y, steps):
        return torch.cond(y.sum() > 40, lambda y: y / 4, lambda y: y / 2, (y,)), steps + 1

    return torch.while_loop(lambda y, steps: y.max() > 1, body, (x.clone(), torch.tensor(0)))


CONTROL_FLOW = {
    "cond": lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x * 2,)).abs(),
    "on_a_size": lambda x: torch.cond(x.shape[0] > 4, lambda: x @ x.t(), lambda: -x @ x.t()),
    "on_an_item": lambda x: torch.cond(
        x[0, 0].item() > 0, lambda y: y.t() + 1, lambda y: y.t() * 2, (x,)
    ),
    "other_sizes": lambda x: torch.cond(
        x.sum() > 0, lambda: (x[x[:, 0] > 0], x + 1), lambda: (x * 2, x - 1)
    ),
    "count_up": count_up,
    "halve": halve,
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CONTROL_FLOW)
def test_control_flow(name, dynamic):
    assert_matches_eager(
        CONTROL_FLOW[name], *some_none_all(6, 3), (torch.randn(2, 5),), dynamic=dynamic
    )


def test_a_mixture_of_experts_compiles_once():
    layer = MixtureOfExperts(width=24, hidden=40, experts=8)
    options = {"fallback": False}
    compiled = torch.compile(
        layer, backend="fusewright", fullgraph=True, dynamic=True, options=options
    )
    before = fw.stats().compiles
    with torch.no_grad():
        for tokens in (50, 2, 3, 9, 200):  # two or three tokens leave some experts idle
            x = torch.randn(tokens, 24)
            torch.testing.assert_close(compiled(x), layer(x))
    assert fw.stats().compiles == before + 1
