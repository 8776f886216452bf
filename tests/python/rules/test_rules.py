"""Rules that users write."""

import functools
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import fusewright as fw

EXAMPLES = Path(__file__).parents[3] / "examples" / "rules"

calls = []


@torch.library.custom_op("fusewright_tests::dense", mutates_args=())
def dense(x: torch.Tensor, w: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    calls.append(x.shape)
    return F.linear(x, w, b).relu()


dense.register_fake(lambda x, w, b: F.linear(x, w, b))


@fw.rule(pattern=lambda x, w, b: F.linear(x, w, b).relu())
def own_dense(x, w, b):
    return dense(x, w, b)


@fw.rule(pattern=lambda x: x.exp().log())
def log_of_exp(x):
    return x


def applied(fn, *args, rules, dynamic=False, tol=1e-4, **options):
    """How often each rule applied, once it is known that the answer is eager's."""
    torch.compiler.reset()
    options |= {"rules": rules, "fallback": False}
    compiled = torch.compile(fn, backend="fusewright", dynamic=dynamic, options=options)
    with torch.no_grad():
        assert_close(compiled(*args), fn(*args), rtol=tol, atol=tol)
    rewrites = fw.explain(fn, *args, dynamic=dynamic, **options).rewrites
    return {name: count for name, count in rewrites.items() if name not in fw._native.pass_names()}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(), (5,), (2, 1, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_one_rule_serves_every_dtype_and_shape(dtype, shape, dynamic):
    def fn(x):
        return (x * 2).exp().log().exp().log() + 1, x.sin().log().nan_to_num()

    x = torch.rand(shape, dtype=dtype)
    assert applied(fn, x, rules=[log_of_exp], dynamic=dynamic, tol=0.03) == {"log_of_exp": 2}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("shape", [(5, 6), (2, 5, 6)])
def test_the_users_own_kernel_is_called_and_is_no_fallback(shape, dynamic):
    layers = torch.nn.Linear(6, 7), torch.nn.ReLU(), torch.nn.Linear(7, 3), torch.nn.Tanh()
    model, x = torch.nn.Sequential(*layers), torch.randn(shape)
    assert applied(model, x, rules=[own_dense], dynamic=dynamic) == {"own_dense": 1}
    compiled = torch.compile(model, backend="fusewright", options={"rules": [own_dense]})
    with torch.no_grad():
        compiled(x)
        calls.clear()
        compiled(x)
    assert len(calls) == 1


def test_constants_axes_and_repeated_variables_must_agree():
    @fw.rule(pattern=lambda x, w: x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * w)
    def rms(x, w):
        return x * w / (x.square().sum(-1, keepdim=True) / x.shape[-1] + 1e-6).sqrt()

    def norm(x, y, w, axis=-1, eps=None):
        return w * (y * (x.pow(2).mean(axis, keepdim=True) + (eps or 1e-6)).rsqrt())

    x, y, w = torch.randn(3, 6, 6), torch.randn(3, 6, 6), torch.randn(6)
    for dynamic in (False, True):
        assert applied(lambda x, w: norm(x, x, w), x, w, rules=[rms], dynamic=dynamic) == {"rms": 1}
    assert not applied(norm, x, y, w, rules=[rms])
    assert not applied(lambda x, w: norm(x, x, w, axis=1), x, w, rules=[rms])
    assert not applied(lambda x, w: norm(x, x, w, eps=0.5), x, w, rules=[rms])


def test_a_match_whose_inside_is_used_elsewhere_stays():
    assert not applied(lambda x: ((e := x.exp()).log(), e), torch.randn(4), rules=[log_of_exp])


def test_a_guard_must_hold_for_every_size():
    @fw.rule(
        pattern=lambda x: x.exp().log(),
        guard=lambda x: x.shape[-1] % 4 == 0 and x.dtype == torch.float32,
    )
    def guarded(x):
        return x

    def fn(x):
        return x.exp().log() * 2

    assert applied(fn, torch.randn(3, 8), rules=[guarded])
    assert not applied(fn, torch.randn(3, 6), rules=[guarded])
    assert not applied(fn, torch.randn(3, 8).double(), rules=[guarded])
    assert not applied(fn, torch.randn(3, 8), rules=[guarded], dynamic=True)
    assert applied(
        lambda x: fn(torch.cat([x] * 4, 1)), torch.randn(3, 7), rules=[guarded], dynamic=True
    )


def test_priority_and_disable():
    @fw.rule(pattern=lambda x: x.exp().log().neg(), priority=1)
    def urgent(x):
        return -x

    def fn(x):
        return x.exp().log().neg()

    x, rules = torch.randn(4), [log_of_exp, urgent]
    assert applied(fn, x, rules=rules) == {"urgent": 1}
    assert applied(fn, x, rules=rules, disable=["urgent"]) == {"log_of_exp": 1}


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_tail_moves_whatever_it_is(dynamic):
    @fw.rule(pattern=lambda x: fw.tail(torch.cat([x, x])))
    def before_the_cat(x):
        y = fw.tail(x)
        return torch.cat([y, y])

    def fn(x, other):
        return F.gelu(torch.cat([x, x]) * 2).tanh() + other

    args = torch.randn(3, 5), torch.randn(6, 5)
    assert applied(fn, *args, rules=[before_the_cat], dynamic=dynamic) == {"before_the_cat": 1}
    ops = fw.explain(fn, *args, rules=[before_the_cat], dynamic=dynamic).ops_after
    assert ops.index("tanh") < ops.index("concat") < len(ops) - 1


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_examples(dynamic):
    down, up = torch.randn(32, 4), torch.randn(4, 24)

    def update(x):
        return x @ (down @ up)

    if not dynamic:
        assert applied(update, torch.randn(2, 5, 32), rules=[EXAMPLES]) == {"low_rank": 1}
    x = torch.randn(6, 6, dtype=torch.float64)
    for tail in (torch.relu, lambda y: F.silu(y + x) * x):
        fired = applied(lambda x, tail=tail: tail(x @ x), x, rules=[str(EXAMPLES)], dynamic=dynamic)
        assert fired == {"own_kernel": 1}


def test_rules_apply_in_exported_programs():
    model = torch.nn.Sequential(torch.nn.Linear(6, 7), torch.nn.ReLU())
    exported = torch.export.export(
        model, (torch.ones(3, 6),), dynamic_shapes=({0: torch.export.Dim("n")},)
    )
    program, x = fw.compile(exported, rules=[own_dense]), torch.randn(1, 6)
    calls.clear()
    assert_close(program(x), model(x))
    assert calls == [(1, 6)]


def refusal(*rules, fn=lambda x: x.relu() + 1):
    with pytest.raises(RuntimeError) as error:
        torch.compile(fn, backend="fusewright", options={"rules": list(rules)})(torch.randn(4))
    return str(error.value)


def test_a_wrong_rule_is_refused_with_a_counter_example_even_if_it_never_matches():
    @fw.rule(pattern=lambda x: x.sin().relu())
    def wrong(x):
        return x.sin().abs()

    message = refusal(wrong)
    assert "the rule wrong is refused" in message
    assert "A counter-example:\ninput 0: tensor([[" in message


def test_a_rule_is_tried_on_the_types_that_it_meets():
    @fw.rule(pattern=lambda x: x.exp().log().sum(-1))
    def only_for_matrices(x):
        return x.sum(1)

    assert "only_for_matrices is refused" in refusal(
        only_for_matrices, fn=lambda x: x.exp().log().sum(-1)
    )


def test_a_tail_that_is_dropped_or_misplaced_is_refused():
    dropped = fw.rule(pattern=lambda x: fw.tail(x.neg()), name="dropped")(lambda x: 0 - x)
    inside = fw.rule(pattern=lambda x: fw.tail(x).neg(), name="inside")(lambda x: fw.tail(x).neg())
    assert "dropped is refused" in refusal(dropped)
    assert "only once, at its end" in refusal(inside)


@pytest.mark.parametrize("reduce", [torch.mean, torch.amax, torch.amin])
def test_a_tail_cannot_move_ahead_of_a_reduction(reduce):
    rule = fw.rule(pattern=lambda x: fw.tail(reduce(x.sigmoid(), -1)), name="early")
    assert "early is refused" in refusal(rule(lambda x: reduce(fw.tail(x.sigmoid()), -1)))


def test_large_values_are_tried():
    rule = fw.rule(pattern=lambda x: x.clamp(-50, 50), name="loose")(lambda x: x + 0)
    assert "loose is refused" in refusal(rule)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_rule_may_cure_an_overflow(dtype):
    def naive(x):
        return (1 + x.exp()).log()

    rule = fw.rule(pattern=naive, name="cure")(lambda x: F.softplus(x))
    assert applied(naive, torch.randn(9, 40, dtype=dtype), rules=[rule], tol=5e-3) == {"cure": 1}


def test_the_example_suits_the_replacement_too():
    rule = fw.rule(pattern=lambda x, w: (x * w).sum(-1), name="dots")(lambda x, w: torch.mv(x, w))
    args = torch.randn(5, 3), torch.randn(3)
    assert applied(lambda x, w: (x * w).sum(-1), *args, rules=[rule]) == {"dots": 1}


def test_a_pattern_may_have_other_primitives_in_four_dimensions():
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v)

    rule = fw.rule(pattern=attend, name="split", guard=lambda q, k, v: q.dim() == 4)
    halves = rule(lambda q, k, v: (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v)
    assert applied(attend, *torch.randn(3, 2, 3, 5, 8), rules=[halves]) == {"split": 1}


def test_rules_settle_when_they_change_nothing_or_have_far_to_go():
    def chain(x):
        return functools.reduce(lambda y, _: y.sin(), range(100), -x)

    same = fw.rule(pattern=lambda x: 1 / x.sqrt(), name="same")(lambda x: x.rsqrt())
    odd = fw.rule(pattern=lambda x: (-x).sin(), name="odd")(lambda x: -x.sin())
    assert applied(lambda x: 1 / x.sqrt(), torch.rand(4), rules=[same]) == {}
    assert applied(chain, torch.randn(4), rules=[odd]) == {"odd": 100}


def test_the_author_may_state_a_tolerance_or_opt_out():
    def make(**how):
        return fw.rule(pattern=lambda x: F.gelu(x), name="rough", **how)(
            lambda x: x * (1.702 * x).sigmoid()
        )

    assert "rough is refused" in refusal(make())
    assert "rough is refused" in refusal(make(atol=1e-3))
    for rule in (make(atol=0.03), make(check=False)):
        assert applied(F.gelu, torch.randn(9), rules=[rule], tol=0.03) == {"rough": 1}


def test_rules_that_never_settle_are_named():
    there = fw.rule(pattern=lambda x: x.relu(), name="there")(lambda x: x.where(x > 0, 0))
    back = fw.rule(pattern=lambda x: x.where(x > 0, 0), name="back")(lambda x: x.relu())
    grows = fw.rule(pattern=lambda x: x.relu(), name="grows")(lambda x: x.relu().relu())
    assert "never settle, because what they make matches again: back, there" in refusal(
        log_of_exp, there, back
    )
    assert "matches again: grows" in refusal(grows)


def test_other_mistakes_are_named(tmp_path):
    def rule(pattern, replacement=lambda x: x, **how):
        return fw.rule(pattern=pattern, name="mine", **how)(replacement)

    (tmp_path / "broken.py").write_text("import nothing_of_the_kind")
    for rules, message in [
        ([rule(lambda x: x * 1)], "the pattern of the rule mine computes nothing"),
        ([rule(lambda x: torch.special.bessel_j0(x))], "bessel_j0.default has no kernel"),
        ([rule(lambda x: x.view(3, 5))], "give it an example="),
        ([rule(lambda x: x.relu(), lambda x: x.double(), check=False)], "with torch.float64 [4]"),
        ([rule(lambda x: x.relu(), guard=lambda x: x.colour)], "the guard of the rule mine raised"),
        ([rule(lambda x: -x), rule(lambda x: x.abs())], "two rules or passes are named mine"),
        ([len], "expected a @fusewright.rule or a path"),
        ([tmp_path / "absent"], "there is no file or folder of rules"),
        ([tmp_path], "broken.py do not load: ModuleNotFoundError"),
    ]:
        assert message in refusal(*rules)
    with pytest.raises(fw.InvalidInputError, match="must take 2 tensors, like its pattern"):
        rule(lambda x, y: x + y)
