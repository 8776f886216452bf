"""The process outlives errors, limits and Ctrl-C."""

import resource
import signal
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import fusewright as fw
from fusewright import _native
from support.survival import (
    VECTOR,
    WAYS,
    at_once,
    compile_as,
    fresh_start,
    in_forks,
    inputs,
    num_threads,
    on_one_core,
    same_bits,
    served,
    status,
)

pytestmark = pytest.mark.usefixtures("uncached_llvm")
__all__ = ["fresh_start", "served"]  # the fixtures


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
