"""Sizes and numbers that are known only at run time."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.decorators import mark_unbacked

import fusewright as fw
from support.harness import EXACT, assert_matches_eager


def test_batch_and_length_need_one_compile():
    layer = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True, dropout=0)
    compiled = torch.compile(layer, backend="fusewright", dynamic=True, options={"fallback": False})
    before = fw.stats().compiles
    with torch.no_grad():
        for batch, length in [(3, 7), (2, 2), (5, 100), (16, 33)]:
            x = torch.randn(batch, length, 32)
            torch.testing.assert_close(compiled(x), layer(x))
    assert fw.stats().compiles == before + 1


def test_formulas_of_sizes():
    def fn(x, k):
        n = x.shape[0]
        integers = n**2 - k, max(n, 6), math.ceil(n / 4), math.floor(k / 3), int(n * 0.7), n % k
        return [x + i for i in integers], x[: int(n * 0.7)] * 2, integers, n > k

    calls = [(torch.randn(n), k) for n, k in [(9, 4), (5, 7), (12, 5)]]
    assert_matches_eager(fn, *calls, tol=EXACT, dynamic=True)


def test_floats_made_from_sizes():
    def fn(x, scale):
        n = x.shape[-1]
        attended = F.scaled_dot_product_attention(x, x, x, scale=1 / math.sqrt(n))
        return attended, x * scale, x.clamp(max=n / 10), x > n**-0.5, x.new_full((2,), n / 3), n / 2

    calls = [(torch.randn(1, 2, 3, n), scale) for n, scale in [(8, 0.5), (5, -1.25)]]
    assert_matches_eager(fn, *calls, dynamic=True)


def kernels_generated_by(call):
    before = fw.stats()
    with torch.no_grad():
        call()
    assert fw.stats().compiles == before.compiles + 1
    return fw.stats().kernels_compiled - before.kernels_compiled


def feed_forward():
    layers = torch.nn.Linear(160, 320), torch.nn.GELU(), torch.nn.Linear(320, 160)
    return torch.nn.Sequential(*layers, torch.nn.LayerNorm(160), torch.nn.Softmax(-1))


@pytest.mark.parametrize("shapes", [[(5,), (1,), (0,)], [(3, 7), (1, 9), (4, 1), (1, 1), (0, 2)]])
def test_a_retrace_for_sizes_0_and_1_generates_no_kernel(shapes):
    model = feed_forward()
    compiled = torch.compile(model, backend="fusewright", dynamic=True)
    for number, shape in enumerate(shapes):
        x = torch.randn(*shape, 160)
        generated = kernels_generated_by(
            lambda x=x: torch.testing.assert_close(compiled(x), model(x))
        )
        assert number == 0 or generated == 0


def test_a_retrace_for_a_second_shape_reuses_the_kernels():
    compiled = torch.compile(lambda x, b: ((x + b).erf(), x.softmax(1)), backend="fusewright")
    bias = torch.randn(136)
    kernels_generated_by(lambda: compiled(torch.randn(24, 136), bias))
    assert kernels_generated_by(lambda: compiled(torch.randn(30, 136), bias)) == 0


def test_no_guard_is_ours():
    def guards(backend):
        torch.compiler.reset()
        seen = []

        def spy(module, inputs):
            compiled = torch._dynamo.lookup_backend(backend)(module, inputs)
            shape_env = torch._guards.TracingContext.get().fake_mode.shape_env
            seen.extend(str(guard.expr) for guard in shape_env.guards)
            return compiled

        def fn(x, w):
            return (x[1:] @ w).softmax(-1)[:, ::2].sum(0), x.sort().values, F.pad(x, (0, 3)).amax(1)

        torch.compile(fn, backend=spy, dynamic=True)(torch.randn(9, 5), torch.randn(5, 7))
        return set(seen)

    assert guards("fusewright") <= guards("aot_eager")


@pytest.mark.parametrize(
    ("mark", "lengths"),
    [(torch._dynamo.mark_dynamic, [5, 2, 300]), (mark_unbacked, [5, 0, 1, 2, 300])],
)
def test_a_marked_size_needs_one_compile(mark, lengths):
    model = feed_forward()
    compiled = torch.compile(
        model, backend="fusewright", fullgraph=True, options={"fallback": False}
    )
    before = fw.stats().compiles
    for length in lengths:
        x = torch.randn(length, 160)
        mark(x, 0)
        with torch.no_grad():
            torch.testing.assert_close(compiled(x), model(x))
    assert fw.stats().compiles == before + 1


def test_rounding_and_dividing_python_numbers():
    def fn(x, d):
        return x[: round(x.shape[0] * 0.8)] + 1, x * (1 / d), x * (x.sum().item() / 2)

    assert_matches_eager(fn, (torch.randn(5), 2.0), (torch.randn(12), 0.3), dynamic=True)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, k: x + 10 // k,
        lambda x, k: x + 10 / k,
        lambda x, k: x[: len(x) % x[x < k].shape[0]] + 1,
    ],
)
def test_a_division_by_zero_raises(fn):
    calls = [(torch.rand(5), k) for k in (3, 0, 2)]
    assert_matches_eager(fn, *calls, dynamic=True, raises=(ZeroDivisionError, fw.Error))


@pytest.mark.parametrize(("k", "message"), [(2**40, "overflows"), (2**63, "no integer of 64 bits")])
def test_an_int_never_wraps(k, message):
    compiled = torch.compile(lambda x, k: x + k * k % 1001, backend="fusewright", dynamic=True)
    assert compiled(torch.zeros(2), 100).tolist() == [991, 991]
    with pytest.raises(fw.InvalidInputError, match=message):
        compiled(torch.zeros(2), k)


def test_a_short_innermost_axis_gets_a_version_of_its_own_and_may_still_change():
    def fn(x):
        return x.t().contiguous() * 2, x.mean(1), (x[:, :1] * x).softmax(1)

    calls = [(torch.randn(rows, width),) for rows, width in ((9001, 3), (70, 3), (501, 5), (9, 2))]
    assert_matches_eager(fn, *calls, dynamic=True)


@pytest.mark.parametrize("cut", [2, 3])
def test_another_axis_may_have_one_element_or_none_at_the_traced_size(cut):
    def fn(x):
        pairs = torch.cat([x, x], 1)[:, 3 + cut :, None] * x[:, None]
        return pairs.flip(1), pairs.sum(1)

    assert_matches_eager(fn, (torch.randn(70, 3),), (torch.randn(9, 6),), dynamic=True)
