"""Typed signatures, their overloads, and the calls that they take and refuse."""

import functools
import inspect
import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from support.harness import examples_in, sample
from support.typed import Counter, M, N, f32, typed

T = fw.DTypeVar("T", torch.float16, torch.float32)
INDEX = fw.DTypeVar("I", torch.int32, torch.int64)


def test_the_examples_run():
    examples, names = examples_in("docs/programs.md", "Typed signatures"), {}
    assert examples
    for example in examples:
        exec(example, names)


def test_a_dim_needs_no_torch():
    code = "import sys, fusewright as fw; 2 * fw.Dim('n') + 1; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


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
    with pytest.raises(fw.UnsupportedError, match=r"(?s)fallback=False.*test_typed_calls.py"):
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
