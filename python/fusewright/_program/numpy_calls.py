"""Calls with NumPy arrays in the place of tensors. As from a loaded file, arrays then come back."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fusewright._loaded.arrays import NUMPY, numpy_dtype, short_name
from fusewright._torch.dtypes import DTYPES
from fusewright._torch.private import pytree, version_of


def has_arrays(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return pytree.tree_any(lambda x: isinstance(x, np.ndarray), (args, kwargs))


def call_on_arrays(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    leaves, spec = pytree.tree_flatten((args, kwargs))
    arrays = {id(x): x for x in leaves if isinstance(x, np.ndarray)}
    with torch.inference_mode(False), torch.no_grad():  # so that versions are counted
        tensors = {key: _as_tensor(x) for key, x in arrays.items()}
        args, kwargs = spec.unflatten([tensors.get(id(x), x) for x in leaves])
        result = function(*args, **kwargs)
    for key, x in tensors.items():
        if version_of(x) and x.data_ptr() != arrays[key].ctypes.data:
            arrays[key][...] = _as_array(x)  # NumPy refuses, if it is read-only
    has_tensors = any(isinstance(x, torch.Tensor) for x in leaves)
    return result if has_tensors else pytree.tree_map_only(torch.Tensor, _as_array, result)


def _as_tensor(x: np.ndarray[Any, Any]) -> torch.Tensor:
    dense = NUMPY.dense(x, "") if x.flags.writeable else np.array(NUMPY.dense(x, ""))
    if dense.dtype.kind != "V":
        return torch.from_numpy(dense)
    dtype = DTYPES[short_name(dense.dtype.name, "an array")]  # one of ml_dtypes'
    return torch.from_numpy(dense.view(f"i{dense.itemsize}")).view(dtype)


def _as_array(x: torch.Tensor) -> np.ndarray[Any, Any]:
    if x.is_floating_point() and x.dtype not in (torch.float16, torch.float32, torch.float64):
        bits = x.detach().view(torch.int16 if x.itemsize == 2 else torch.int8)
        return bits.numpy().view(numpy_dtype(str(x.dtype).removeprefix("torch.")))
    return x.numpy(force=True)
