"""`fw.verify` and the option `verify`, on right answers and on planted faults."""

import contextlib
import io
import runpy
import subprocess
import sys
import tempfile
import uuid

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import fusewright as fw
from fusewright import _native
from fusewright._lowerings.aten import LOWERINGS
from fusewright._verify.comparison import Comparator, Tolerance
from fusewright._verify.float64 import Methods
from fusewright._verify.function_call import FunctionCall
from support.harness import NAN, examples_in

aten = torch.ops.aten


@pytest.fixture(autouse=True)
def scripts_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def plant():
    yield _native.plant_fault
    _native.plant_fault("", "")


def reproduces(result):
    """Whether its script fails, which must then be for the same reason."""
    printed = io.StringIO()
    with pytest.raises(SystemExit) as stop, contextlib.redirect_stdout(printed):
        runpy.run_path(str(result.script), run_name=f"script_{uuid.uuid4().hex}")
    assert (result.culprit if stop.value.code else "fusewright agrees") in printed.getvalue()
    return bool(stop.value.code)


def chain(x):
    y = (x * 2).sin() + 1
    z = y.tanh()
    return (z * x).sum(0)


def small_model():
    return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())


def test_the_examples_run():
    names = {}
    for example in examples_in("docs/verifying.md"):
        exec(example, names)
    assert names["result"].script.exists()


def test_nothing_is_left_changed():
    model, x, steps = small_model(), torch.randn(4, 8), torch.zeros(())
    model[0].weight.grad = grad = torch.ones(8, 8)
    state = {name: value.clone() for name, value in model.state_dict().items()}
    x_before, random_state = x.clone(), torch.get_rng_state()

    def step(x):
        steps.add_(1)
        return model(x.mul_(2)) * steps

    result = fw.verify(step, x, gradients=True)
    assert (result.ok, result.culprit, result.script) == (True, None, None)
    assert "4 gradients" in str(result)
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert x.equal(x_before)
    assert steps == 0
    assert model[0].weight.grad is grad
    assert grad.eq(1).all()
    assert model[0].bias.grad is None
    assert torch.get_rng_state().equal(random_state)


@pytest.mark.parametrize(
    ("stage", "culprit", "dynamic"),
    [
        ("fuse_attention", "the pass fuse_attention", None),
        ("kernel", "the kernel map", True),
    ],
)
def test_a_planted_fault_is_found_and_reproduced(plant, tmp_path, stage, culprit, dynamic):
    plant(stage, "tanh")
    result = fw.verify(chain, torch.randn(4, 8), dynamic=dynamic, folder=tmp_path / "here")
    assert not result.ok
    assert result.culprit.startswith(culprit)
    for part in ["8 / 8", "absolute difference", "at index", "z = y.tanh()", "in 1 op"]:
        assert part in str(result)
    assert result.script.parent == tmp_path / "here"
    assert str(result.script) in str(result)
    assert reproduces(result)
    plant("", "")
    assert not reproduces(result)


def test_a_wrong_lowering_is_found_behind_a_graph_break_in_a_gradient(monkeypatch):
    def f(x):
        y = x + 1
        torch._dynamo.graph_break()
        return y.sin() * 2

    monkeypatch.setitem(LOWERINGS, aten.cos.default, LOWERINGS[aten.sin.default])
    result = fw.verify(f, torch.randn(40, 30), gradients=True)
    assert result.culprit == "the lowering of aten.cos.default"
    assert "gradient of args[0]" in str(result)
    assert "output:" not in str(result)
    assert result.script.with_suffix(".pt").exists()
    assert reproduces(result)


def test_a_fault_in_a_changed_input_is_found(plant):
    def update(cache, x):
        cache[1] = x.tanh()

    plant("kernel", "tanh")
    result = fw.verify(update, torch.zeros(3, 4), kwargs={"x": torch.randn(4)})
    assert "args[0]:" in str(result)
    assert "the kernel" in result.culprit


