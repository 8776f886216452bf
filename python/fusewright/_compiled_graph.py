"""The call path: everything here runs on every call."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewright import _native
from fusewright._importer.dtypes import DTYPE_NAMES
from fusewright._importer.importer import ImportedGraph

_CPU = torch.device("cpu")
_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}


def _allocate(dtype: str, shape: list[int], strides: list[int]) -> torch.Tensor:
    return torch.empty_strided(shape, strides, dtype=_DTYPES[dtype], device=_CPU)


class CompiledGraph:
    def __init__(self, imported: ImportedGraph, compilation: _native.Compilation) -> None:
        # On the instance, because AOTAutograd's wrappers copy only its __dict__.
        self._boxed_call = True
        self._executable = _native.Executable(compilation, torch.Tensor.__dlpack_c_exchange_api__)
        self._inputs = imported.inputs
        self._callees = imported.callees
        self._epilogue = imported.epilogue

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        tensors, sizes = self._inputs(arguments)
        threads = torch.get_num_threads()
        outputs = self._executable.run(tensors, sizes, _allocate, self._callees, threads)
        return self._epilogue(arguments, outputs) if self._epilogue else outputs
