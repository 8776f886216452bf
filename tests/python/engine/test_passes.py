"""The built-in rules, from PyTorch code. The C++ tests try each rule on random graphs."""

import math
from collections import Counter

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from support.cases import CASES, basics  # noqa: F401
from support.harness import EXACT, INF, NAN, assert_matches_eager, edge_values

VIEWS = {"reshape", "broadcast", "constant"}


def work(report):
    return Counter(op for op in report.ops_after if op not in VIEWS)


# For each call of each program: the ops that are left, and the rules that removed the others.
BASICS = {
    "cast_standard": [({"max": 1}, [])],  # tracing has already dropped the cast
    "cat_slice_cat": [({"max": 1}, ["cat_slice_cat", "fold_slice"])],
    "fold_add_sub_mul_div": [
        ({"add": 2}, ["fold_sub", "fold_mul", "fold_div"]),  # float x + 0.0 is not x
        ({"cast": 1}, ["fold_add", "fold_sub", "fold_mul", "fold_div"]),
    ],
    "fold_cat": [({"concat": 1}, ["fold_cat"])],
    "fold_clone_detach_to_copy": [
        ({"max": 1, "exp": 1, "tanh": 1}, ["fold_clone", "fold_to_copy"])
    ],
    "fold_expand": [({"max": 1}, ["fold_expand"])],
    "fold_reduce": [({"add": 1}, ["fold_reduce"])],
    "fold_sink_view": [({"max": 2, "add": 1}, ["fold_sink_view", "fold_view"])],
    "fold_where": [({"max": 1}, ["fold_where"])],
    "pad_slice": [({"max": 1}, ["pad_slice"])],
}


def test_every_basic_program_is_listed():
    assert {name.removeprefix("pass-") for name in CASES if name.startswith("pass-")} == set(BASICS)


@pytest.mark.parametrize("name", BASICS)
def test_the_waste_is_gone(name):
    case = CASES[f"pass-{name}"]
    fn, calls = case.build()
    for args, (left, rules) in zip(calls, BASICS[name], strict=False):
        report = fw.explain(fn, *args, dynamic=case.dynamic, fallback=False)
        assert work(report) == left
        for rule in rules:
            without = fw.explain(fn, *args, dynamic=case.dynamic, disable=[rule])
            assert report.rewrites[rule] > 0
            assert rule not in without.rewrites
            assert without.graphs != report.graphs


def test_a_view_of_a_symbolic_shape_sinks_and_meets_its_inverse():
    def fn(x, bias):
        return (x.view(-1, x.shape[2]) + bias).relu().view(x.shape).sum(1)

    report = fw.explain(fn, torch.randn(2, 3, 4), torch.randn(4), dynamic=True)
    assert "s0*s1" not in report.graphs[0].split("{")[1]


OTHERS = {
    "cast_standard": (lambda x: x.double().float() * 2, {"mul": 1}),
    "fold_add": (lambda x: (x + -0.0).exp(), {"exp": 1}),
    "fold_expand": (lambda x: x[:, :1].repeat(1, 7) * 2, {"slice": 1, "mul": 1}),
    "fold_where": (lambda x: torch.where(torch.ones_like(x) > 0, x * 2, x.exp()), {"mul": 1}),
    "cat_slice_cat": (lambda x: torch.cat([x.exp(), x * 2])[len(x) :].neg(), {"mul": 1, "neg": 1}),
    "fold_slice": (lambda x: x[1:][::2].neg(), {"slice": 1, "neg": 1}),
    "fold_view": (lambda x: x.t().unsqueeze(0).permute(2, 0, 1).squeeze(1).neg(), {"neg": 1}),
    "fold_iota": (lambda x: x.neg() * (torch.arange(len(x))[:, None] + 1 > 0), {"neg": 1}),
    "fold_stack_sum": (
        lambda x: torch.stack([x, x.neg().abs()]).sum(0),
        {"neg": 1, "abs": 1, "add": 2},
    ),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", OTHERS)
def test_other_waste(name, dynamic):
    fn, left = OTHERS[name]
    x = edge_values(torch.float32)[:20].view(5, 4)
    report = fw.explain(fn, x, dynamic=dynamic)
    assert report.rewrites[name] > 0
    assert work(report) - Counter(check=9) == left
    assert_matches_eager(fn, (x,), dynamic=dynamic)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32], ids=str)
def test_a_fold_keeps_promotion_broadcasting_signs_and_fresh_memory(dtype):
    def fn(x):
        zeros = torch.zeros(2, *x.shape, dtype=torch.float64)
        neutral = x + 0, x - 0, x * 1, x / 1, x * 1.0, x + zeros, x - zeros, 0 - x, x * (zeros + 1)
        return neutral, x[None].sum(0), torch.stack([x, x]).sum(0), x.clone(), x.where(x > 0, x)

    assert_matches_eager(fn, (edge_values(dtype),), tol=EXACT)


def test_producers_write_straight_into_a_cat():
    def fn(x, w):
        return torch.cat([x @ w, torch.cat([x.softmax(1), x.exp()], 1)], 1)

    report = fw.explain(fn, torch.randn(9, 9), torch.randn(9, 9))
    assert [kernel.kind for kernel in report.kernels] == ["matmul", "rows", "map"]


def scores(q, k):
    return q @ k.transpose(-1, -2)


