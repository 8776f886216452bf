"""The contenders. Each lives in a process of its own, so that no thread pools meet."""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fusewright as fw
from bench import peers
from bench.timing import Timing, peak_bytes, time_calls
from bench.workloads import Routine, Service, Workload
from fusewright import _native

MAX_RELATIVE_ERROR = 1e-4
# These are compared with float32 too, so they get eight units in their last place.
HALF_ERRORS = {"float16": 2**-7, "bfloat16": 2**-4, "autocast": 2**-4}

_loaded: Callable[[], Any]


class Engine:
    """Eager PyTorch, a peer or a back end of `torch.compile`, by name; or else one of these.

    inductor-frozen   Inductor with freezing
    inductor-bfloat16, zentorch    that under autocast, and through AMD's plug-in
    dynamic           fusewright for all sizes, through `torch.compile`
    exported          the same through `torch.export`
    saved             that, loaded from a file
    direct            an export of fixed sizes
    frozen            that, with `freeze=True`
    high, medium      that, with this `precision`
    int8              that, quantized with activations
    typed             `fw.compile` of an annotated function
    serial            without streams
    float32, float16, bfloat16, autocast    with only float32 arithmetic
    """

    def __init__(self, name: str, threads: int) -> None:
        self.name = name
        spawn = multiprocessing.get_context("spawn")
        self._process = ProcessPoolExecutor(1, spawn, torch.set_num_threads, (threads,))

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *error: object) -> None:
        self._process.shutdown()

    def load(self, workload: Workload) -> tuple[np.ndarray, float]:
        """Compile it and call it once. Returns the answer, and the seconds that both took."""
        return self.start_loading(workload).result()

    def start_loading(self, workload: Workload) -> Future[tuple[np.ndarray, float]]:
        return self._process.submit(_load, self.name, workload)

    def time(self, duration: float) -> Timing:
        return self._process.submit(_time, duration).result()

    def answer(self) -> np.ndarray:
        return self._process.submit(_answer).result()

    def peak_bytes(self) -> int:
        """The most memory that its process has held."""
        return self._process.submit(peak_bytes).result()


def answers_of(engines: Sequence[Engine], workload: Workload) -> dict[str, np.ndarray]:
    """They all compile at once. Nothing is timed meanwhile."""
    loading = {engine.name: engine.start_loading(workload) for engine in engines}
    return {name: future.result()[0] for name, future in loading.items()}


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return np.abs(actual - expected).max() / np.abs(expected).max()


def check_answer(
    engine: str, actual: np.ndarray, expected: np.ndarray, most: float | None = None
) -> None:
    error = relative_error(actual, expected)
    if not error <= (most or HALF_ERRORS.get(engine, MAX_RELATIVE_ERROR)):
        raise SystemExit(f"{engine} differs from eager, with a relative error of {error:.1e}")


class _Function(torch.nn.Module):
    def __init__(self, fn: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = fn


def compile_with(
    engine: str,
    fn: Any,
    args: tuple[torch.Tensor, ...] = (),
    *,
    dynamic: bool,
    fullgraph: bool = True,
) -> Callable[..., Any]:
    if engine == "eager":
        return fn
    if engine in ("exported", "saved"):
        # Export takes an example's size of 1 for fixed.
        examples = tuple(torch.cat([x, x]) for x in args)
        shapes = [dict.fromkeys(range(x.dim()), torch.export.Dim.DYNAMIC) for x in args]
        exported = torch.export.export(fn, examples, dynamic_shapes=shapes)
        program = fw.compile(exported, fallback=False)
        return program if engine == "exported" else _through_a_file(program)
    module = fn if isinstance(fn, torch.nn.Module) else _Function(fn).eval()
    if engine in ("direct", "frozen"):
        exported = torch.export.export(module, args)
        return fw.compile(exported, fallback=False, freeze=engine == "frozen")
    if engine in ("high", "medium"):
        return fw.compile(torch.export.export(module, args), freeze=True, precision=engine)
    if engine == "int8":
        with suppress(fw.InvalidInputError):  # it has no layer wide enough, and stays in float32
            fw.quantize(module, "int8", activations=True)
        return compile_with("frozen", module, args, dynamic=dynamic)
    if engine in ("typed", "fw.compile"):
        return fw.compile(fn, fallback=False)
    if engine in peers.ENGINES:
        with tempfile.TemporaryDirectory() as folder:
            return peers.Fastest(engine, peers.Subject(module, args, Path(folder)))
    if engine in ("inductor-frozen", "inductor-bfloat16", "zentorch"):
        # As an option of the call it would come too late: Dynamo reads it while it traces.
        import_module("torch._inductor.config").freezing = True
        if engine == "zentorch":
            peers.use_packages()
            import_module("zentorch")
        backend = "zentorch" if engine == "zentorch" else "inductor"
        compiled = torch.compile(fn, backend=backend, fullgraph=fullgraph, dynamic=dynamic)
        return torch.autocast("cpu")(compiled) if engine == "inductor-bfloat16" else compiled
    if engine in ("inductor", "aot_eager"):
        return torch.compile(fn, backend=engine, fullgraph=fullgraph, dynamic=dynamic)
    if engine in ("float16", "bfloat16"):
        fn = fn.to(getattr(torch, engine))
    if engine == "autocast":
        fn = torch.autocast("cpu")(fn)
    options: Any = {"fallback": False, "streams": engine != "serial"}
    if engine in (*HALF_ERRORS, "float32"):  # these rows show the cost of converting
        targets = filter(_native.runs_on_host, _native.target_names())
        options["target"] = next(name for name in targets if name != "avx512-bf16")
        options["disable"] = ["matrix_unit"]
    dynamic = dynamic or engine == "dynamic"
    return torch.compile(
        fn, backend="fusewright", fullgraph=fullgraph, dynamic=dynamic, options=options
    )


def _through_a_file(program: fw.Program) -> fw.LoadedProgram:
    with tempfile.NamedTemporaryFile(suffix=".fw") as file:
        program.save(file.name, targets=["host"])
        return fw.load(file.name)


def _load(engine: str, workload: Workload) -> tuple[np.ndarray, float]:
    global _loaded
    torch.compiler.reset()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    compile_ = partial(compile_with, engine, dynamic=workload.dynamic)
    if isinstance(workload, Service):
        _loaded = workload.start(engine)
        start = time.perf_counter()
    elif isinstance(workload, Routine):
        _loaded = workload.prepare(compile_)
        start = time.perf_counter()
    else:
        fn, args = workload.build()
        start = time.perf_counter()
        _loaded = partial(compile_(fn, args), *args)
    result = _loaded()
    elapsed = time.perf_counter() - start
    return _as_array(result), elapsed


def _answer() -> np.ndarray:
    return _as_array(_loaded())


def _as_array(result: Any) -> np.ndarray:
    answer = result["last_hidden_state"] if isinstance(result, dict) else result
    return torch.as_tensor(answer).float().numpy().copy()


def _time(duration: float) -> Timing:
    if isinstance(peer := getattr(_loaded, "func", None), peers.Fastest):
        peer.choose()
    return time_calls(_loaded, duration)
