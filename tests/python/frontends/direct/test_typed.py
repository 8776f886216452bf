"""Functions with typed signatures."""

import copy
import functools
import gc
import inspect
import itertools
import math
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import fusewright as fw
from support.changing import CHANGES, Tower
from support.harness import each, examples_in, sample

B, M, N = fw.Dim("B"), fw.Dim("M"), fw.Dim("N")
T = fw.DTypeVar("T", torch.float16, torch.float32)
INDEX = fw.DTypeVar("I", torch.int32, torch.int64)
attention = F.scaled_dot_product_attention


def f32(*shape):
    return fw.Tensor(shape, torch.float32)


def flags(*shape):
    return fw.Tensor(shape, torch.bool)


def typed(fn, *types, **options):
    """`fn` under this signature."""

    def wrapper(*args):
        return fn(*args)

    wrapper.__signature__ = inspect.Signature(
        inspect.Parameter("xyzw"[i], inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=kind)
        for i, kind in enumerate(types)
    )
    return fw.compile(wrapper, **options)


def assert_serves_all_sizes(fn, *types, smallest=0):
    """From one compilation, with eager's results and changes to the arguments."""
    compiled, before = typed(fn, *types, fallback=False), fw.stats().compiles
    for sizes in [(3, 6, 5), *itertools.product({smallest, 1, 2}, repeat=3)]:
        values = dict(zip((B, M, N), sizes, strict=True))
        ours = [sample(x.dtype, *(values.get(n, n) for n in x.shape)) for x in types]
        theirs = copy.deepcopy(ours)
        with torch.no_grad():
            expected = fn(*theirs)
        assert_close((compiled(*ours), ours), (expected, theirs), equal_nan=True)
    assert fw.stats().compiles == before + 1


def test_the_examples_run():
    examples, names = examples_in("docs/programs.md", "Typed signatures"), {}
    assert examples
    for example in examples:
        exec(example, names)


def test_a_dim_needs_no_torch():
    code = "import sys, fusewright as fw; 2 * fw.Dim('n') + 1; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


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


# State


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("rows", torch.zeros((), dtype=torch.int64))

    def forward(self, x: f32(M, 4)):
        self.rows += x.shape[0]
        return self.second(self.first(x))


@pytest.mark.parametrize("subject", [lambda m: m, lambda m: m.forward])
def test_state_is_shared(subject):
    model, x = Counter(), torch.randn(3, 4)
    compiled, rows = fw.compile(subject(model)), model.rows
    compiled(x)
    model.first.weight.data.copy_(2 * torch.eye(4))
    assert_close(compiled(x), 4 * x)
    assert model.rows is rows
    assert rows == 6
    functional = compiled.overloads[()]._runner.source.functional
    assert (functional.state_names, functional.mutated) == (["rows", "first.weight"], [0])


def test_state_is_named_by_the_way_to_it():
    tables = {"shift": [torch.ones(2)]}

    @fw.compile
    def fn(x: f32(2), scale=torch.ones(2)):  # noqa: B008
        return (x + tables["shift"][0]) * scale * LATER

    assert_close(fn(torch.ones(2)), 2 * LATER)
    names = fn.overloads[()]._runner.source.functional.state_names
    assert names == ["tables.shift.0", "scale", "LATER"]


LATER = torch.tensor([3.0, 4.0])


def test_a_traced_tensor_may_not_be_kept():
    model, log, total = Counter(), [], torch.zeros(())
    rows, start = model.rows, total

    def fn(x):
        nonlocal total
        model.rows, total = model.rows + 1, total + x.sum()
        log.append(x)

    with pytest.raises(fw.UnsupportedError, match=r"assigns to log, model.rows, total,"):
        typed(fn, f32(M)).overloads[()]
    assert model.rows is rows
    assert total is start
    assert not log


def test_an_input_keeps_its_shape():
    with pytest.raises(fw.UnsupportedError, match="changes the shape"):
        typed(lambda x: x.t_(), f32(M, N)).overloads[()]


# Overloads and calls


@fw.compile
def lookup(
    table: Annotated[torch.Tensor, fw.Tensor([fw.Dim("rows", min=1, max=8), 2], T)],
    /,
    ids: fw.Tensor([M], INDEX),
    *,
    bias: fw.Tensor([M, 2], T),
    negate=False,
):
    """Rows of a table."""
    return (-table if negate else table)[ids] + bias


