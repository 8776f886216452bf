"""Matmul and attention at sizes that fill a GPU, and at those that leave ragged tiles.

The emulated GPU is too slow for these, and has the same kinds of case in tests/cpp/gpu_kernels.
"""

import pytest
import torch
import torch.nn.functional as F

import fusewright as fw
from support.gpu import IS_REAL, gpu

pytestmark = [
    pytest.mark.skipif(not IS_REAL, reason="they need a real GPU"),
    pytest.mark.usefixtures("without_gradients"),
]

SIZES = [(1, 64, 24), (130, 200, 72), (700, 72, 776), (2100, 328, 2056), (1500, 1096, 3000)]


@pytest.fixture(autouse=True)
def on_the_gpu():
    with gpu():
        yield


def integers(*shape, dtype, transposed=False):
    """Their products add up exactly, in any order."""
    x = torch.randint(-2, 3, shape).to(dtype)
    return x.mT.contiguous().mT if transposed else x


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize(("left", "right"), [(False, False), (False, True), (True, False)])
def test_a_layer_is_exact(dtype, left, right):
    def layer(x, w, bias, residual):
        return (x @ w + bias).relu() + residual

    for m, k, n in [*SIZES, (1031, 517, 1029)]:
        x, w = (
            integers(m, k, dtype=dtype, transposed=left),
            integers(k, n, dtype=dtype, transposed=right),
        )
        args = x, w, integers(n, dtype=dtype), integers(m, n, dtype=dtype)
        module = type("Layer", (torch.nn.Module,), {"forward": staticmethod(layer)})()
        run = fw.compile(torch.export.export(module, args), target="cuda", fallback=False)
        assert torch.equal(run(*args), layer(*(x.double() for x in args)).to(dtype)), (m, k, n)


def test_one_compilation_serves_all_rows_and_addresses():
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, bias=False) for _ in range(3))).half()
    for layer in model:
        layer.weight.copy_(torch.eye(1024)[torch.randperm(1024)])
    run, before, kept = fw.compile(model, target="cuda", fallback=False), fw.stats().compiles, []
    for rows in (5, 300, 1, 4100, 0, 1500) * 3:
        kept.append(x := torch.randn(rows, 1024).half())
        assert torch.equal(run(x), model(x))
    assert fw.stats().compiles == before + 1


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2, torch.int8], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product_of_bytes_is_exact(dtype, transposed):
    def product(a, b):
        if dtype == torch.int8:
            return torch._int_mm(a, b)
        return (a.float() @ b.float()).half()

    for m, k, n in [(136, 208, 72), (2104, 400, 2056)]:
        a, b = integers(m, k, dtype=dtype), integers(k, n, dtype=dtype, transposed=transposed)
        module = type("Product", (torch.nn.Module,), {"forward": staticmethod(product)})()
        run = fw.compile(torch.export.export(module, (a, b)), target="cuda", fallback=False)
        assert torch.equal(run(a, b).double(), a.double() @ b.double())


def test_fp8_tensor_cores_lose_less_than_a_float16_result_does():
    a, b = torch.randn(2, 2048, 2048).to(torch.float8_e4m3fn)
    actual = fw.compile(
        lambda a, b: (a.float() @ b.float().T).half(), target="cuda", fallback=False
    )(a, b)
    exact = a.double() @ b.double().T
    assert (actual - exact).norm() < 2**0.5 * (exact.half() - exact).norm()


@pytest.mark.parametrize(
    ("dtype", "error"), [(torch.float16, 2e-3), (torch.float32, 1e-5)], ids=str
)
@pytest.mark.parametrize("width", [40, 128, 256])
def test_attention(dtype, error, width):
    def attend(q, k, v, mask):
        causal = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return causal, F.scaled_dot_product_attention(q, k, v, mask)

    run = fw.compile(attend, target="cuda", fallback=False)
    for queries, keys in [(333, 333), (1, 700), (130, 64)]:
        q, k, v = (torch.randn(2, 3, n, width, dtype=dtype) for n in (queries, keys, keys))
        mask = torch.rand(queries, keys) < 0.7
        expected = attend(q.double(), k.double(), v.double(), mask)
        torch.testing.assert_close(
            run(q, k, v, mask), expected, rtol=error, atol=error, check_dtype=False
        )
