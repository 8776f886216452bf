"""Memory stays flat over calls and compilations."""

import ctypes
import gc
import re
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from fusewright._program.versions import Versions
from support.survival import (
    VECTOR,
    WAYS,
    compile_as,
    fresh_start,
    inputs,
    num_threads,
    scaled_softmax,
    served,
    status,
)

pytestmark = pytest.mark.usefixtures("uncached_llvm")
__all__ = ["fresh_start", "served"]  # the fixtures


class MallocInfo(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]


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
    traced = SimpleNamespace(function=None, trace=lambda noticed: first._runner.source)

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