def test_overloads():
    keys = list(itertools.product(T.dtypes, INDEX.dtypes))
    assert list(lookup.overloads) == keys
    for real, integer in keys:
        table, ids, bias = sample(real, 3, 2), torch.tensor([2], dtype=integer), sample(real, 1, 2)
        program = lookup.overloads[real, integer]
        assert program is lookup.overloads[real, integer, real]
        assert_close(lookup(table, ids, bias=bias), table[ids] + bias)
        assert_close(program(table, bias=bias, ids=ids, negate=False), table[ids] + bias)
    assert (torch.float64, torch.int64) not in lookup.overloads
    with pytest.raises(KeyError, match="no overload"):
        lookup.overloads[torch.float32]


def test_it_stands_in_for_the_function():
    assert (lookup.__name__, lookup.__doc__) == ("lookup", "Rows of a table.")
    assert list(inspect.signature(lookup).parameters) == ["table", "ids", "bias", "negate"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"table": torch.ones(9, 2)},
            r"table is f32\[9, 2\]: dimension 0 \(rows\) is 9, .* most 8",
        ),
        ({"table": torch.ones(3, 3)}, "dimension 1 is 3, expected 2"),
        ({"bias": torch.ones(2, 2)}, r"bias .* dimension 0 \(M\) is 2, expected 1 to match .* ids"),
        ({"ids": torch.ones(1)}, "ids has the dtype torch.float32, expected torch.int32 or .*64"),
        ({"bias": torch.ones(1, 2).half()}, "bias .* expected torch.float32, because table has"),
        ({"table": [1.0]}, r"table is a list, expected Tensor\(\[rows, 2\], T\)"),
        ({"bias": None}, "bias is a NoneType"),
        ({"negate": True}, "negate is True, expected its default False"),
        ({"other": 1}, "unexpected keyword argument 'other'"),
    ],
)
def test_a_call_that_does_not_fit(changes, message):
    right = {"table": torch.ones(3, 2), "ids": torch.tensor([0]), "bias": torch.ones(1, 2)}
    lookup.overloads[torch.float32, torch.int64]
    given = right | changes
    with pytest.raises(fw.InvalidInputError, match=message):
        lookup(given.pop("table"), **given)


def test_a_constant_keeps_its_place():
    @fw.compile
    def fn(x: f32(2), factor=2, n: int = 1):
        return x * factor + n

    assert_close(fn(torch.ones(2), 2), torch.full([2], 3.0))
    assert_close(fn(torch.ones(2), 2, 5), torch.full([2], 7.0))


def test_a_missing_argument():
    with pytest.raises(fw.InvalidInputError, match="missing a required argument: 'ids'"):
        lookup(torch.ones(3, 2))


def test_threads_share_one_compilation():
    compiled, before = typed(torch.exp, fw.Tensor([M], T)), fw.stats().compiles
    inputs = [torch.randn(n) for n in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(compiled, inputs)), [x.exp() for x in inputs])
    assert fw.stats().compiles == before + 1


def test_the_first_call_leaves_no_mark():
    compiled, x = typed(lambda x: x @ x.T, f32(M, 4)), torch.randn(3, 4)
    with torch.inference_mode(), torch.autocast("cpu"):
        compiled(x)
    assert_close(compiled(x), x @ x.T)


def test_options():
    @fw.rule(pattern=lambda x: x.sin(), check=False)
    def cosine(x):
        return x.cos()

    @fw.compile(rules=[cosine])
    def fn(x: f32(M)):
        return x.sin()

    x = torch.randn(3)
    assert_close(fn(x), x.cos())
    with pytest.raises(fw.UnsupportedError, match=r"(?s)fallback=False.*test_typed.py"):
        typed(lambda x: torch.special.bessel_j0(x), f32(M), fallback=False)(x)


# Signatures


def test_annotations_as_text():
    rows = fw.Dim("rows", max=2)

    def make():
        def fn(x: "f32(rows)", scale: "float"):
            return x * scale

        return fn, fw.compile(functools.partial(fn, scale=2))

    fn, compiled = make()
    assert_close(compiled(torch.ones(2)), torch.full([2], 2.0))
    with pytest.raises(fw.InvalidInputError, match="at most 2"):
        compiled(torch.ones(3))

    fn.__annotations__["x"] = "f32(gone)"
    with pytest.raises(fw.InvalidInputError, match=r"x is annotated 'f32\(gone\)', but .*'gone'"):
        fw.compile(fn)


