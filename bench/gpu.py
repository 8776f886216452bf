"""The CUDA back end beside eager, which calls cuBLAS and cuDNN, and Inductor.

A row has two ratios. One is of calls in a loop, with all that they cost the host. The other is of
their kernels alone, replayed from a CUDA graph.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from bench.engines import HALF_ERRORS, check_answer
from bench.race import Turn, lead_of, seconds_of, take_turns
from bench.suite import BERT
from bench.table import print_header, print_row, verdict
from bench.timing import Timing, time_calls
from bench.workloads import Program

CALLS_PER_WAIT = 20
OURS, DIRECT = "fusewright", "fw.compile"
TUNED, TUNED_AND_REPLAYED, REPLAYED = (
    "max-autotune-no-cudagraphs",
    "max-autotune",
    "reduce-overhead",
)


def _compiled(engine: str, fn: Any) -> Any:
    if engine == "eager":
        return fn
    is_hopper = torch.cuda.get_device_capability() == (9, 0)
    options: dict[str, Any] = {"target": "cuda:sm_90a" if is_hopper else "cuda", "fallback": False}
    if engine == DIRECT:
        import fusewright  # a first call is timed with it

        return fusewright.compile(fn, **options)
    if engine == OURS:
        return torch.compile(fn, backend=OURS, options=options)
    return torch.compile(fn, mode=engine)


@dataclass(frozen=True)
class Row:
    name: str
    build: Callable[[], Program]
    goal: float | None = None
    rivals: tuple[str, ...] = ("eager", TUNED, TUNED_AND_REPLAYED)
    dtype: torch.dtype = torch.float16
    times_kernels: bool = True
    """A model that checks its indices cannot be captured."""
    for_rivals: Callable[..., Any] | None = None
    """The same function, as their users would write it."""


def _on(fn: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[[], Program]:
    return lambda: (fn, tuple(map(torch.randn, shapes)))


def _layer(m: int, k: int, n: int) -> Program:
    args = torch.randn(m, k), torch.randn(k, n) / k**0.5, torch.randn(n)
    return lambda x, w, b: (x @ w).relu() + b, args


def _float8_product(batch: int, side: int) -> Program:
    import fusewright

    def product(x1: Any, x2: Any, rows: Any, columns: Any) -> Any:
        return fusewright.ops.transpose_quant_batchmatmul(
            x1, x2, torch.bfloat16, x1_scale=rows, x2_scale=columns
        )

    x1, x2 = torch.randn(side, batch, side), torch.randn(batch, side, side).mT
    return product, (*(x.to(torch.float8_e4m3fn) for x in (x1, x2)), *torch.rand(2, side))


def _scaled_mm_in_turn(x1: Any, x2: Any, rows: Any, columns: Any) -> Any:
    """PyTorch has no batched product of FP8."""
    how = {"scale_a": rows[:, None], "scale_b": columns[None], "out_dtype": torch.bfloat16}
    products = [torch._scaled_mm(x1[:, i], x2[i], **how) for i in range(len(x2))]
    return torch.stack(products, 1) if len(products) > 1 else products[0][:, None]


def _attend(q: Any, k: Any, v: Any) -> Any:
    return F.scaled_dot_product_attention(q, k, v, is_causal=q.shape[2] > 1)


def _norm(x: Any, y: Any, weight: Any) -> Any:
    return F.layer_norm(x + y, weight.shape, weight)


_UNTUNED = ("eager", "default")
_FLOAT8 = partial(Row, rivals=_UNTUNED, dtype=torch.float32, for_rivals=_scaled_mm_in_turn)
ROWS = [
    *(Row(f"layer-4096x{k}x4096", partial(_layer, 4096, k, 4096), 1.2) for k in (64, 256, 512)),
    Row("layer-4096x4096x4096", partial(_layer, 4096, 4096, 4096), 1),
    Row("bert-1x128", BERT.build, 1.2, (REPLAYED,), times_kernels=False),
    _FLOAT8("fp8-8x1024", partial(_float8_product, 8, 1024)),
    _FLOAT8("fp8-1x4096", partial(_float8_product, 1, 4096)),
    Row("float32-layer-2048", partial(_layer, 2048, 2048, 2048), None, _UNTUNED, torch.float32),
    Row("gemv-8192x8192", _on(F.linear, (1, 8192), (8192, 8192)), None, _UNTUNED),
    Row("norm-8192x4096", _on(_norm, (8192, 4096), (8192, 4096), (4096,)), None, _UNTUNED),
    Row("attention-4x16x2048x128", _on(_attend, *[(4, 16, 2048, 128)] * 3), None, ("eager",)),
    Row(
        "attention-1-of-4096",
        _on(_attend, (1, 32, 1, 128), *[(1, 32, 4096, 128)] * 2),
        None,
        ("eager",),
    ),
]


def _placed(x: Any, dtype: torch.dtype) -> Any:
    """A module, a tensor or a plain function, on the GPU and with its wide floats in that dtype."""
    if isinstance(x, torch.Tensor) and (not x.is_floating_point() or x.itemsize == 1):
        return x.cuda()
    return x.cuda().to(dtype) if hasattr(x, "cuda") else x


def _turn(queue: Callable[[], Any], duration: float) -> Timing:
    """The clock stops when the GPU has caught up."""

    def batch() -> None:
        queue()
        torch.cuda.synchronize()

    return Timing(*(seconds / CALLS_PER_WAIT for seconds in time_calls(batch, duration)))


def _in_a_loop(call: Callable[[], Any]) -> None:
    for _ in range(CALLS_PER_WAIT):
        call()


def _replayed(call: Callable[[], Any]) -> Turn:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _in_a_loop(call)
    return partial(_turn, graph.replay)


def _report(row: Row, suffix: str, turns: dict[str, Turn], rounds: int) -> None:
    timings = take_turns(turns, rounds)
    rivals = [name for name in row.rivals if name in turns]
    best = min(rivals, key=partial(seconds_of, timings))
    lead = lead_of(timings, OURS, rivals)
    times = (
        f"{seconds_of(timings, name) * 1e6:.1f}" if name in turns else ""
        for name in (OURS, DIRECT, best)
    )
    goal = verdict(f"{row.goal}x", lead >= row.goal) if row.goal else ""
    print_row(row.name + suffix, *times, f"{lead:.2f}x", goal, best)


def measure(row: Row, rounds: int) -> None:
    """Answers are checked against eager's in float32, on the same rounded values."""
    torch.compiler.reset()
    torch.manual_seed(0)
    fn, args = row.build()
    fn, *args = (_placed(_placed(x, row.dtype), torch.float) for x in (fn, *args))
    expected = fn(*args).float().cpu().numpy()
    fn, *args = (_placed(x, row.dtype) for x in (fn, *args))
    calls = {}
    for name in (*row.rivals, OURS, DIRECT):
        own = row.for_rivals if row.for_rivals and name in row.rivals else fn
        call = calls[name] = partial(_compiled(name, own), *args)
        for _ in range(3):  # the later calls are replayed
            check_answer(name, call().float().cpu().numpy(), expected, HALF_ERRORS["float16"])
    _report(row, "", {x: partial(_turn, partial(_in_a_loop, calls[x])) for x in calls}, rounds)
    if row.times_kernels:
        names = calls.keys() - {DIRECT, REPLAYED, TUNED_AND_REPLAYED}
        _report(row, " kernels", {name: _replayed(calls[name]) for name in names}, rounds)