def test_a_rule_that_passes_its_own_check_comes_along_by_its_source():
    limit = 1e6

    def clipped(x):
        return x.clamp(-limit, limit)

    @fw.rule(pattern=lambda x: F.relu(x) - F.relu(-x), guard=lambda x: x.dim() == 1)
    def whole(x):
        return clipped(x)

    @fw.rule(pattern=lambda x: x.cos().abs())
    def innocent(x):
        return (-x).cos().abs()

    def f(x):
        y = x * 3
        return (F.relu(y) - F.relu(-y)) / 2

    result = fw.verify(f, torch.tensor([1.0, -2.0, 1e7]), rules=[innocent, whole])
    assert result.culprit == "the rule whole"
    assert "innocent" not in result.script.read_text()
    run = subprocess.run([sys.executable, result.script], capture_output=True, text=True)
    assert (run.returncode, "Culprit: the rule whole" in run.stdout) == (1, True), run.stderr


def test_rules_come_along_by_path_and_without_any_source(tmp_path):
    text = (
        "import fusewright as fw\n"
        "wrong = fw.rule(pattern=lambda x: x.tanh(), check=False, name='wrong')(lambda x: x * 2)"
    )
    (tmp_path / "rules.py").write_text(text)
    names = {}
    exec(text, names)
    for rule in (tmp_path / "rules.py", names["wrong"]):
        result = fw.verify(chain, torch.randn(8, 3).T, rules=[rule])
        assert result.culprit == "the rule wrong"
        assert reproduces(result)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_in_a_model_is_no_fault(dtype):
    if dtype == torch.bfloat16:
        model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), torch.randn(2, 9, 16)
    else:
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        model, x = nn.Sequential(*layers), torch.randn(2, 3, 12, 12)
    result = fw.verify(model.to(dtype), x.to(dtype), gradients=True)
    assert result.ok, result
    assert "only by rounding" in str(result)


def test_a_step_that_rounding_tips_is_no_fault():
    result = fw.verify(lambda x: (x.sum(1) * 1000).floor(), torch.randn(3000, 200))
    assert result.ok, result
    assert "only by rounding" in str(result)


def excuses(fn, x, wrong):
    call = FunctionCall(fn, (x,), {}, gradients=False)
    compare = Comparator(call.expected, call.in_float64, Tolerance())
    assert not compare(call.expected).faults
    return not compare(call.expected | {"output": wrong}).faults


def test_large_elements_do_not_excuse_a_small_one():
    x = torch.randn(50, 300) * torch.logspace(-2, 8, 50)[:, None]
    wrong = x.sum(1)
    wrong[0] *= 1.01
    assert not excuses(lambda x: x.sum(1), x, wrong)


def test_a_step_in_one_place_does_not_excuse_one_elsewhere():
    def f(x):
        return (x / 3 * 3).floor()

    x = torch.cat([torch.arange(1000.0), torch.tensor([0.5])])
    assert not excuses(f, x, f(x) + (x == 0.5))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_a_missing_cast_does_not_pass_for_accuracy(dtype):
    x = torch.randn(100)
    assert not excuses(lambda x: x.sin().to(dtype).float(), x, x.sin())


def test_a_small_bias_in_16_bits_is_a_fault():
    def f(x):
        return F.gelu(x @ x).tanh() @ x

    x = (torch.randn(32, 32) / 6).bfloat16()
    assert excuses(f, x, f(x.float()).bfloat16())
    assert not excuses(f, x, f(x) * 1.06)


def test_a_wrong_type_or_a_nan_is_never_rounding():
    x = torch.randn(4)
    for wrong in (x.sin().double(), x.sin()[None], x * NAN, None):
        assert not excuses(torch.sin, x, wrong)


