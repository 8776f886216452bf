"""The process outlives errors, threads, forks, signals and limits, and its memory stays flat."""

import ctypes
import gc
import multiprocessing
import os
import re
import resource
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing import assert_close
from torch.utils.data import DataLoader

import fusewright as fw
from fusewright import _native
from fusewright._program.versions import Versions
from support.harness import Wrap

pytestmark = pytest.mark.usefixtures("uncached_llvm")

HANG = 120  # seconds
M, N = fw.Dim("M"), fw.Dim("N")
VECTOR = fw.Tensor([N], torch.float32)
# An exported program runs as a typed one does. They differ only in how they are compiled.
WAYS = ["torch.compile", "typed", "loaded"]


@pytest.fixture(scope="module", autouse=True)
def fresh_start():
    """Once for all, so that the tests share what is compiled."""
    torch.compiler.reset()
    torch.manual_seed(0)
    with num_threads(2):
        yield


@contextmanager
def num_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def compile_as(way, fn, folder=None):
    """`fn` has a typed signature. To be exported, it must take one vector."""
    if way == "torch.compile":
        return torch.compile(fn, backend="fusewright", dynamic=True, options={"fallback": False})
    if way == "exported":
        return fw.compile(exported(fn), fallback=False)
    typed = fw.compile(fn, fallback=False)
    return typed if way == "typed" else fw.load(saved(typed, folder))


def exported(fn):
    return export(Wrap(fn), (torch.ones(5),), dynamic_shapes=({0: Dim.DYNAMIC},))


def saved(typed, folder):
    (program,) = typed.overloads.values()
    program.save(folder / "program.fw", targets=["host"])
    return folder / "program.fw"


def same_bits(actual, expected):
    """In NumPy, because PyTorch's own parallel ops hang in a forked child."""
    return all(np.array_equal(a, b) for a, b in zip(actual, expected, strict=True))


def at_once(jobs):
    """Each job's result, from a thread of its own."""
    start = threading.Barrier(len(jobs))

    def run(job):
        start.wait(HANG)
        return job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(run, jobs))


def in_forks(work, count=1):
    children = [multiprocessing.get_context("fork").Process(target=work) for _ in range(count)]
    for child in children:
        child.start()
    try:
        for child in children:
            child.join(HANG)
            assert child.exitcode == 0, "it hangs" if child.is_alive() else "it failed"
    finally:
        for child in children:
            child.kill()


TABLE, WEIGHT = torch.randn(500, 96), torch.randn(96, 128)


def block(ids: fw.Tensor([N], torch.int64), divisors: fw.Tensor([M], torch.int32)):
    hidden = F.layer_norm(F.gelu(F.embedding(ids, TABLE) @ WEIGHT), [128])
    heads = hidden.view(1, -1, 2, 64).transpose(1, 2)
    attended = F.scaled_dot_product_attention(heads, heads, heads)
    return attended, hidden.sum(0), hidden.sum(), 1000 // divisors


def inputs(tokens=400, divisors=300_000):
    return torch.randint(500, (tokens,)), torch.randint(1, 99, (divisors,), dtype=torch.int32)


class Served:
    """`block`, warmed up, with some calls and their answers."""

    def __init__(self, compiled):
        self.compiled = compiled
        self.calls = [inputs(tokens) for tokens in (400, 37, 130, 250)]
        self.answers = [compiled(*args) for args in self.calls]
        assert_close(self.answers[0], block(*self.calls[0]), rtol=1e-4, atol=1e-3)

    def check(self, first=0):
        for i in np.roll(range(len(self.calls)), first):
            assert same_bits(self.compiled(*self.calls[i]), self.answers[i])

    def check_from_threads(self, count):
        self.check()  # Dynamo moves the entry to the front, and threads that race with that miss it
        at_once([partial(self.check, i) for i in range(count)])


@pytest.fixture(scope="module", params=WAYS)
def served(request, tmp_path_factory):
    return Served(compile_as(request.param, block, tmp_path_factory.mktemp("served")))


# Errors


@pytest.mark.parametrize("threads", [2, 7])
def test_a_bad_index_or_a_zero_divisor_in_a_parallel_kernel(served, threads):
    ids, divisors = inputs(2000, 2_000_000)
    with num_threads(threads):
        for bad in (slice(0, 1), slice(1000, 1001), slice(-1, None), slice(None)):
            wrong_ids, zeros = ids.clone(), divisors.clone()
            wrong_ids[bad], zeros[bad] = 2**40, 0
            with pytest.raises(IndexError, match=f"index {2**40} is out of range"):
                served.compiled(wrong_ids, divisors)
            with pytest.raises(fw.InvalidInputError, match="ZeroDivisionError"):
                served.compiled(ids[:9], zeros)
        served.check()


