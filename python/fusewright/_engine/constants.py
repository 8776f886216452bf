"""What a graph computes from its frozen inputs alone: packed weights and folded scales, say."""

import contextlib
import itertools
import math
import mmap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from fusewright import _native
from fusewright._base.disk_cache import disk_cache
from fusewright._base.errors import OutOfMemoryError
from fusewright._engine.executable import load
from fusewright._torch.dtypes import DTYPE_NAMES, DTYPES
from fusewright._torch.private import disable_current_modes

_ALIGNMENT = 64
_GLANCE = 256  # elements, which settle it for nearly every weight


Inputs: TypeAlias = Sequence[Any] | Mapping[int, Any]


def narrowest_dtypes(inputs: Inputs, numbers: Iterable[int]) -> dict[int, str]:
    """For each of those inputs, the narrowest dtype that holds all of its values."""
    with disable_current_modes():
        return {number: DTYPE_NAMES[_narrowest(inputs[number].detach())] for number in numbers}


def with_constants(compilation: _native.Compilation, inputs: list[Any]) -> list[Any]:
    """What its Program takes, given the graph's inputs."""
    if compilation.preparation is None:
        return inputs
    prepare = Preparer(compilation.preparation)
    return prepare.program_inputs(inputs, prepare(inputs))


def _narrowest(x: torch.Tensor) -> torch.dtype:
    if x.dtype != torch.float32 or x.dim() < 2 or x.numel() == 0:
        return x.dtype
    parts = x[(0,) * (x.dim() - 1)][:_GLANCE], x
    halves = torch.bfloat16, torch.float16
    return next((t for t in halves if all(_fits(part, t) for part in parts)), x.dtype)


def _fits(x: torch.Tensor, dtype: torch.dtype) -> bool:
    """By the bits: to a worker thread that flushes subnormals, they equal zero."""
    return x.to(dtype).float().view(torch.int32).equal(x.view(torch.int32))


class Preparer:
    """Makes a compilation's constants, for any set of weights."""

    def __init__(self, preparation: _native.Preparation) -> None:
        self.sources, self._kept = preparation.sources, preparation.kept
        self._types = [(DTYPES[dtype], shape) for _, dtype, shape in preparation.constants]
        host = _native.Target("host")
        self._executable = load(
            _native.compile(preparation.graph, host, [], [], True, None, disk_cache(), {})
        )

    def __call__(self, inputs: Inputs) -> list[torch.Tensor]:
        with disable_current_modes():
            constants = _allocate(self._types)
        self._executable.run([*(inputs[number] for number in self.sources), *constants], [], [])
        return constants

    def program_inputs(self, inputs: Sequence[Any], constants: list[torch.Tensor]) -> list[Any]:
        count = len(inputs)
        return constants + [inputs[number] for number in self._kept if number < count]


def _allocate(types: Sequence[tuple[torch.dtype, Sequence[int]]]) -> list[torch.Tensor]:
    """In one mapping, which can have huge pages."""
    counts = [math.prod(shape) for _, shape in types]
    lengths = (dtype.itemsize * count for (dtype, _), count in zip(types, counts, strict=True))
    *starts, total = 0, *itertools.accumulate(n + -n % _ALIGNMENT for n in lengths)
    try:
        memory = mmap.mmap(-1, max(total, 1), mmap.MAP_PRIVATE)
    except OSError as error:
        raise OutOfMemoryError(f"cannot allocate {total} bytes for frozen weights") from error
    with contextlib.suppress(OSError):  # a hint, which the system may turn down
        memory.madvise(mmap.MADV_HUGEPAGE)
    return [
        torch.frombuffer(memory, dtype=dtype, count=count, offset=start).view(shape)
        for (dtype, shape), count, start in zip(types, counts, starts, strict=True)
    ]