ATTENTIONS = {
    "plain": lambda q, k, v, m: scores(q, k).softmax(-1) @ v,
    "divided": lambda q, k, v, m: (scores(q, k) / math.sqrt(q.shape[-1])).softmax(-1) @ v,
    "filled": lambda q, k, v, m: (scores(q, k) * 0.3).masked_fill(m, -INF).softmax(-1) @ v,
    "filled_first": lambda q, k, v, m: (
        (scores(q, k).masked_fill(m, -1e4) / 3 + m[0]).softmax(-1) @ v
    ),
    "added": lambda q, k, v, m: (
        F.dropout(
            (scores(q, k) * 0.3 + m * -1e4).softmax(-1, dtype=torch.float32).to(q.dtype),
            training=False,
        )
        @ v
    ),
    "shifted": lambda q, k, v, m: ((s := scores(q, k)) - s.amax(-1, True)).softmax(-1) @ v,
    "spelled_out": lambda q, k, v, m: (
        (e := ((s := scores(q, k)) - s.amax(-1, True)).exp()) / e.sum(-1, True) @ v
    ),
    "three_dimensions": lambda q, k, v, m: F.scaled_dot_product_attention(q[0], k[0], v[0], ~m[0]),
}


def attention_inputs(dtype=torch.float32):
    mask = torch.rand(2, 1, 7, 11) < 0.4
    mask[0, 0, 2] = True  # a query that sees no key
    return *(torch.randn(2, 3, n, 8).to(dtype) for n in (7, 11, 11)), mask


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_by_hand_is_one_kernel(name, dynamic):
    args = attention_inputs()
    report = fw.explain(ATTENTIONS[name], *args, dynamic=dynamic)
    # A scale that is worked out from sizes may take a kernel for its one element.
    assert [kernel.kind for kernel in report.kernels if kernel.operations > 9] == ["attention"]
    assert_matches_eager(ATTENTIONS[name], args, dynamic=dynamic, tol=(1e-3, 1e-3))


def test_attention_in_16_bits():
    args = attention_inputs(torch.float16)
    assert fw.explain(ATTENTIONS["added"], *args).rewrites["fuse_attention"] == 1
    assert_matches_eager(ATTENTIONS["filled"], args, tol=(5e-3, 5e-3))


def test_a_filled_score_hides_a_nan():
    q, k, v, mask = attention_inputs()
    k[:, :, 4], mask[..., 4] = NAN, True
    assert_matches_eager(ATTENTIONS["filled"], (q, k, v, mask), tol=(1e-4, 1e-5))


@pytest.mark.parametrize(
    "fn",
    [
        lambda q, k, v, m: ((p := scores(q, k).softmax(-1)) @ v, p),
        lambda q, k, v, m: scores(q, k).softmax(-2) @ v,
        lambda q, k, v, m: (scores(q, k) * m).softmax(-1) @ v,
    ],
    ids=["weights_returned", "other_axis", "scale_per_element"],
)
def test_what_is_no_attention_stays(fn):
    assert "fuse_attention" not in fw.explain(fn, *attention_inputs()).rewrites


def projections(x, *weights):
    return [F.linear(x, w).view(len(x), -1, 16).transpose(0, 1) * 2 for w in weights]


def gated(x, gate, up, down):
    return F.linear(F.silu(F.linear(x, gate)) * F.linear(x, up), down.t())


def look_ups(x, *tables):
    return [F.embedding((x > 0).long(), table) for table in tables]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("fn", "kernels", "joined"), [(projections, 1, 2), (gated, 2, 1), (look_ups, 1, 2)]
)
def test_siblings_are_one_launch(fn, kernels, joined, dynamic):
    args = torch.randn(20, 24), *torch.randn(3, 144, 24) / 5
    report = fw.explain(fn, *args, dynamic=dynamic)
    apart = fw.explain(fn, *args, dynamic=dynamic, disable=["fuse_siblings"])
    assert (len(report.kernels), report.rewrites["fuse_siblings"]) == (kernels, joined)
    assert len(apart.kernels) == 3
    assert_matches_eager(fn, args, dynamic=dynamic, tol=(1e-4, 1e-5))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, *weights: [F.linear(x, w).softmax(-1) for w in weights],
        lambda x, *weights: [w @ x.T for w in weights],
    ],
    ids=["apart", "right_operand"],
)
def test_siblings_are_found(fn, dynamic):
    args = torch.randn(20, 24), *torch.randn(3, 144, 24) / 5
    assert fw.explain(fn, *args, dynamic=dynamic).rewrites["fuse_siblings"] == 2
    assert_matches_eager(fn, args, dynamic=dynamic, tol=(1e-4, 1e-5))


def test_a_matmul_that_needs_the_one_before_is_no_sibling():
    report = fw.explain(lambda x: x @ (x @ x), torch.randn(9, 9))
    assert (len(report.kernels), report.rewrites.get("fuse_siblings")) == (2, None)


@pytest.mark.parametrize("dynamic", [False, True])
def test_streams_change_no_bit(dynamic):
    fn, (args,) = CASES["streams-forty_inputs_in_ten_towers"].build()
    on, off = (
        torch.compile(fn, backend="fusewright", dynamic=dynamic, options={"streams": streams})(
            *args
        )
        for streams in (True, False)
    )
    assert torch.equal(on, off)
