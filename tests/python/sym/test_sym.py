"""`fw.sym` as Python sees it. The C++ tests put its answers to the proof."""

import pytest
import torch

import fusewright as fw
from fusewright import sym

n, m, k = sym.symbol("n", min=1, max=64), sym.symbol("m"), sym.symbol("k", min=None)

GRAPH = sym.Graph("""
symbols [1 <= n <= 64]
graph(%x: f32[n, 4], %w: f32[4, 2*m]) {
  %2 = matmul %x, %w : f32[n, 2*m]
  %3 = reshape %2 : f32[2*m*n]
  %4 = cast %3 : bool[2*m*n]
  %5 = cast %4 : i64[2*m*n]
  %6 = sum %5 axes=[0] : i64[]
  %7 = bind %6 binds=[u] : opaque
  %8 = repeat %4 : i64[u]
  %9 = concat %8, %8 axes=[0] : i64[2*u]
  return %2, %9
}
""")


def test_equal_forms_are_one_object():
    assert (n + m) * 2 is m + n + m + n
    assert (n > m) is (m < n) is ~(n <= m)
    assert ((n > m) & sym.eq(k, 1)) is (sym.eq(1, k) & (m < n))
    assert (4 * n + 6) // 2 - 2 * n == 3
    assert sym.min(n, 64, 70) is n
    assert repr(-k % 3 + sym.max(m, k)) == "(-k)%3 + max(k, m)"


def test_values_follow_python():
    e = (k - 7) // n + k % -n
    assert all(
        e.substitute({k: a, n: b}) == (a - 7) // b + a % -b for a in range(-9, 9) for b in (1, 4)
    )
    assert (k < n).substitute({k: 0})
    assert set(e.symbols) == {k, n}


def test_mistakes_are_errors():
    with pytest.raises(fw.InvalidInputError, match="overflows"):
        m * 2**62 * 2
    with pytest.raises(ZeroDivisionError):
        m // 0
    with pytest.raises(TypeError, match=r"ask Facts\.decide"):
        bool(m > 3)
    with pytest.raises(fw.InvalidInputError, match="no integer satisfies 3 <= x <= 2"):
        sym.symbol("x", min=3, max=2)


def test_facts():
    facts = sym.Facts(m <= n, sym.eq(k % 8, 0), cache_size=8)
    assert [facts.decide(c) for c in (m <= 64, m > 64, m > 3)] == [True, False, None]
    assert (facts.divides(4, k), facts.divides(2, k + 1), facts.divides(16, k)) == (
        True,
        False,
        None,
    )
    assert (facts.range(2 * n - 1), facts.range(k)) == ((1, 127), (None, None))
    assert facts.simplify(sym.min(m, n) + k // 8 * 8) == m + k

    facts.decide(m > 3)
    assert facts.cache_info() == (1, 9, 8, 8)
    facts.assume(m > 5)
    assert facts.cache_info() == (1, 9, 8, 0)
    assert facts.decide(m > 3)
    with pytest.raises(fw.InvalidInputError, match="contradicts"):
        facts.assume(m < 2)


def test_shapes_propagate_without_data():
    u, rows = GRAPH.unbacked["u"], sym.symbol("rows")
    assert list(GRAPH.backed) == ["n", "m"]
    assert sym.ShapePropagator(GRAPH, [(3, 4), (4, 10)]).run() == [
        ("f32", (3, 10)),
        ("i64", (2 * u,)),
    ]
    walk = sym.ShapePropagator(GRAPH, [(rows + 1, 4), torch.empty(4, 2, device="meta")])
    assert {node.op: value.shape for node, value in walk}["reshape"] == (2 * rows + 2,)
    for inputs, message in [
        ([(65, 4), (4, 2)], "but n is 65"),
        ([(3, 4), (4, 3)], r"got f32\[4, 3\]"),
    ]:
        with pytest.raises(fw.InvalidInputError, match=message):
            sym.ShapePropagator(GRAPH, inputs)


@pytest.mark.parametrize("kind", [sym.ShapePropagator, sym.Interpreter])
def test_both_walks_stop_inspect_and_override_alike(kind):
    walk = kind(GRAPH, [torch.ones(3, 4), torch.ones(4, 2)])
    walk.run_until(3)
    assert (walk.next.op, walk[2].shape) == ("reshape", (3, 2))
    with pytest.raises(fw.InvalidInputError, match="%3 has no value yet"):
        walk[3]
    assert walk.step().shape == (6,)

    walk[GRAPH.nodes[8]] = torch.tensor([4, 5])
    assert walk.run()[1].shape == (4,)
    assert (walk.next, walk.symbols) == (None, {"n": 3, "m": 1, "u": 2})


@pytest.mark.parametrize("kind", [sym.ShapePropagator, sym.Interpreter])
def test_an_override_that_does_not_fit_raises(kind):
    walk = kind(GRAPH, [torch.ones(3, 4), torch.ones(4, 2)])
    with pytest.raises(fw.InvalidInputError, match=r"f32\[5, 2\]"):  # noqa: PT012
        walk[2] = torch.ones(5, 2)
        walk.run()


def test_the_interpreter_runs_a_reports_graph():
    def fn(x):
        return (x * 2).softmax(1)

    x = torch.randn(3, 5)
    graph = sym.Graph(fw.explain(fn, x, dynamic=True).graphs[0])
    torch.testing.assert_close(sym.Interpreter(graph, [x]).run(), [fn(x)])
    assert "softmax(1)" in graph.outputs[0].source