def test_one_thread_s_error_is_not_another_s(served):
    def fail(index):
        for _ in range(4):
            with pytest.raises(IndexError, match=f"index {index} is"):
                served.compiled(torch.full([400], index), served.calls[0][1])

    served.check()
    at_once([served.check, partial(fail, 600), served.check, partial(fail, 700)])


def cube(x):
    return x[:, None, None] * x[:, None] + x


def large_result(x: VECTOR):
    return cube(x)


def large_temporary(x: VECTOR):
    return cube(x).cumsum(0).amax((0, 1))


@contextmanager
def out_of_memory(match):
    with pytest.raises(fw.OutOfMemoryError, match=match) as caught:
        yield
    assert isinstance(caught.value, MemoryError)
    assert isinstance(caught.value, RuntimeError)


@pytest.mark.parametrize(
    ("way", "fn"), [*((way, large_result) for way in WAYS), ("loaded", large_temporary)]
)
def test_an_allocation_that_fails(way, fn, tmp_path):
    """No address space holds 2**59 bytes, so the system refuses even if it overcommits."""
    compiled, small, huge = compile_as(way, fn, tmp_path), torch.arange(9.0), torch.ones(2**19)
    for convert in [torch.asarray, np.asarray] if way == "loaded" else [torch.asarray]:
        assert same_bits(compiled(convert(small)), fn(small))
        with out_of_memory("a result of shape" if fn is large_result else r"\d+ bytes"):
            compiled(convert(huge))
        assert same_bits(compiled(convert(small)), fn(small))


def test_a_call_needs_no_more_address_space_than_it_uses():
    compiled, size = compile_as("typed", large_temporary), 320
    compiled(torch.ones(3))

    def limited():
        torch.set_num_threads(1)
        room = int(4 * size**3 * 1.15)
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + room, resource.RLIM_INFINITY))
        assert compiled(torch.ones(size)).tolist() == [2 * size] * size
        with out_of_memory("bytes"):
            compiled(torch.ones(4 * size))
        assert compiled(torch.ones(3)).tolist() == [6] * 3

    in_forks(limited)


# Threads


def test_the_same_bits_for_any_number_of_threads(served):
    for threads in (1, 3):
        with num_threads(threads):
            served.check()


def test_eight_callers(served):
    served.check_from_threads(8)


def test_eight_first_calls():
    """Dynamo compiles once for each caller that finds its cache empty."""

    def fn(x):
        return x + 1

    compiled = torch.compile(fn, backend="fusewright", dynamic=False)
    calls = [torch.randn(5) for _ in range(8)]
    assert_close(at_once([partial(compiled, x) for x in calls]), list(map(fn, calls)))


def scaled_softmax(scale):
    def fn(x: VECTOR):
        return F.silu(x * scale).softmax(0).add_(1)

    return fn


def test_threads_compile_different_programs():
    def compile_and_call(subject):
        return fw.compile(subject, fallback=False)(x)

    x, functions = torch.randn(7), [scaled_softmax(scale) for scale in range(2, 6)]
    subjects = [*map(exported, functions[:3]), functions[3]]
    actual = at_once([partial(compile_and_call, subject) for subject in subjects])
    assert_close(actual, [fn(x) for fn in functions])
    assert not torch.compiler.is_compiling()


@contextmanager
def on_one_core():
    """Threads that start meanwhile inherit it."""

    def pin(cores):
        for thread in os.listdir("/proc/self/task"):
            with suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)

    cores = os.sched_getaffinity(0)
    pin({min(cores)})
    try:
        yield
    finally:
        pin(cores)


def test_far_more_threads_than_cores(served):
    with on_one_core(), num_threads(32):
        served.check()
        in_forks(served.check)


@pytest.fixture
def half_a_core():
    """A new cgroup inside this process's own."""
    groups = dict(re.findall(r"\d+:(.*?):/(.*)", Path("/proc/self/cgroup").read_text()))
    version_1 = [path for names, path in groups.items() if "cpu" in names.split(",")]
    own = Path("/sys/fs/cgroup", *(["cpu", *version_1] if version_1 else [groups.get("", "")]))
    group = own / f"fusewright-test-{os.getpid()}"
    with ExitStack() as cleanup:
        try:
            group.mkdir()
            cleanup.callback(group.rmdir)
            if version_1:
                (group / "cpu.cfs_period_us").write_text("10000")
                (group / "cpu.cfs_quota_us").write_text("5000")
            else:
                (group / "cpu.max").write_text("5000 10000")
        except OSError as error:
            pytest.skip(f"cannot make a cgroup with a CPU limit: {error}")
        yield group


