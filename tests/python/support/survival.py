"""Programs that are compiled in each way, and the threads and forks that call them."""

import multiprocessing
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim, export
from torch.testing import assert_close

import fusewright as fw
from support.harness import Wrap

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


def status(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def scaled_softmax(scale):
    def fn(x: VECTOR):
        return F.silu(x * scale).softmax(0).add_(1)

    return fn
