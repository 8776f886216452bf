"""The CUDA back end against eager, on a real GPU or on the emulated one."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from transformers import BertConfig, BertModel

import fusewright as fw
from fusewright._base.options import Options
from fusewright._engine import compiled_graph
from support.cases import CASES, basics, semantics  # noqa: F401
from support.gpu import ARCHITECTURES, IS_REAL, assert_no_spills, gpu, with_real_nvrtc
from support.harness import EXACT, assert_matches_eager, check

# They sort, convolve or list positions.
PARTLY_IN_PYTORCH = {
    "data_dependent-nonzero",
    "data_dependent-nonzero_count_changes",
    "data_dependent-repeat_interleave_follows_its_counts",
    "data_dependent-unique_outputs_stay_consistent",
    "weights-weights_updated_in_place",
}

HALF = (2e-2, 2e-2)
E4M3 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def on_the_gpu():
    with gpu():
        yield


def compiled(fn, dynamic=None, **options):
    options = {"target": "cuda", "fallback": False} | options
    return torch.compile(fn, backend="fusewright", dynamic=dynamic, options=options)


def sampled(case):
    """One architecture for each case, or all of them under `make test-long`."""
    one = ARCHITECTURES[sum(case.encode()) % len(ARCHITECTURES)]
    return ARCHITECTURES if "FUSEWRIGHT_ALL_TARGETS" in os.environ else [one]


def code_of(fn, *args, **options):
    report = fw.explain(fn, *args, **{"target": "cuda"} | options)
    return "".join(kernel.code for kernel in report.kernels)


@pytest.mark.parametrize("name", CASES)
def test_a_case_matches_eager_and_spills_no_register(name, monkeypatch):
    graphs, compile_graph = [], compiled_graph.compile_graph
    monkeypatch.setattr(
        compiled_graph,
        "compile_graph",
        lambda g, *a, **k: graphs.append(g) or compile_graph(g, *a, **k),
    )
    case = CASES[name]
    if IS_REAL and case.raises:
        pytest.skip("on a GPU, eager poisons the context or raises nothing")
    check(replace(case, target="cuda", fallback=case.fallback or name in PARTLY_IN_PYTORCH))
    assert graphs
    with with_real_nvrtc():
        for graph, target in ((graph, target) for graph in graphs for target in sampled(name)):
            compilation, _ = compile_graph(graph, Options(target=target), describe=True)
            assert_no_spills(compilation.report.kernels)


def padded_batch(*lengths):
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return torch.randint(1, 99, mask.shape) * mask, mask.long()


@pytest.mark.parametrize(
    ("dtype", "dynamic"), [(torch.float32, False), (torch.float16, True)], ids=str
)
def test_bert_spills_no_register(dtype, dynamic):
    """Its layers share their kernels, so one has them all."""
    model = BertModel(BertConfig(num_hidden_layers=1, vocab_size=99)).eval().to(dtype)
    inputs = padded_batch(128, 90) if dynamic else padded_batch(128)
    for target in sampled(str(dtype)):
        with with_real_nvrtc():
            report = fw.explain(model, *inputs, dynamic=dynamic, target=target)
        assert not report.fallbacks
        assert {"matmul", "attention", "rows"} <= {kernel.kind for kernel in report.kernels}
        assert_no_spills(report.kernels)


def test_one_bert_serves_every_size():
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "intermediate_size": 96}
    model = BertModel(BertConfig(num_hidden_layers=2, vocab_size=99, **sizes)).eval().half()
    exact, run, before = copy.deepcopy(model).float(), compiled(model, True), fw.stats()
    for lengths in [(70, 9), (5, 4, 3), (70, 9), (70, 9)]:
        inputs = padded_batch(*lengths)
        with torch.no_grad():
            torch.testing.assert_close(
                run(*inputs)[0].float(), exact(*inputs)[0], rtol=0, atol=1e-2
            )
    assert fw.stats().compiles == before.compiles + 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_layer_is_one_kernel_on_tensor_cores(dtype):
    def layer(x, w, b):
        return (x @ w).relu() + b

    args = [torch.randint(-2, 3, shape).to(dtype) for shape in [(70, 40), (40, 72), (72,)]]
    assert_matches_eager(layer, args, tol=EXACT, target="cuda")
    for target, marks in zip(
        ARCHITECTURES, [("mma_", "copy_start"), ("wgmma", "tma_store")], strict=True
    ):
        code = code_of(layer, *args, target=target)
        assert code.count("__global__") == 1
        assert all(mark in code for mark in marks)
    assert "mma_" not in code_of(layer, *args, disable=["matrix_unit"])
    assert "mma_" not in code_of(layer, *(x.float() for x in args))


def test_a_view_need_not_be_aligned():
    x, w = torch.randint(-2, 3, (2, 1 + 64 * 64)).half()
    run = compiled(lambda x, w: (x @ w + x, x.sum(-1)))
    for start in (0, 1):
        a, b = (memory[start:][: 64 * 64].view(64, 64) for memory in (x, w))
        torch.testing.assert_close(run(a, b), (a @ b + a, a.sum(-1)), rtol=0, atol=0)


@pytest.mark.parametrize("scales", ["rows", "mx"])
def test_the_quantized_batch_matmul_runs_on_tensor_cores(scales):
    batch, m, k, n = 3, 20, 128, 40
    how = {"x1_scale": torch.rand(m), "x2_scale": torch.rand(n)}
    if scales == "mx":
        shapes = {"x1_scale": (m, batch, k // 64, 2), "x2_scale": (batch, k // 64, n, 2)}
        how = {
            name: torch.randint(124, 130, shape, dtype=torch.uint8).view(torch.float8_e8m0fnu)
            for name, shape in shapes.items()
        } | {"group_sizes": [1, 1, 32]}

    def product(x1, x2):
        return fw.ops.transpose_quant_batchmatmul(x1, x2, torch.float16, **how)

    args = torch.randn(m, batch, k).to(E4M3), torch.randn(batch, k, n).to(E4M3)
    assert_matches_eager(product, args, tol=(2e-3, 1e-3), target="cuda")
    code = code_of(product, *args)
    assert (code.count("__global__"), "mma_" in code) == (1, True)


@pytest.mark.parametrize("format", ["fp8", "mxfp8", "int8"])
def test_a_quantized_layer(format):
    layer = fw.quantize(torch.nn.Sequential(torch.nn.Linear(96, 40)), format)
    assert_matches_eager(layer, (torch.randn(9, 96),), tol=(1e-4, 1e-5), target="cuda")


def test_a_layer_that_rotates_its_input():
    layer = fw.quantize(torch.nn.Linear(96, 40), "int8", activations=True)
    x = torch.randint(-9, 10, (9, 96)).float()  # sums are exact in any order
    assert_matches_eager(layer, (x,), tol=(1e-4, 1e-5), target="cuda")


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_attention_is_one_kernel(dtype):
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    args = [torch.randn(1, 2, 150, 64, dtype=dtype) for _ in range(3)]
    assert_matches_eager(attend, args, tol=HALF if dtype == torch.float16 else None, target="cuda")
    assert [kernel.kind for kernel in fw.explain(attend, *args, target="cuda").kernels] == [
        "attention"
    ]


def test_a_bad_index_raises_before_an_input_changes_and_the_next_call_works():
    def update(table, ids, state):
        rows = table[ids].softmax(-1)
        state.add_(rows.sum(0))
        return rows

    run = compiled(update, disable=["update_in_place"])
    table, state = torch.randn(5, 64), torch.zeros(64)
    for _ in range(3):  # the later calls are replayed
        with pytest.raises(IndexError, match="index 7 is out of range"):
            run(table, torch.tensor([1, 7]), state)
    assert not state.any()
    torch.testing.assert_close(run(table, torch.tensor([1, 4]), state), table[[1, 4]].softmax(-1))
    torch.testing.assert_close(state, table[[1, 4]].softmax(-1).sum(0))


def test_what_has_no_kernel_falls_back_with_a_warning():
    x = torch.randn(4, 9)
    with pytest.warns(fw.FallbackWarning, match="cumsum.*there is no CUDA kernel"):
        y = compiled(lambda x: x.relu().cumsum(1) + 1, fallback=True)(x)
    torch.testing.assert_close(y, x.relu().cumsum(1) + 1)


def test_the_result_of_a_fallback_can_be_viewed_as_traced():
    args = (torch.randint(2, (2, 9)).float(),)
    assert_matches_eager(lambda x: x.unique(dim=1).flatten(), args, target="cuda", fallback=True)


def test_random_ops_follow_the_seed():
    run, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(4000)
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x), first)
    assert not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.03


def test_a_typed_function_from_several_threads():
    rows = fw.Dim("rows")

    @fw.compile(target="cuda")
    def scaled(x: fw.Tensor([rows, 16], torch.float32), by: float):
        return (x @ x.T).softmax(-1) * by

    inputs = [torch.randn(3 + i % 2, 16) for i in range(12)]
    with ThreadPoolExecutor(3) as pool:
        for x, y in zip(inputs, pool.map(lambda x: scaled(x, 2.5), inputs), strict=True):
            torch.testing.assert_close(y, (x @ x.T).softmax(-1) * 2.5)


def test_an_exported_module_with_freeze_still_reads_its_weights():
    model, x = torch.nn.Linear(32, 48).requires_grad_(False), torch.randn(5, 32)
    program = fw.compile(torch.export.export(model, (x,)), target="cuda", freeze=True)
    for _ in range(2):
        torch.testing.assert_close(program(x), model(x))
        model.weight.data.mul_(2)
    with pytest.raises(fw.UnsupportedError, match="saving is only for CPUs"):
        program.save("never-written.fw")


def test_the_disk_cache_keeps_cubins(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSEWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("FUSEWRIGHT_CACHE_MB", "10")
    for _ in range(2):
        assert_matches_eager(lambda x: x.softmax(0), (torch.randn(70, 3),), target="cuda")
        assert len(list(tmp_path.rglob("*.fw-cached"))) == 1


def test_a_branch_on_the_result_of_attention():
    def attend(q):
        y = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        return y + 1 if y.sum() > 0 else y

    run, q = fw.compile(attend, target="cuda", fallback=False), torch.rand(1, 2, 9, 16)
    for x in (q, -q):
        torch.testing.assert_close(run(x), attend(x))


@pytest.mark.skipif(not IS_REAL, reason="only a real GPU has streams of PyTorch's")
def test_work_runs_on_the_current_stream():
    run, x = compiled(lambda x: (x @ x).relu() @ x.t().exp()), torch.zeros(256, 256)
    run(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            torch.cuda._sleep(10**8)
            torch.testing.assert_close(run(x.uniform_()), (x @ x).relu() @ x.t().exp())