THROTTLED = """
import ctypes, os, pathlib, sys
import numpy as np
import fusewright as fw

path, group, openmp = sys.argv[1:]
args = np.arange(400), np.arange(1, 300_000, dtype=np.int32)
expected = fw.load(path, threads=1)(*args)
pathlib.Path(group, "cgroup.procs").write_text(str(os.getpid()))

def new_threads(program):
    before = len(os.listdir("/proc/self/task"))
    for _ in range(10):
        assert all(map(np.array_equal, program(*args), expected))
    return len(os.listdir("/proc/self/task")) - before

assert new_threads(fw.load(path)) == 0
assert new_threads(fw.load(path, threads=8)) == 7
ctypes.CDLL(openmp, ctypes.RTLD_GLOBAL)
assert new_threads(fw.load(path, threads=8)) == 7
"""


def test_a_cgroup_s_cpu_limit(half_a_core, tmp_path):
    """It sets the default number of threads. More do no harm, whether ours or OpenMP's."""
    openmp = re.search(r"/\S*libgomp\S*", Path("/proc/self/maps").read_text())[0]
    arguments = saved(fw.compile(block), tmp_path), half_a_core, openmp
    subprocess.run([sys.executable, "-c", THROTTLED, *arguments], check=True, timeout=HANG)
    assert re.search("nr_throttled [1-9]", (half_a_core / "cpu.stat").read_text())


# Forks


def test_a_pre_fork_server(served):
    def worker():
        served.check()
        served.check_from_threads(3)

    served.check_from_threads(2)
    in_forks(worker, 4)
    served.check()


def test_data_loader_workers(served):
    def collate(args):
        return served.compiled(*args)

    loader = DataLoader(
        served.calls,
        batch_size=None,
        collate_fn=collate,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=HANG,
    )
    for actual, expected in zip(loader, served.answers, strict=True):
        assert same_bits(actual, expected)
        served.check()


@contextmanager
def in_the_background(job):
    """Repeats the job on another thread."""
    started, stop = threading.Event(), threading.Event()

    def repeat():
        while not stop.is_set():
            started.set()
            job()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            assert started.wait(HANG)
            yield
        finally:
            stop.set()
        repeating.result()


# Not `torch.compile`: with any back end, Dynamo's guards hold a lock that a fork does not wait for.
@pytest.mark.parametrize("served", ["typed", "loaded"], indirect=True)
def test_a_fork_while_another_thread_calls(served):
    with in_the_background(served.check):
        in_forks(served.check, 3)


def test_a_fork_while_another_thread_changes_a_file_s_state(tmp_path):
    counts = torch.zeros(2**21)

    def count(step: fw.Tensor([], torch.float32)):
        return counts.add_(step).aminmax()

    program, one = compile_as("loaded", count, tmp_path), np.float32(1)

    def check():
        lowest, highest = program(one)
        assert lowest == highest

    with in_the_background(check):
        in_forks(check, 3)


@pytest.mark.parametrize("way", ["torch.compile", "typed", "exported"])
def test_a_fork_while_another_thread_compiles(way, monkeypatch):
    x, inside, forking = torch.randn(7), threading.Event(), threading.Event()
    native_compile = _native.compile

    def compile_slowly(*args, **how):
        inside.set()
        assert forking.wait(HANG)
        return native_compile(*args, **how)

    def compile_and_check(way):
        def fn(x: VECTOR):
            return -x

        assert_close(compile_as(way, fn)(x), fn(x))

    def child():
        assert not torch.compiler.is_compiling()
        at_once([partial(compile_and_check, "typed")])

    monkeypatch.setattr(_native, "compile", compile_slowly)
    with ThreadPoolExecutor(1) as pool:
        compiling = pool.submit(compile_and_check, way)
        assert inside.wait(HANG)
        forking.set()
        in_forks(child)
        compiling.result()


# Ctrl-C


@contextmanager
def ctrl_c():
    """Gives a function that presses it once the process has worked for another moment.

    The timer counts CPU time, so that a busy machine does not move the moment.
    """
    before = signal.signal(signal.SIGPROF, lambda *_: signal.raise_signal(signal.SIGINT))
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield partial(signal.setitimer, signal.ITIMER_PROF, 0.01)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
        signal.signal(signal.SIGINT, handler)


