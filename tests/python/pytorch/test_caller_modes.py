"""The modes that are set while something compiles leave no mark on later calls."""

import contextlib

import pytest
import torch
from torch.export import Dim, export
from torch.testing import assert_close

import fusewright as fw
from support.harness import Wrap

SUBNORMAL = 1e-40


def compile_as(way, fn, example, **options):
    def annotated(x: fw.Tensor(example.shape, example.dtype)):
        return fn(x)

    if way == "export":
        return fw.compile(export(Wrap(fn), (example,)), **options)
    if way == "typed":
        return fw.compile(annotated, **options)
    return torch.compile(fn, backend="fusewright", options=options)


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def flushing():
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU cannot flush subnormals")
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@pytest.mark.filterwarnings("ignore::fusewright.FallbackWarning")
@pytest.mark.parametrize("way", ["export", "typed"])
def test_autocast_does_not_reach_a_programs_fallbacks(way):
    @torch.library.custom_op(f"modes::product_{way}", mutates_args=())
    def product(x: torch.Tensor) -> torch.Tensor:
        return (x @ x).float()

    product.register_fake(torch.empty_like)
    x = torch.randn(8, 8)
    program = compile_as(way, lambda x: product(x) + 1, x)
    with torch.autocast("cpu"):
        result = program(x)
    assert_close(result, x @ x + 1)


def test_autocast_does_not_reach_the_trace_of_an_export():
    def fn(x):
        return x[:2] @ x.T

    x = torch.randn(6, 8)
    exported = export(Wrap(fn), (x,), dynamic_shapes=({0: Dim.AUTO},))
    with torch.autocast("cpu"):
        program = fw.compile(exported)
        results = program(x), program(x[:1])  # the second is traced again
    assert_close(results, (fn(x), fn(x[:1])))


@pytest.mark.parametrize("way", ["export", "typed", "compile"])
def test_each_call_follows_the_default_dtype(way):
    def fn(x):
        return x / 3, torch.ones(2), x < 2.0**24 + 1

    x = torch.tensor([1, 2**24])
    with default_dtype(torch.float64):
        compiled = compile_as(way, fn, x)
        assert_close(compiled(x), fn(x))
    assert_close(compiled(x), fn(x))


@pytest.mark.parametrize("way", ["export", "typed", "compile"])
def test_subnormal_constants_survive_a_first_call_that_flushes(way):
    def fn(x):
        return x + SUBNORMAL, x + torch.full((2,), SUBNORMAL) * 2

    x = torch.zeros(2)
    with flushing():
        compiled = compile_as(way, fn, x)
        compiled(x)
        assert not (x + SUBNORMAL).any()  # the caller's mode is still on
    assert_close(compiled(x), fn(x), rtol=0, atol=0)


@torch.no_grad()
def test_subnormal_weights_survive_being_frozen_under_flushing():
    layer, x = torch.nn.Linear(32, 32, bias=False), torch.eye(32) * 2.0**40
    layer.weight.fill_(SUBNORMAL)
    with flushing():
        compiled = compile_as("compile", layer, x, freeze=True, disable=["matrix_unit"])
        compiled(x)
    assert_close(compiled(x), layer(x), rtol=0, atol=0)
