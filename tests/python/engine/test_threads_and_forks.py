"""Calls and compilations from many threads, on few cores, and across forks."""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import fusewright as fw
from fusewright import _native
from support.survival import (
    HANG,
    VECTOR,
    at_once,
    block,
    compile_as,
    exported,
    fresh_start,
    in_forks,
    num_threads,
    on_one_core,
    same_bits,
    saved,
    scaled_softmax,
    served,
)

pytestmark = pytest.mark.usefixtures("uncached_llvm")
__all__ = ["fresh_start", "served"]  # the fixtures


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


def test_threads_compile_different_programs():
    def compile_and_call(subject):
        return fw.compile(subject, fallback=False)(x)

    x, functions = torch.randn(7), [scaled_softmax(scale) for scale in range(2, 6)]
    subjects = [*map(exported, functions[:3]), functions[3]]
    actual = at_once([partial(compile_and_call, subject) for subject in subjects])
    assert_close(actual, [fn(x) for fn in functions])
    assert not torch.compiler.is_compiling()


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