@pytest.mark.parametrize(
    ("compiler", "first"),
    [(partial(torch.compile, backend="fusewright"), 0.375), (fw.compile, 0.625)],
    ids=["torch.compile", "typed"],
)
def test_ctrl_c_stops_a_compilation_midway(compiler, first, monkeypatch):
    def many_kernels(x: fw.Tensor([64], torch.float32)):
        for i in range(24):
            x = (x * (first + i / 4096)).sin().cumsum(0) / 64
        return x

    def compile_interrupted(*args, **how):
        press()
        return native_compile(*args, **how)

    compiled, x, native_compile = compiler(many_kernels), torch.randn(64), _native.compile
    with on_one_core(), monkeypatch.context() as patch, ctrl_c() as press:
        patch.setattr(_native, "compile", compile_interrupted)
        compiled(x)
    before = fw.stats()
    assert_close(compiled(x), many_kernels(x))
    assert fw.stats().kernels_compiled > before.kernels_compiled, "it had run to its end"


@pytest.mark.parametrize("way", ["typed", "loaded"])
def test_ctrl_c_stops_a_loop(way, tmp_path):
    def count_down(n: fw.Tensor([], torch.int64)):
        return torch.while_loop(lambda n: n > 0, lambda n: (n - 1,), (n,))[0]

    compiled, rounds = compile_as(way, count_down, tmp_path), torch.tensor(2**62)
    assert compiled(torch.tensor(3)) == 0

    def child():
        with ctrl_c() as press:
            press()
            compiled(rounds)
        assert compiled(torch.tensor(3)) == 0

    in_forks(child)


# Memory


class MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def memory_in_use():
    """What malloc and Python have handed out is exact. Resident pages show all the rest."""
    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = MallocInfo
    gc.collect()
    libc.malloc_trim(0)
    counts = libc.mallinfo2().counts
    mapped, in_arenas = counts[4], counts[7]
    return np.array([mapped + in_arenas, sys.getallocatedblocks(), status("RssAnon")])


def growth(step, count):
    """In bytes from malloc, Python's objects and resident bytes, over half of the steps.

    It is the lesser half's: a leak shows in both, and a cache that fills shows in one.
    """
    readings = [memory_in_use()]
    for half in (range(count // 2), range(count // 2, count)):
        for i in half:
            step(i)
        readings.append(memory_in_use())
    halves = np.diff(readings, axis=0)
    print("each half's growth:", halves.tolist())
    return halves.min(axis=0)


def assert_flat(grown):
    allocated, objects, resident = grown
    assert allocated < 20_000
    assert objects < 100
    assert resident < 2**22


@pytest.mark.parametrize("count", [600, pytest.param(100_000, marks=pytest.mark.long)])
def test_calls_over_changing_shapes_keep_no_memory(served, count):
    ids, divisors = inputs(40, count + 2)
    wrong = torch.full([9], 500)

    def call(i):
        served.compiled(ids[: 2 + i % 37].clone(), divisors[: 2 + i].clone())
        if i % 10 == 0:
            with pytest.raises(IndexError):
                served.compiled(wrong, divisors[:5].clone())
        if i % 300 == 0:
            with num_threads(2):
                served.check()

    with num_threads(1):  # a team is slow where cores are shared
        assert_flat(growth(call, count))


def machine_code_bytes():
    gc.collect()
    maps = Path("/proc/self/maps").read_text()
    anonymous = re.findall(r"^(\w+)-(\w+) r-xp \w+ \S+ 0 *$", maps, re.M)
    return sum(int(end, 16) - int(start, 16) for start, end in anonymous)


@pytest.mark.parametrize("way", WAYS)
def test_a_dropped_program_frees_its_code(way, tmp_path):
    def fn(x: VECTOR):
        return x + 1

    torch.compiler.reset()
    before, compiled = machine_code_bytes(), compile_as(way, fn, tmp_path)
    compiled(torch.ones(3))
    held = machine_code_bytes()
    del compiled
    torch.compiler.reset()
    assert machine_code_bytes() == before < held


@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.long)])
def test_cycles_of_compiling_and_dropping_keep_no_memory(count, tmp_path):
    """From one trace, because PyTorch's caches keep a part of each."""
    fn, x = scaled_softmax(2), torch.randn(7)
    (first,) = fw.compile(fn).overloads.values()
    traced = SimpleNamespace(function=None, trace=lambda: first._runner.source)

    def cycle(_):
        program = fw.Program(Versions(traced, first._runner.options, None))
        program.save(tmp_path / "program.fw", targets=["host"])
        assert_close([program(x), fw.load(tmp_path / "program.fw")(x)], [fn(x)] * 2)

    assert_flat(growth(cycle, count))


