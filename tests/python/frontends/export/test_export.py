"""`fw.compile` on the result of `torch.export`."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch.export import Dim, export
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import fusewright as fw
from bench.workloads import MixtureOfExperts
from support.harness import Wrap


class WrapTwo(Wrap):
    def forward(self, x, y):
        return self.fn(x, y)


def over_rows(fn, example, dim=None, **options):
    exported = export(Wrap(fn), (example,), dynamic_shapes=({0: dim or Dim("rows")},))
    return fw.compile(exported, **({"fallback": False} | options))


class Pairs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)
        self.shift = torch.arange(3.0)

    def forward(self, x, ends, *, extra, scale=2):
        middle = (ends[1::2] + extra["bias"])[:, None]
        return {"sum": self.linear(x) * scale + middle + self.shift, "count": x.shape[0] + 1}


def pairs_call(n, ends=None, bias=None):
    args = torch.randn(n, 4), torch.randn(ends or 2 * n + 1)
    return args, {"extra": {"bias": torch.randn(bias or n)}, "scale": 2}


@pytest.fixture(scope="module", params=[False, True], ids=["non-strict", "strict"])
def pairs(request):
    module, n = Pairs(), Dim("n", min=2, max=64)
    shapes = {"x": {0: n}, "ends": {0: 2 * n + 1}, "extra": {"bias": {0: n}}, "scale": None}
    exported = export(module, *pairs_call(5), dynamic_shapes=shapes, strict=request.param)
    return module, fw.compile(exported, fallback=False)


def test_every_size_in_range_is_served_without_dynamo(pairs):
    module, program = pairs
    before = fw.stats(), dict(torch._dynamo.utils.counters["frames"])
    for n in range(2, 65):
        args, kwargs = pairs_call(n)
        assert_close(program(*args, **kwargs), module(*args, **kwargs))
    assert (fw.stats(), dict(torch._dynamo.utils.counters["frames"])) == before
    assert list(program.graph.backed) == ["n"]


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ((65,), r"x is f32\[65, 4\]: dimension 0 \(n\) is 65, expected at most 64"),
        ((1,), r"x is f32\[1, 4\]: dimension 0 \(n\) is 1, expected at least 2"),
        (
            (3, 8),
            r"ends is f32\[8\]: dimension 0 \(2\*n \+ 1\) is 8, expected 7 to match .* 0 of x",
        ),
        ((3, 7, 4), r"extra\['bias'\] is f32\[4\]: dimension 0 \(n\) is 4, expected 3 to match"),
    ],
)
def test_a_wrong_size_is_named(pairs, sizes, message):
    args, kwargs = pairs_call(*sizes)
    with pytest.raises(fw.InvalidInputError, match=message):
        pairs[1](*args, **kwargs)


def test_other_wrong_arguments_are_named(pairs):
    module, program = pairs
    (x, ends), kwargs = pairs_call(3)
    assert_close(program(ends=ends, x=x, **kwargs), module(x, ends, **kwargs))
    for args, changed, message in [
        ((x.double(), ends), {}, r"x is f64\[3, 4\], expected f32 of rank 2"),
        ((x, [1]), {}, "ends is a list, expected a tensor"),
        ((x,), {}, r"expected the arguments \['x', 'ends', 'extra', 'scale'\]"),
        ((x, ends), {"scale": 3}, "scale is 3, but the program was exported for 2"),
        ((x, ends), {"extra": {}}, "extra is not built as it was exported"),
        ((x.clone().requires_grad_(), ends), {}, "x requires grad"),
    ]:
        with pytest.raises(fw.Error, match=message):
            program(*args, **kwargs | changed)
    with pytest.raises(fw.InvalidInputError, match="got a str, expected"):
        fw.compile("model.pt2")


def test_a_derived_dim_may_stand_alone():
    program = over_rows(lambda x: x.view(-1, 3).sum(0), torch.randn(12), 3 * Dim("k", max=9))
    assert_close(program(torch.ones(27)), torch.full((3,), 9.0))
    with pytest.raises(fw.InvalidInputError, match=r"\(3\*k\) is 7, expected a size such as 6"):
        program(torch.ones(7))


def test_a_guard_of_an_automatic_dim_is_checked():
    program = over_rows(lambda x: x + 1 if len(x) % 2 else x - 1, torch.ones(5), Dim.AUTO)
    assert_close(program(torch.ones(5)), torch.full((5,), 2.0))
    with pytest.raises(fw.InvalidInputError):
        program(torch.ones(6))


@pytest.mark.parametrize(
    ("claim", "refused"),
    [
        (lambda n: n // 4 != 0, 3),
        (lambda n: n - 4 != 1, 5),
        (lambda n: n / 2 > 2.7, 5),
        (lambda n: n & 1 == 0, 7),
    ],
)
def test_no_guard_of_a_python_branch_is_lost(claim, refused):
    program = over_rows(lambda x: x * 2 if claim(x.shape[0]) else x * 3, torch.ones(6), Dim.AUTO)
    assert program(torch.ones(8)).sum() == 16
    with pytest.raises(fw.InvalidInputError, match="expected"):
        program(torch.ones(refused))


@pytest.mark.parametrize(("claim", "refused"), [(bool, 0), (lambda k: k > 1, 1)])
def test_an_int_keeps_its_guards_at_0_and_1(claim, refused):
    module, x = WrapTwo(lambda x, y: x * y if claim(y) else x - 1), torch.ones(())
    program = fw.compile(export(module, (x, 4), dynamic_shapes=(None, Dim.AUTO)))
    assert program(x, 7) == 7
    with pytest.raises(fw.InvalidInputError, match="y"):
        program(x, refused)


def test_a_changed_input_is_returned_itself_and_may_overlap_no_other():
    module, z = WrapTwo(lambda x, y: (x.add_(1), x[1:], y * 2)), torch.zeros(6)
    program = fw.compile(export(module, (torch.ones(3), torch.ones(3))), fallback=False)
    whole, rest, _ = program(z[:3], z[3:])
    assert (whole.data_ptr(), rest.data_ptr()) == (z.data_ptr(), z[1:].data_ptr())
    with pytest.raises(fw.UnsupportedError, match="changes x, whose memory overlaps that of y"):
        program(z[:3], z[2:5])
    assert z.tolist() == [1, 1, 1, 0, 0, 0]


def test_a_derived_size_may_be_1():
    program = over_rows(lambda x: x[::2] * 2, torch.ones(6, 3), Dim.AUTO)
    assert_close(program(torch.ones(2, 3)), torch.full((1, 3), 2.0))


def test_an_int_may_be_dynamic():
    class Head(torch.nn.Module):
        def forward(self, x, k):
            return x * k, torch.arange(k)

    program = fw.compile(export(Head(), (torch.ones(2), 4), dynamic_shapes=(None, Dim.DYNAMIC)))
    for k in (0, 1, 9):
        assert_close(program(torch.ones(2), k), Head()(torch.ones(2), k))
    with pytest.raises(fw.InvalidInputError, match=r"k is 2\.0, expected an int"):
        program(torch.ones(2), 2.0)


@pytest.mark.parametrize("dim", [Dim("rows"), Dim.DYNAMIC], ids=["named", "automatic"])
def test_sizes_0_and_1_need_no_other_compile(dim):
    def fn(x):
        return x.softmax(0) @ x.t(), x.sum(0), x.mean(0), torch.cat([x, x]), x.flip(0) + x

    program = over_rows(fn, torch.randn(6, 3), dim)
    before = fw.stats().compiles
    for x in (torch.randn(n, 3) for n in (0, 1, 2)):
        assert_close(program(x), fn(x), equal_nan=True)
    assert fw.stats().compiles == before


@pytest.mark.parametrize(
    "fn", [lambda x: x[:2] * 2, lambda x: x[1:] + 1, lambda x: torch.ones_like(x[-2:])]
)
def test_shapes_that_export_worked_out_for_larger_sizes_come_out_right(fn):
    program = over_rows(fn, torch.randn(6, 3), Dim.AUTO)
    for x in (torch.randn(n, 3) for n in (0, 1, 5, 1)):
        assert_close(program(x), fn(x))


@pytest.mark.parametrize(
    ("fn", "rows", "message"),
    [
        (lambda x: x.squeeze() + 1, 1, "a size of 1 would change the rank"),
        (lambda x: x.squeeze(0), 1, "a size of 1 would change the rank"),
        (lambda x: x.amax(0), 0, "no elements to choose from"),
        (lambda x: x[-1] + 1, 0, "out of range|out of bounds"),
        (lambda x: x[1] + 1, 1, "out of range|out of bounds"),
    ],
)
def test_what_has_no_answer_at_a_small_size_raises(fn, rows, message):
    program = over_rows(fn, torch.randn(6, 3), Dim.AUTO)
    with pytest.raises((RuntimeError, IndexError), match=message):
        program(torch.randn(rows, 3))
    assert_close(program(torch.ones(2, 3)), fn(torch.ones(2, 3)))


@pytest.mark.parametrize(
    "example", [torch.ones(5, 3), torch.ones(3, 5).t(), torch.ones(3).expand(5, 3)]
)
def test_any_strides_are_accepted(example):
    program = over_rows(lambda x: x.exp().sum(1), example)
    base = torch.randn(8, 8)
    for x in (
        base[:4, :3].contiguous(),
        base[::2, 2:5],
        base[:3].t(),
        torch._neg_view(base[:, :3]),
    ):
        assert_close(program(x), x.exp().sum(1))


def test_state_is_shared_with_the_module_and_inputs_are_mutated():
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))
            self.register_buffer("total", torch.zeros(()))

        def forward(self, x):
            self.total += x.sum()
            x.mul_(2)
            return self.total * self.weight

    module = Counter()
    program = fw.compile(export(module, (torch.ones(3),)), fallback=False)
    module.total.zero_()
    x = torch.ones(6)
    assert program(x[::2]) == 3
    module.weight.data.fill_(10)
    assert program(x[:3]) == 80
    assert (x.tolist(), module.total) == ([4, 2, 4, 1, 2, 1], 8)


def test_a_loaded_export_compiles_and_falls_back_with_a_warning():
    file = io.BytesIO()
    exported = export(
        Wrap(lambda x: torch.special.bessel_j0(x - 1) * 2),
        (torch.ones(4),),
        dynamic_shapes=({0: Dim("n")},),
    )
    torch.export.save(exported, file)
    with pytest.warns(fw.FallbackWarning, match="bessel"):
        program = fw.compile(torch.export.load(file))
    assert program(torch.ones(3)).tolist() == [2, 2, 2]


def test_a_loaded_export_may_have_derived_dims():
    class Interleave(torch.nn.Module):
        def forward(self, x, y):
            return x + y[1::2]

    file, n = io.BytesIO(), Dim("n", max=64)
    example, shapes = (torch.ones(4), torch.ones(9)), ({0: n}, {0: 2 * n + 1})
    torch.export.save(export(Interleave(), example, dynamic_shapes=shapes), file)
    program = fw.compile(torch.export.load(file))
    assert program(torch.ones(3), torch.arange(7.0)).tolist() == [2, 4, 6]


def test_nonzero_compiles_once():
    before = fw.stats().compiles
    program = over_rows(torch.nonzero, torch.ones(4, 3))
    for x in (torch.randn(n, 3).relu() * scale for n in (0, 1, 7, 9000) for scale in (0, 1)):
        assert_close(program(x), x.nonzero())
    assert fw.stats().compiles == before + 1


def test_a_mixture_of_experts_serves_many_threads():
    layer = MixtureOfExperts(width=24, hidden=40, experts=8)
    before = fw.stats().compiles
    exported = export(layer, (torch.randn(9, 24),), dynamic_shapes=({0: Dim("tokens")},))
    program = fw.compile(exported, fallback=False)
    batches = [torch.randn(tokens, 24) for tokens in (0, 1, 2, 5, 64, 300) * 4]
    with ThreadPoolExecutor(3) as pool:
        assert_close(list(pool.map(program, batches)), list(map(layer, batches)))
    assert fw.stats().compiles == before + 1


def test_control_flow():
    def fn(x):
        y = torch.cond(x.sum() > 0, lambda x: x[x[:, 0] > 0], lambda x: -x, (x,))
        return y, torch.while_loop(lambda x: x.abs().sum() > 1, lambda x: (x / 2,), (x + 1,))[0]

    program = over_rows(fn, torch.randn(4, 3))
    for x in (torch.randn(n, 3) + shift for n in (1, 7) for shift in (-2, 1)):
        assert_close(program(x), fn(x))


def test_a_program_runs_between_dynamo_s_graphs_and_refuses_other_tracers():
    program, x = over_rows(lambda x: x * 2, torch.ones(3)), torch.ones(4)
    assert torch.compile(lambda x: program(x=x + 1) + 1, backend="eager")(x).tolist() == [5] * 4
    tracers = [make_fx(lambda x: program(x))]
    if hasattr(torch.jit, "trace"):  # newer releases have dropped it
        tracers.append(partial(torch.jit.trace, lambda x: program(x)))
    for trace in tracers:
        with pytest.raises(fw.UnsupportedError, match="cannot trace through a Program"):
            trace(x)


def test_an_int_out_of_range_is_named():
    module = WrapTwo(lambda x, y: (torch._check(y <= 9), x * y)[1])
    program = fw.compile(export(module, (torch.ones(2), 4), dynamic_shapes=(None, Dim.DYNAMIC)))
    with pytest.raises(fw.InvalidInputError, match=r"^y is 10, expected at most 9"):
        program(torch.ones(2), 10)


def reloaded(exported):
    file = io.BytesIO()
    torch.export.save(exported, file)
    return torch.export.load(file)


def by_parity(x):
    return x * 2 if x.shape[0] % 2 == 0 else x * 3


@pytest.mark.parametrize("strict", [False, True])
def test_a_loaded_export_keeps_its_guards_even_in_a_file(strict, tmp_path):
    class Picks(torch.nn.Module):
        def forward(self, first, *rest, parts):
            return by_parity(rest[1]), by_parity(parts["x"][0])

    def call(program, second, part):
        x = torch.ones(2)
        return program(x, x, torch.ones(second), parts={"x": [torch.ones(part)]})

    shapes = None, (None, {0: Dim.AUTO}), {"x": [{0: Dim.AUTO}]}
    second, part = torch.ones(6), torch.ones(8)
    example = (torch.ones(2), torch.ones(2), second), {"parts": {"x": [part]}}
    program = fw.compile(reloaded(export(Picks(), *example, dynamic_shapes=shapes, strict=strict)))
    program.save(tmp_path / "picks.fw", targets=["host"])
    for served in (program, fw.load(tmp_path / "picks.fw")):
        assert_close(call(served, 4, 0), call(Picks(), 4, 0))
        for sizes in [(5, 4), (4, 7), (1, 4)]:
            with pytest.raises(fw.InvalidInputError, match="exported for other sizes"):
                call(served, *sizes)


@pytest.mark.parametrize("load", [False, True], ids=["live", "loaded"])
def test_guards_of_every_form_are_checked(load):
    def fn(x, k):
        n = x.shape[0]
        holds = n != 2 and k % 3 == 1 and n & 1 == 0 and n**0.5 < 9 and max(n, k) / 2 < 50.5
        return x[1:] * k if holds else x

    exported = export(WrapTwo(fn), (torch.ones(6), 4), dynamic_shapes=({0: Dim.AUTO}, Dim.AUTO))
    program = fw.compile(reloaded(exported) if load else exported)
    assert_close(program(torch.ones(80), 100), fn(torch.ones(80), 100))
    for n, k in [(2, 4), (6, 5), (7, 4), (1, 4), (82, 4), (6, 103)]:
        with pytest.raises(fw.InvalidInputError, match="expected"):
            program(torch.ones(n), k)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("constant", [3, True, 0.5])
def test_a_loaded_export_keeps_its_guards_beside_a_constant_argument(constant, strict):
    module, shapes = WrapTwo(lambda x, k: by_parity(x) + k), ({0: Dim.AUTO}, None)
    exported = export(module, (torch.ones(6), constant), dynamic_shapes=shapes, strict=strict)
    program = fw.compile(reloaded(exported))
    assert_close(program(torch.ones(4), constant), module(torch.ones(4), constant))
    with pytest.raises(fw.InvalidInputError, match="exported for other sizes"):
        program(torch.ones(5), constant)


def test_a_guard_that_cannot_be_read_is_refused():
    exported = reloaded(export(Wrap(by_parity), (torch.ones(6),), dynamic_shapes=({0: Dim.AUTO},)))
    exported._guards_code = ["L['x'].dim() == 1"]
    with pytest.raises(fw.UnsupportedError, match=r"cannot check .* guard L"):
        fw.compile(exported)


def test_a_deep_copy_has_the_weights_and_the_state_of_the_copied_model():
    holder, x = torch.nn.Module(), torch.randn(4, 3)
    holder.norm = torch.nn.BatchNorm1d(3)
    holder.program = fw.compile(export(holder.norm, (x,)), fallback=False)
    other = copy.deepcopy(holder)
    other.norm.weight.data.fill_(2)
    assert_close(other.program(x), 2 * holder.program(x))
    other.program(x)
    assert (holder.norm.num_batches_tracked, other.norm.num_batches_tracked) == (1, 2)


def test_a_loaded_program_can_be_copied_with_its_state(tmp_path):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4, 3))

        def forward(self, x):
            return self.total.add_(x) * 1

    norm, x, path = torch.nn.BatchNorm1d(3), torch.randn(4, 3), tmp_path / "norm.fw"
    fw.compile(export(Total(), (x,))).save(path, targets=["host"])
    original = fw.load(path)
    original(x)
    other = copy.deepcopy(original)
    assert_close([other(x), other(x), original(x)], [2 * x, 3 * x, 2 * x])
    other.reset()
    assert_close([other(x), original(x)], [x, 3 * x])
    fw.compile(export(norm.eval(), (x,))).save(path, targets=["host"])
    assert_close(copy.deepcopy(fw.load(path))(x), norm(x))