def _time_first_call(engine: str) -> float:
    fn, args = BERT.build()
    fn, *args = (_placed(x, torch.half) for x in (fn, *args))
    torch.cuda.synchronize()
    start = time.perf_counter()
    _compiled(engine, fn)(*args)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure_first_calls() -> None:
    """Each is in a fresh process, with empty caches."""
    command = [sys.executable, "-m", "bench.gpu", "--first-call"]
    seconds = {
        name: float(subprocess.check_output([*command, name])) for name in (OURS, DIRECT, REPLAYED)
    }
    lead = seconds[REPLAYED] / seconds[DIRECT]
    print_header("first call, seconds", *seconds, "lead", "goal")
    cells = (f"{x:.1f}" for x in seconds.values())
    print_row("bert-1x128", *cells, f"{lead:.1f}x", verdict("10x", lead >= 10))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu")
    parser.add_argument("--only", metavar="NAME", default="", help="the rows whose names start so")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each engine takes")
    parser.add_argument("--first-call", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    torch.set_grad_enabled(False)
    if settings.first_call:
        print(_time_first_call(settings.first_call))
        return
    rows = [row for row in ROWS if row.name.startswith(settings.only)]
    if not rows:
        parser.error(f"no row starts with {settings.only!r}")

    print(f"torch {torch.__version__}, {torch.cuda.get_device_name()}\n")
    with tempfile.TemporaryDirectory() as caches:
        for name in ("TORCHINDUCTOR", "TRITON", "FUSEWRIGHT"):
            os.environ[f"{name}_CACHE_DIR"] = f"{caches}/{name}"
        if any(row.build == BERT.build for row in rows):
            measure_first_calls()
        print_header("microseconds", OURS, DIRECT, "best rival", "lead", "goal", "which")
        for row in rows:
            measure(row, settings.rounds)


if __name__ == "__main__":
    main()