@pytest.mark.long
def test_torch_compile_keeps_no_more_than_with_a_back_end_that_does_nothing():
    def cycle(backend, _):
        torch.compile(lambda x: x.softmax(0), backend=backend, dynamic=True)(torch.ones(7))
        torch.compiler.reset()

    theirs, ours = (growth(partial(cycle, name), 100) for name in ("aot_eager", "fusewright"))
    assert all(ours[:2] < 1.1 * theirs[:2])


# Large tensors

LARGE = 2**31 + 2**16
EDGES = [0, 2**31 - 1, 2**31, LARGE - 1]
MARKS = [3, 5, 7, 11]
BYTES = fw.Tensor([N], torch.int8)


@pytest.fixture
def marked():
    """Zeros, but for both ends and both sides of what 32 bits can count."""
    x = torch.zeros(LARGE, dtype=torch.int8)
    x[EDGES] = torch.tensor(MARKS, dtype=torch.int8)
    return x


def nonzeros(x):
    """Without a temporary of the same size."""
    (positions,) = x.flatten().nonzero().T
    return dict(zip(positions.tolist(), x.flatten()[positions].tolist(), strict=True))


@pytest.mark.long
@pytest.mark.parametrize("way", ["typed", "static"])
def test_more_elements_than_32_bits_can_count(way, marked):
    def run(fn, *args):
        if way == "static":
            return torch.compile(fn, backend="fusewright", options={"fallback": False})(*args)
        return compile_as(way, fn)(*args)

    def negate(x: BYTES):
        return -x

    def flip(x: BYTES):
        return x.flip(0)

    def cat(x: BYTES, y: fw.Tensor([M], torch.int8)):
        return torch.cat([y, x, y])

    def reduce(x: BYTES):
        return x.sum(), x.argmax(), (x == 0).sum()

    def by_axes(x: fw.Tensor([M, 256], torch.int8)):
        return x.amax(0), x.amax(1)

    def transpose(x: fw.Tensor([M, 256], torch.int8)):
        return x.T.contiguous()

    def gather(x: BYTES, index: fw.Tensor([M], torch.int64)):
        return x[index]

    def scan(x: BYTES):
        return x.cumsum(0, dtype=torch.int8)

    def matmul(x: fw.Tensor([M, 256], torch.int8), w: fw.Tensor([256, 16], torch.float32)):
        return x.float() @ w

    def outer(a: fw.Tensor([M, 2], torch.float32), b: fw.Tensor([2, N], torch.float32)):
        return (a @ b).to(torch.int8)

    def scatter(x: BYTES, index: fw.Tensor([M], torch.int64)):
        x[index] = 0

    marks, rows, index = nonzeros(marked), marked.view(-1, 256), torch.tensor(EDGES)
    assert nonzeros(run(negate, marked)) == {i: -x for i, x in marks.items()}
    assert nonzeros(run(flip, marked)) == {LARGE - 1 - i: x for i, x in marks.items()}
    joined = {0: 3, **{i + 2: x for i, x in marks.items()}, LARGE + 2: 3}
    assert nonzeros(run(cat, marked, marked[:2].clone())) == joined
    assert [*map(int, run(reduce, marked))] == [sum(MARKS), LARGE - 1, LARGE - len(MARKS)]
    assert_close(tuple(run(by_axes, rows)), by_axes(rows))
    turned = {i % 256 * len(rows) + i // 256: x for i, x in marks.items()}
    assert nonzeros(run(transpose, rows)) == turned
    assert run(gather, marked, index).tolist() == MARKS
    with pytest.raises(IndexError, match=f"index {LARGE} is out of range"):
        run(gather, marked, index + 1)
    assert run(scan, marked)[[*EDGES, -2]].tolist() == [3, 8, 15, 26, 15]

    w = torch.arange(1.0, 1 + 256 * 16).view(256, 16)
    products = run(matmul, rows, w)
    assert torch.equal(products[index // 256], matmul(rows[index // 256], w))
    assert products.count_nonzero() == len(MARKS) * 16
    a, b = torch.zeros(LARGE // 2**16, 2), torch.zeros(2, 2**16)
    a[-1, 0], b[0, -1] = 2, 3
    assert nonzeros(run(outer, a, b)) == {LARGE - 1: 6}

    run(scatter, marked, index[2:])
    assert nonzeros(marked) == dict(zip(EDGES[:2], MARKS, strict=False))


@pytest.mark.long
def test_positions_beyond_32_bits(marked):
    def find(x: BYTES):
        return x.nonzero()

    assert compile_as("typed", find)(marked).flatten().tolist() == EDGES