def test_tolerances_and_nan():
    @fw.rule(pattern=lambda x: x.sqrt(), check=False)
    def rough(x):
        return x**0.501

    def f(x):
        return x.sqrt()

    x = torch.tensor([-1.0, 2.0])
    assert "rough" in fw.verify(f, x, rules=[rough], equal_nan=True).culprit
    assert fw.verify(f, x, rules=[rough], equal_nan=True, rtol=1e-2, atol=0).ok
    assert "equal_nan=True" in fw.verify(f, x).culprit


def test_an_error_on_one_side_is_a_mismatch(plant):
    def look_up(table, i):
        return table.index_select(0, i * i)

    table = torch.randn(5)
    assert "both raise" in str(fw.verify(look_up, table, torch.tensor([3])))
    result = fw.verify(lambda t, i: (t[i], t + 1)[1], table, torch.tensor([9]))
    assert not result.ok
    assert "eager raised IndexError" in str(result)
    assert "airy" in fw.verify(lambda x: torch.special.airy_ai(x), table, fallback=False).culprit
    plant("kernel", "mul")
    result = fw.verify(look_up, table, torch.tensor([2]))
    assert "eager raised nothing" in str(result)
    assert "the kernel" in result.culprit


def test_faults_outside_the_graphs():
    counter, x = [0], torch.ones(2)

    def counting(x):
        counter[0] += 1
        return x + counter[0]

    assert "the function itself" in fw.verify(counting, x).culprit
    assert "tracing" in fw.verify(lambda x: x + torch.compiler.is_compiling(), x).culprit
    assert "nothing was compiled" in fw.verify(torch.compiler.disable(chain), x).culprit


def test_control_flow_is_compared_and_reproduced(monkeypatch):
    def f(x):
        return torch.cond(x.sum() < 1e9, lambda x: (x * 3 + 1) * x - 1, torch.cos, (x,))

    x = torch.randn(200).bfloat16()
    result = fw.verify(f, x)
    assert result.ok, result
    assert "only by rounding" in str(result)
    monkeypatch.setitem(LOWERINGS, aten.sub.Tensor, LOWERINGS[aten.add.Tensor])
    result = fw.verify(f, x)
    assert "cond" in result.culprit
    assert reproduces(result)
    monkeypatch.undo()
    assert not reproduces(result)


@pytest.mark.parametrize(
    ("fn", "how", "error", "message"),
    [
        (chain, {"rtol": 0.1}, fw.InvalidInputError, "both or neither"),
        (chain, {"rtol": -1, "atol": 0}, fw.InvalidInputError, "0 or more"),
        (chain, {"gradient": True}, fw.InvalidInputError, "unknown option 'gradient'"),
        (chain, {"folder": 3}, fw.InvalidInputError, "expected a path"),
        (torch.argmax, {"gradients": True}, fw.InvalidInputError, "no output has a gradient"),
        ("model", {}, fw.InvalidInputError, "expected a function"),
        (lambda x, y: x, {}, TypeError, "missing 1 required"),
    ],
)
def test_bad_arguments(fn, how, error, message):
    with pytest.raises(error, match=message):
        fw.verify(fn, torch.ones(2), **how)


def verifying(fn, **options):
    return torch.compile(fn, backend="fusewright", options={"verify": True, **options})


def test_the_option_has_side_effects_once():
    def observe(wrap):
        torch.manual_seed(0)
        model, x = small_model(), torch.randn(4, 8)
        y = wrap(model)(x)
        y.square().sum().backward()
        with torch.no_grad():
            wrap(lambda x: x.add_(torch.rand_like(x)))(x)
        return x, y, model.state_dict(), model[1].weight.grad, torch.rand(1)

    torch.testing.assert_close(observe(verifying), observe(lambda fn: fn))


