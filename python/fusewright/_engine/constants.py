"""What a graph computes from its frozen inputs alone, such as packed weights. See src/frozen."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from fusewright import _native
from fusewright._base.disk_cache import disk_cache
from fusewright._loaded.pytorch import native_torch
from fusewright._torch.dtypes import DTYPES
from fusewright._torch.private import disable_current_modes


def narrowest_dtypes(
    inputs: Sequence[Any] | Mapping[int, Any], numbers: Iterable[int]
) -> dict[int, str]:
    """For each of those inputs, the narrowest dtype that holds all of its values."""
    return {number: _native.narrowest_dtype(native_torch(), inputs[number]) for number in numbers}


def with_constants(compilation: _native.Compilation, inputs: list[Any]) -> list[Any]:
    """The inputs of the compilation's Program, given those of the graph."""
    if compilation.preparation is None:
        return inputs
    prepare = Preparer(compilation.preparation)
    return prepare.program_inputs(inputs, prepare(inputs))


class Preparer:
    """Computes a compilation's constants as tensors, for any set of weights."""

    def __init__(self, preparation: _native.Preparation) -> None:
        self._native = _native.Preparer(preparation, disk_cache())
        self.sources = self._native.sources
        self.program_inputs = self._native.program_inputs

    def __call__(self, inputs: list[Any]) -> list[torch.Tensor]:
        with disable_current_modes():
            constants = self._native.run(native_torch(), inputs)
            return [data.view(DTYPES[dtype]).view(shape) for data, dtype, shape in constants]