def takes_any_number(x: f32(M), *xs):
    return x


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: fw.Dim("a b"), "expected an identifier"),
        (lambda: fw.Dim("n", min=-1), "min=-1"),
        (lambda: fw.Dim("n", min=3, max=2), "max=2"),
        (lambda: M * N, r"must be a \* M \+ b"),
        (lambda: fw.DTypeVar("T"), "one or more torch dtypes"),
        (lambda: f32(M, "N"), "dimension 1 is 'N'"),
        (lambda: fw.Tensor(M, T), "expected a list of sizes"),
        (lambda: fw.Tensor([M], float), "expected a torch dtype"),
        (lambda: typed(max, f32(M), inspect.Parameter.empty), "y of wrapper has no annotation"),
        (lambda: fw.compile(takes_any_number), r"takes \*xs"),
        (lambda: fw.compile(Counter.forward), "pass the bound one"),
        (lambda: fw.compile(3), "got a int"),
        (lambda: typed(max, f32(M), torch.Tensor), "has the annotation torch.Tensor"),
        (lambda: typed(abs, f32(M, fw.Dim("M", max=3))), "differ, but have the same name"),
        (lambda: typed(max, f32(fw.Dim("y")), int), "the int y has the name of"),
    ],
)
def test_mistakes_show_at_once(mistake, message):
    with pytest.raises(fw.InvalidInputError, match=message):
        mistake()


@fw.compile
def doubled(x: f32(N)):
    return x * 2


class Scaler(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(2))
        self.compiled = fw.compile(self.forward)

    def forward(self, x: f32(2)):
        return x * self.scale


def test_torch_compile_takes_it_into_its_graph():
    compiled = torch.compile(lambda x: doubled(x) + 1, backend="fusewright", fullgraph=True)
    assert compiled(torch.ones(2)).tolist() == [3, 3]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_reads_its_own_weights(clone):
    assert clone(doubled) is doubled
    model, x = Scaler(), torch.ones(2)
    model.compiled(x)
    other = clone(model)
    other.scale.fill_(3)
    assert (model.compiled(x).tolist(), other.compiled(x).tolist()) == ([1, 1], [3, 3])


def test_a_weight_that_no_longer_fits_is_named():
    model = Scaler()
    model.compiled(torch.ones(2))
    model.scale.data = torch.ones(3)
    with pytest.raises(fw.InvalidInputError, match=r"scale is f32\[3\]"):
        model.compiled(torch.ones(2))


# Changes after the first call


@torch.no_grad()
def test_a_module_is_followed_through_every_change():
    model, x = type("Own", (Tower,), {})().eval(), torch.randn(1, 4)
    compiled = fw.compile(model, fallback=False)
    (program,) = compiled.overloads.values()
    for name, change in CHANGES.items():
        if name == "a parametrization":
            model.layers[0]._forward_hooks.clear()
        change(model)
        assert_close([compiled(x), program(x)], [model(x)] * 2, msg=name)
        model.eval()


@torch.no_grad()
def test_new_weights_and_known_modes_need_no_other_compilation():
    model, x = Tower(), torch.randn(3, 4)
    compiled = fw.compile(model)
    compiled(x), model.eval(), compiled(x)
    before, former = fw.stats().compiles, weakref.ref(model.layers[0].weight)
    for is_training in (True, False):
        model.train(is_training)
        model.requests += 1
        model.scale_0 = float("1.0")
        assert_close(compiled(x), model(x))
    model.load_state_dict(Tower().state_dict(), assign=True)
    assert_close(compiled(x), model(x))
    assert fw.stats().compiles == before
    gc.collect()
    assert former() is None


def test_names_that_are_bound_again_are_followed(monkeypatch):
    first = second = torch.ones(2)
    activation, table = torch.relu, np.ones(2, np.float32)

    def fn(x: f32(2)):
        return activation(x * first + second) * LATER * torch.tensor(table)

    compiled, x = fw.compile(fn), torch.randn(2)
    compiled(x)
    second = torch.randn(2)
    assert_close(compiled(x), fn(x))
    activation = torch.sin
    assert_close(compiled(x), fn(x))
    monkeypatch.setitem(globals(), "LATER", torch.randn(2))
    assert_close(compiled(x), fn(x))
    table[0] = 5
    assert_close(compiled(x), fn(x))


def test_a_deep_copy_of_an_overload_reads_the_copied_model():
    model, x = Scaler(), torch.ones(2)
    model.program = model.compiled.overloads[()]
    other = copy.deepcopy(model)
    other.scale.fill_(3)
    assert (model.program(x).tolist(), other.program(x).tolist()) == ([1, 1], [3, 3])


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