def test_the_option_checks_every_call():
    @fw.rule(pattern=lambda x: x.abs().sqrt(), check=False)
    def no_sign(x):
        return x.sqrt()

    compiled = verifying(lambda x: x.abs().sqrt(), rules=[no_sign])
    assert compiled(torch.tensor([4.0])) == 2
    with pytest.raises(fw.MismatchError, match="Culprit: the rule no_sign"):
        compiled(torch.tensor([-4.0]))


def test_the_option_checks_the_backward_graph(plant):
    plant("kernel", "cos")
    y = verifying(lambda x: x.sin())(torch.randn(5, requires_grad=True))
    with pytest.raises(fw.MismatchError, match=r"the kernel.*cos"):
        y.sum().backward()


def test_the_option_checks_typed_and_exported_programs(plant):
    def typed(x: fw.Tensor([fw.Dim("N"), 8], torch.float32)):
        return chain(x)

    x = torch.randn(4, 8)
    exported = torch.export.export(nn.Sequential(nn.Linear(8, 2), nn.Tanh()), (x,))
    torch.testing.assert_close(fw.compile(typed, verify=True)(x), chain(x))
    plant("fuse_siblings", "tanh")
    for subject in (typed, exported):
        with pytest.raises(fw.MismatchError, match="the pass fuse_siblings"):
            fw.compile(subject, verify=True)(x)


def test_a_wrong_value_in_an_attribute_is_found(plant):
    class Keeps(nn.Module):
        def forward(self, x):
            self.last = [x.tanh()]
            return -x

    assert fw.verify(Keeps(), torch.randn(4)).ok
    plant("kernel", "tanh")
    assert "attribute last[0]" in str(fw.verify(Keeps(), torch.randn(4)))


def test_a_fault_that_needs_frozen_weights_is_reproduced(plant):
    model, x = nn.Conv2d(32, 32, 3, stride=2), torch.randn(1, 32, 7, 7)
    plant("channels_last", "matmul")
    assert fw.verify(model, x).ok
    result = fw.verify(model, x, freeze=True)
    assert result.culprit == "the pass channels_last"
    assert reproduces(result)


def choices_among_ties(x):
    picks = x.topk(5), x.topk(40, 1, False, False), x.sort(descending=True), x.kthvalue(9, 1, True)
    return picks, x.mode(), x.median(1), torch.arange(500.0)[x.argsort()].cumsum(1)


def test_the_order_of_ties_is_no_fault():
    x = torch.randint(3, (4, 500)).float()
    result = fw.verify(choices_among_ties, x, gradients=True)
    assert result.ok, result
    assert "order of ties" in str(result)
    assert verifying(choices_among_ties)(x)[0][0].indices.shape == (4, 5)


def test_an_index_that_is_no_tie_is_a_fault(monkeypatch):
    op = torch.ops.aten.topk.default
    right = LOWERINGS[op]
    monkeypatch.setitem(LOWERINGS, op, lambda *args: [right(*args)[0], right(*args)[1] * 0])
    assert fw.verify(lambda x: x.topk(5), torch.randint(3, (4, 50)).float()).culprit.startswith(
        "the lowering"
    )


def test_winograds_usual_error_is_rounding_but_a_wrong_filter_is_not():
    model, x = nn.Conv2d(128, 128, 3, padding=1).eval(), torch.randn(1, 128, 28, 28) * 10
    result = fw.verify(model, x, freeze=True)
    assert result.ok, result

    call = FunctionCall(model, (x,), {}, gradients=False)
    compare = Comparator(call.expected, call.in_float64, Tolerance(methods=Methods(winograd=True)))
    assert compare(call.expected | {"output": call.expected["output"] * 1.001}).faults


def test_a_nan_is_not_reported_at_a_distance_of_zero():
    call = FunctionCall(torch.abs, (torch.ones(2),), {}, gradients=False)
    compare = Comparator(call.expected, call.in_float64, Tolerance())
    faults = compare(call.expected | {"output": torch.tensor([NAN, 1])}).faults
    assert "distance from float64: nan, and eager's 0" in faults["output"]
