"""Functions and modules that declare nothing: what one trace serves, and how a call looks."""

import copy
import itertools
import math
import pickle
import subprocess
import sys
import textwrap
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.harness import assert_matches_eager, each, examples_in

pytestmark = pytest.mark.usefixtures("without_gradients")


def compiles_for(fn, calls, **options):
    """How many compilations the calls take. Results and changed arguments must be eager's."""
    compiled, before = fw.compile(fn, **{"fallback": False} | options), fw.stats().compiles
    for args in calls:
        theirs = copy.deepcopy(args)
        assert_close((compiled(*args), args), (fn(*theirs), theirs), equal_nan=True)
    return fw.stats().compiles - before


def test_the_examples_run():
    examples, names = examples_in("docs/capture.md"), {}
    assert examples
    for example in (x for x in examples if "from_pretrained" not in x):
        with torch.enable_grad():
            exec(example, names)


def test_the_first_call_imports_neither_dynamo_nor_sympy():
    code = """
        import sys, torch, fusewright as fw
        from torch import nn
        layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Flatten(2)
        model = nn.Sequential(*layers, nn.Linear(9, 4), nn.LayerNorm(4), nn.GELU(), nn.Softmax(1))
        with torch.no_grad():
            fw.compile(model.eval())(torch.randn(2, 3, 8, 8))
        assert fw.stats().compiles == 1
        assert not {"sympy", "torch._dynamo"} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)


# Sizes


@pytest.mark.parametrize("first", [(3, 3), (1, 1), (1, 5)])
def test_one_trace_serves_all_sizes(first):
    linear, table = nn.Linear(4, 4), torch.randn(16, 4)
    ops = {
        "linear": lambda x, y: linear(x.transpose(0, 1)),
        "heads": lambda x, y: x.view(len(x), x.shape[1], 2, 2).transpose(1, 2).flatten(1, 2),
        "attention": lambda x, y: F.scaled_dot_product_attention(
            x[:, None], y[:, None], y[:, None]
        ),
        "scaled": lambda x, y: x @ y.mT / math.sqrt(max(x.size(1), 1)),
        "steps": lambda x, y: x[:, 1:] - y[:, :-1],
        "less the ends": lambda x, y: x - x[:, :1] - y[:, -1:],
        "positions": lambda x, y: F.layer_norm(x + table[: x.shape[1]], (4,)),
        "selection": lambda x, y: x[y > 0].sum(),
        "sizes": lambda x, y: (x.shape[0] * 2, isinstance(x.numel(), int)),
    }
    sizes = [first, (3, 6), *itertools.product(range(3), repeat=2)]
    calls = [(torch.randn(*size, 4), torch.randn(*size, 4)) for size in sizes]
    assert compiles_for(each(ops), calls) == 1


def test_a_branch_on_a_size_has_a_trace_for_each_side():
    def fn(x):
        return x.sin() if x.shape[0] > 3 else x.cos()

    assert compiles_for(fn, [(torch.randn(n),) for n in (5, 2, 9, 3, 4, 0)]) == 2


def test_a_branch_on_a_value_has_a_trace_for_each_side():
    def fn(x):
        x.mul_(2)  # once, though the call may start again
        return x + 1 if x.sum() > 0 else x - 1

    calls = [(torch.full([n], value),) for n, value in [(2, 1.0), (3, -1.0), (4, 2.0), (1, -5.0)]]
    assert compiles_for(fn, calls) == 2


def test_a_branch_protects_what_follows_it():
    def fn(x, ids):
        return x[ids] if ids.max() < len(x) else x

    x = torch.randn(3)
    assert compiles_for(fn, [(x, torch.tensor([i, 0])) for i in (1, 7, 2, 99)]) == 2


def test_a_value_may_become_a_size_or_a_factor():
    def fn(x, n):
        return x[: n.item()] * x.max().item(), n.tolist()

    assert compiles_for(fn, [(torch.randn(5), torch.tensor(n)) for n in (2, 0, 9, -1)]) == 1


def test_sizes_that_were_equal_may_later_broadcast():
    shapes = [((2, 3), (2, 3)), ((2, 3), (1, 3)), ((1, 1), (4, 2)), ((5, 5), (5, 5))]
    assert compiles_for(torch.mul, [[*map(torch.randn, pair)] for pair in shapes]) == 3


def test_a_size_of_one_is_squeezed():
    assert compiles_for(torch.squeeze, [(torch.randn(s),) for s in [(2, 3), (1, 3), (4, 5)]]) == 2


def test_code_that_needs_a_real_int_gets_one():
    def fn(x):
        return x * {2: 3.0, 3: 5.0}[x.shape[0]] / np.sqrt(x.shape[1]), f"{x.shape[0]} rows"

    compiled = fw.compile(fn, fallback=False)
    for x in (torch.randn(2, 4), torch.randn(3, 4)):
        assert_close(compiled(x)[0], fn(x)[0])
        assert compiled(x)[1] == fn(x)[1]


def test_an_index_may_be_spelled_into_a_key():
    def scaled(x):
        return x * {"expert_0": 2, "expert_1": 3}.get(f"expert_{x.argmax()}", 0)

    compiles_for(scaled, [(torch.tensor(x),) for x in ([1.0, 0.0], [0.0, 1.0])])


def test_an_equation_between_slices_settles_a_size():
    def areas(boxes):
        return (boxes[:, 2:] - boxes[:, :2]).prod(1)

    assert compiles_for(areas, [(torch.randn(n, 4),) for n in (5, 1, 0, 9)]) == 1
    compiles_for(areas, [(torch.randn(5, n),) for n in (4, 3)])  # one column broadcasts


def test_an_op_with_no_rule_of_ours_takes_any_size():
    def smooth(x):
        return torch._foreach_lerp([x], [torch.eye(*x.shape)], 0.25)

    assert compiles_for(smooth, [(torch.randn(n, n + 2),) for n in (3, 8, 1)]) == 1


def test_numbers_become_inputs_once_they_change():
    def fn(x, start, scale):
        return x[start:] * (scale if isinstance(scale, float) else 0)

    calls = [(torch.randn(9), start, start / 4) for start in range(20)]
    assert compiles_for(fn, calls) == 2


def test_a_number_that_an_op_needs_as_a_constant():
    assert compiles_for(torch.sum, [(torch.randn(2, 3), dim) for dim in (0, 1, 0, 1)]) == 2


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers_take_any_length(kind):
    layer = kind(3, 4, 2, batch_first=True, bidirectional=True).eval()
    assert compiles_for(layer, [(torch.randn(*s, 3),) for s in [(2, 5), (1, 1), (3, 7)]]) == 1


def test_control_flow_stays_in_one_trace():
    def fn(x, y):
        z = torch.cond(x.sum() > 0, lambda: x + y, lambda: x * 2)
        return torch.while_loop(lambda z: z.abs().sum() < 50, lambda z: (z * 2,), (z,))

    compiled, before = fw.compile(fn, fallback=False), fw.stats().compiles
    assert compiled(torch.ones(1), torch.ones(1))[0].tolist() == [64]
    assert compiled(-torch.ones(2), torch.ones(2))[0].tolist() == [-32, -32]
    assert fw.stats().compiles == before + 1


# Layouts, views and mutation


def test_results_have_eagers_layouts_and_aliases():
    def fn(x):
        y = x * 2
        return x, x[1:], x.contiguous(), y, y.t(), y.reshape(-1), x.to(x.dtype) is x

    def calls():
        x = torch.randn(6, 8)
        return [(x,), (x.t(),), (x[::2, 1:],), (x[:1].expand(3, 8),), (x[2:],)]

    assert_matches_eager(fn, *calls(), direct=True)


def test_writes_go_through_every_kind_of_view():
    def fn(x, y):
        z = x.clone(memory_format=torch.contiguous_format)
        row = z[1]
        z.t()[::2].add_(1)
        z.view(-1)[3] = 7
        z.diagonal().mul_(y[0])
        z.chunk(2)[1].unsqueeze_(0).neg_()
        x[x > 0] = 0
        torch.add(y, 1, out=y)
        return row, z, x.t()

    calls = [(torch.randn(4, 4), torch.randn(3)), (torch.randn(6, 5).t(), torch.randn(4)[::2])]
    assert_matches_eager(fn, *calls, direct=True)


def test_a_write_shows_that_eager_made_no_copy():
    def fn(x):
        return x.t().contiguous().add_(1)

    calls = [(torch.randn(shape),) for shape in [(2, 3), (1, 3), (3, 1), (4, 2)]]
    assert_matches_eager(fn, *calls, direct=True)


def test_one_tensor_may_be_two_arguments():
    def fn(a, b):
        a.add_(1)
        return a * b

    x, compiled = torch.ones(2), fw.compile(fn)
    assert compiled(x, x.clone()).tolist() == [2, 2]
    assert compiled(x, x).tolist() == [9, 9]
    with pytest.warns(fw.FallbackWarning, match="overlaps"):
        assert compiled(x, x[:]).tolist() == [16, 16]


def test_batch_norm_in_training_updates_its_statistics():
    ours, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    theirs, compiled = copy.deepcopy(ours), fw.compile(ours, fallback=False)
    for _ in range(2):
        assert_close((compiled(x), ours.state_dict()), (theirs(x), theirs.state_dict()))


# Arguments and results

Pair = namedtuple("Pair", "left right")


@dataclass
class Cache:
    keys: list
    seen: int = 0


def test_arguments_and_results_may_be_any_plain_objects():
    def fn(batch, pair, *, cache=None):
        cache = cache or Cache([torch.zeros(0)])
        cache.keys[0] = torch.cat([cache.keys[0], batch.pop("x")])
        cache.seen += 1
        batch["sum"] = pair.left + pair.right
        return {"cache": cache, "top": batch["sum"].max(0), "pair": Pair(None, "text")}

    compiled, cache, before = fw.compile(fn, fallback=False), None, fw.stats().compiles
    for n in range(1, 9):
        batch, pair = {"x": torch.ones(n)}, Pair(torch.ones(2), torch.arange(2.0))
        result = compiled(batch, pair, cache=cache)
        assert cache is None or result["cache"] is cache
        cache = result["cache"]
        assert (cache.seen, len(cache.keys[0])) == (n, n * (n + 1) // 2)
        assert_close(batch, {"sum": torch.tensor([1.0, 2])})
        assert (result["top"].values, result["pair"].right) == (2, "text")
    assert fw.stats().compiles <= before + 3


def test_an_op_with_no_kernel_is_a_host_call():
    def fn(x):
        return torch.special.bessel_j0(x).sum() + torch.linalg.inv(x).trace()

    with pytest.warns(fw.FallbackWarning, match="aten"):
        assert compiles_for(fn, [(torch.eye(n) * 2,) for n in (2, 3)], fallback=True) == 1


@torch.library.custom_op("captured_tests::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> torch.Tensor:
    return x.add_(1)[x > 1]


def test_a_custom_op_needs_no_fake_kernel():
    calls = [(torch.arange(float(n)),) for n in (3, 5)]
    with pytest.warns(fw.FallbackWarning, match="bump"):
        assert compiles_for(lambda x: bump(x) * 2, calls, fallback=True) == 1


@pytest.mark.parametrize(
    ("args", "error"),
    [
        ((torch.ones(2, 3), torch.tensor([0])), RuntimeError),
        ((torch.ones(2, 2), torch.tensor([5])), IndexError),
        ((torch.ones(2, 2), None), ValueError),
    ],
)
def test_bad_input_raises_what_eager_does_and_harms_no_later_call(args, error):
    def fn(x, ids):
        if ids is None:
            raise ValueError("no ids")
        return (x @ x)[ids]

    compiled = fw.compile(fn)
    for _ in range(2):
        with pytest.raises(error):
            compiled(*args)
        assert compiled(torch.ones(2, 2), torch.tensor([1])).tolist() == [[2, 2]]


def test_threads_share_one_compilation():
    compiled, before = fw.compile(nn.Linear(4, 4), fallback=False), fw.stats().compiles
    inputs = [torch.randn(n, 4) for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(torch.no_grad()(compiled), inputs))
    assert_close(results, [*map(compiled.__wrapped__, inputs)])
    assert fw.stats().compiles == before + 1


class Scaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(2))

    @fw.compile
    def forward(self, x):
        return x * self.scale


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_reads_its_own_weights(clone):
    compiled, x = fw.compile(Scaler()), torch.ones(2)
    compiled(x)
    other = clone(compiled)
    other.__wrapped__.scale.fill_(3)
    assert [f(x).tolist() for f in (compiled, other, other.__wrapped__)] == [[1, 1], [3, 3], [3, 3]]


def test_other_tracers_see_the_ops():
    inner = fw.compile(lambda x: x.exp())
    x = torch.randn(3)
    assert compiles_for(lambda x: inner(x) + 1, [(x,)]) == 2  # eager calls `inner` too
    outer = torch.compile(lambda x: inner(x) + 1, backend="fusewright", fullgraph=True)
    assert_close(outer(x), x.exp() + 1)


def test_verify_compares_each_call():
    fw._native.plant_fault("kernel", "tanh")
    try:
        with pytest.raises(fw.MismatchError, match="tanh"):
            fw.compile(lambda x: (x[1:] * len(x)).tanh(), verify=True)(torch.randn(5))
    finally:
        fw._native.plant_fault("", "")


# Arrays and files


def rows(x: fw.Tensor([fw.Dim("n"), 2], torch.float32)):
    return {"sums": x.mul_(2).sum(1)}


@pytest.mark.parametrize("fn", [rows, lambda x: rows(x)], ids=["typed", "captured"])
def test_arrays_give_arrays(fn, tmp_path):
    compiled, x = fw.compile(fn), np.ones((3, 4), np.float32)
    result = compiled(x[::-1, :2])["sums"]
    assert (type(result), result.tolist(), x[0].tolist()) == (np.ndarray, [4, 4, 4], [2, 2, 1, 1])
    compiled.save(tmp_path / "rows.fw", targets=["host"])
    assert fw.load(tmp_path / "rows.fw")(np.ones((1, 2), np.float32))["sums"].tolist() == [4]


def test_a_file_holds_the_latest_trace(tmp_path):
    layer, path = nn.Linear(4, 2), tmp_path / "f.fw"

    def fn(x, extra, negate=False):
        y = layer(x) + extra["shift"] * extra["times"]
        return (-y if negate or len(x) > 5 else y), x

    compiled, extra = fw.compile(fn), {"shift": torch.ones(2), "times": 3}
    with pytest.raises(fw.InvalidInputError, match="call it first"):
        compiled.save(path)
    compiled(torch.randn(4, 3).t(), extra, negate=False)
    compiled.save(path, targets=["host"])
    loaded, x = fw.load(path), torch.randn(1, 4)
    assert_close(loaded(x, extra=extra), fn(x, extra))
    with pytest.raises(fw.InvalidInputError, match="the trace is for other sizes"):
        loaded(torch.randn(6, 4), extra)
