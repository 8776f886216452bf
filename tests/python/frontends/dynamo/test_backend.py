"""The back end as `torch.compile` presents it: options, modes and contexts."""

import subprocess
import sys

import pytest
import torch

import fusewright as fw
from support.harness import Wrap, assert_matches_eager


def fn(x):
    return (x @ x).relu() + 1


def run(**how):
    x = torch.randn(5, 5)
    before = fw.stats().compiles
    torch.testing.assert_close(torch.compile(fn, **({"backend": "fusewright"} | how))(x), fn(x))
    assert fw.stats().compiles == before + 1


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_needs_no_import_and_no_compiler():
    code = """
import os, torch
os.environ["PATH"] = ""
print(torch.compile(lambda x: x * 2, backend="fusewright")(torch.ones(2)).tolist())
"""
    assert python(code) == "[2.0, 2.0]"


def test_importing_does_not_import_torch():
    assert python("import sys, fusewright; print('torch' in sys.modules)") == "False"


def test_the_public_names():
    public = {name for name in vars(fw) if not name.startswith("_")}
    lazy = {"CapturedFunction", "TypedFunction", "ops", "testing"}
    assert public | lazy | {"__version__"} == {*fw.__all__}
    assert all(hasattr(fw, name) for name in fw.__all__)


def test_the_backend_as_an_object():
    run(backend=fw.backend)


@pytest.mark.parametrize("mode", sorted(torch._inductor.list_mode_options()))
def test_every_standard_mode(mode):
    run(mode=mode)


def test_an_unknown_mode():
    with pytest.raises(RuntimeError, match=r"unknown mode 'fast'.*'max-autotune'"):
        run(mode="fast")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"fallbak": False},
            "unknown option 'fallbak'.*"
            "'fallback', 'disable', 'eager_random', 'freeze', 'padding', 'precision', 'rules', "
            "'streams', 'target', 'verify'",
        ),
        ({"fallback": "no"}, "'fallback' is 'no', expected True or False"),
        ({"disable": "fold_constants"}, "expected a list of pass names"),
        ({"disable": ["nothing"]}, "unknown pass 'nothing'.*'fold_constants'"),
        ({"target": "z80"}, "unknown target 'z80'.*'avx2'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(RuntimeError, match=message):
        run(options=options)
    with pytest.raises(fw.InvalidInputError, match=message):
        fw.explain(fn, torch.randn(2, 2), **options)


def test_a_target_that_cannot_run_here():
    foreign = next(name for name in ("neon", "avx2") if not fw._native.runs_on_host(name))
    with pytest.raises(RuntimeError, match=f"cannot run code for the target '{foreign}'"):
        run(options={"target": foreign})


def test_every_pass_can_be_disabled():
    run(options={"disable": fw._native.pass_names()})


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_grad_modes(context):
    model = torch.nn.Linear(4, 3)
    with context():
        x = torch.randn(2, 4)
        actual, expected = torch.compile(model, backend="fusewright")(x), model(x)
    torch.testing.assert_close(actual, expected)
    assert actual.requires_grad == expected.requires_grad
    assert actual.is_inference() == expected.is_inference()


def test_autocast():
    model, x = torch.nn.Linear(4, 3), torch.randn(2, 4)
    with torch.no_grad(), torch.autocast("cpu"):
        torch.testing.assert_close(torch.compile(model, backend="fusewright")(x), model(x))


def test_another_default_device():
    x = torch.ones(3)
    with torch.device("meta"):
        y = torch.compile(lambda x: x + 1, backend="fusewright")(x)
    assert y.tolist() == [2, 2, 2]


@pytest.mark.parametrize("grad", ["none", "scale", "input"])
@pytest.mark.parametrize(
    "layout",
    [lambda x: x[..., ::2], lambda x: x[3:], lambda x: x.transpose(0, 1)],
    ids=["gaps", "offset", "transposed"],
)
def test_a_view_of_a_changed_input_is_returned_at_dynamic_sizes(layout, grad):
    def fn(x, index, scale):
        x.index_add_(2, index, x.clone())
        return x[x.shape[0] // 2 :], x.split(x.shape[1] - 1, 1)[1], x.flatten(1), x.sum() * scale

    def results(fn):
        x = layout(torch.arange(420.0, requires_grad=grad == "input").view(10, 7, 6).clone())
        index, scale = (
            torch.arange(x.shape[2]).flip(0),
            torch.ones(1, requires_grad=grad == "scale"),
        )
        return [y.detach() for y in (x, *fn(x, index, scale))]

    actual, expected = results(torch.compile(fn, backend="fusewright", dynamic=True)), results(fn)
    torch.testing.assert_close(actual, expected, check_stride=True)
    actual[0].zero_(), expected[0].zero_()
    torch.testing.assert_close(actual, expected)


def test_a_mutation_bumps_the_version_counter():
    x = torch.ones(3)
    torch.compile(lambda x: x.add_(1), backend="fusewright")(x)
    assert x._version > 0


def test_stats_count_kernels_and_reuse():
    def unusual(x):
        return x.sinh() * 3 - x.cos()

    x = torch.randn(3, 41)
    start = fw.stats()
    torch.compile(unusual, backend="fusewright")(x)
    first = fw.stats()
    torch.compiler.reset()
    torch.compile(unusual, backend="fusewright")(x)
    second = fw.stats()
    assert first.kernels_compiled == second.kernels_compiled == start.kernels_compiled + 1
    assert second.cache_hits == first.cache_hits + 1


def test_an_error_names_the_op_and_the_line():
    def look_up(table, ids):
        return torch.nn.functional.embedding(ids, table)

    compiled = torch.compile(look_up, backend="fusewright")
    with pytest.raises(IndexError, match=r"embedding.*17(.|\n)*test_backend\.py.*in look_up"):
        compiled(torch.randn(4, 3), torch.tensor([1, 17]))


@torch.compiler.nested_compile_region
def region(x):
    return x.sin() * torch.tensor([2.0]) + x[x > 0].sum()


def regions(x):
    return region(region(x) - 3)


@pytest.mark.parametrize("grad", [False, True])
def test_nested_regions_are_compiled(grad):
    assert_matches_eager(regions, (torch.randn(9, requires_grad=grad),), grad=grad)


def test_nested_regions_in_an_export_are_compiled():
    x = torch.randn(9)
    exported = torch.export.export(Wrap(regions), (x,), strict=True)
    before = str(exported.graph)
    torch.testing.assert_close(fw.compile(exported, fallback=False)(x), regions(x))
    assert str(exported.graph) == before


def scaled_product(x, w, scale):
    return (x @ w).relu() * scale


@pytest.mark.parametrize("dynamic", [False, True])
def test_aot_compile_gives_a_function_that_saves_and_loads(dynamic, tmp_path):
    arguments = torch.randn(3, 4), torch.randn(4, 5, requires_grad=True), 2.0
    how = {"fullgraph": True, "dynamic": dynamic, "options": {"fallback": False}}
    compiled = torch.compile(scaled_product, backend="fusewright", **how).aot_compile(
        (arguments, {})
    )
    compiled.save_compiled_function(str(tmp_path / "function"))
    with (tmp_path / "function").open("rb") as file:
        loaded = torch.compiler.load_compiled_function(file, f_globals=globals())
    if dynamic:
        arguments = torch.randn(7, 4), arguments[1], 3.0
    results = [function(*arguments) for function in (scaled_product, compiled, loaded)]
    expected, *ours = [(y, torch.autograd.grad(y.sum(), arguments[1])) for y in results]
    torch.testing.assert_close(ours, [expected] * 2)
