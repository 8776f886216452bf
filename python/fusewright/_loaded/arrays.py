"""NumPy arrays and torch tensors, as a loaded program takes and makes them."""

import functools
import importlib
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from fusewright import _native
from fusewright._base.dtypes import LONG_NAMES, SHORT_NAMES
from fusewright._base.errors import (
    InvalidInputError,
    OverlapError,
    UnsupportedError,
    raise_if_out_of_memory,
)
from fusewright._base.torch_release import is_torch_supported

_SEEDS = 2**62


class Library(Protocol):
    def dense(self, x: Any, name: str) -> Any:
        """Row-major and aligned. That is `x` itself, unless it has to be a copy."""

    def locate(self, x: Any) -> tuple[int, str]:
        """The array's address, and the name of its dtype."""

    def byte_strides(self, x: Any) -> Sequence[int]: ...
    def is_writable(self, x: Any) -> bool: ...
    def write_back(self, x: Any, dense: Any) -> None: ...
    def allocate(self, dtype: str, shape: tuple[int, ...]) -> tuple[Any, int]: ...
    def draw_seed(self) -> int: ...


class _NumPy:
    def dense(self, x: Any, name: str) -> Any:
        if x.dtype.isnative and x.flags.c_contiguous and x.flags.aligned:
            return x
        return np.array(x, dtype=x.dtype.newbyteorder("="), order="C")

    def locate(self, x: Any) -> tuple[int, str]:
        return x.ctypes.data, x.dtype.name

    def byte_strides(self, x: Any) -> Sequence[int]:
        return tuple(x.strides)

    def is_writable(self, x: Any) -> bool:
        return bool(x.flags.writeable)

    def write_back(self, x: Any, dense: Any) -> None:
        if dense is not x:
            x[...] = dense

    def allocate(self, dtype: str, shape: tuple[int, ...]) -> tuple[Any, int]:
        try:
            x = np.empty(shape, numpy_dtype(LONG_NAMES[dtype]))
        except (MemoryError, ValueError) as error:
            raise_if_out_of_memory(error, shape)
            raise
        return x, x.ctypes.data

    def draw_seed(self) -> int:
        return int(np.random.randint(_SEEDS))


class _Torch:
    @property
    def _torch(self) -> Any:
        return sys.modules["torch"]

    @functools.cached_property
    def _private(self) -> ModuleType:
        return importlib.import_module("fusewright._loaded.pytorch")

    @functools.cached_property
    def _host(self) -> _native.Torch | None:
        return self._private.native_torch() if is_torch_supported() else None

    def native_host(self, x: object) -> _native.Torch | None:
        """What lets the bindings take tensors as they are, if `x` is one and nothing traces it."""
        torch = sys.modules.get("torch")
        is_usable = torch and isinstance(x, torch.Tensor) and not self._private.is_being_recorded()
        return self._host if is_usable else None

    def dense(self, x: Any, name: str) -> Any:
        if not x.is_cpu or x.layout != self._torch.strided or x.is_nested:
            raise InvalidInputError(f"{name} is not a dense tensor on the CPU")
        if x.requires_grad and self._torch.is_grad_enabled():
            raise UnsupportedError(
                f"{name} requires grad, but a saved program records no gradients: "
                "detach it, or call under torch.no_grad()"
            )
        return x.resolve_neg().contiguous()

    def locate(self, x: Any) -> tuple[int, str]:
        return x.data_ptr(), str(x.dtype).removeprefix("torch.")

    def byte_strides(self, x: Any) -> Sequence[int]:
        return [step * x.itemsize for step in x.stride()]

    def is_writable(self, x: Any) -> bool:
        return True

    def write_back(self, x: Any, dense: Any) -> None:
        if dense is not x:
            x.copy_(dense)
        self._torch.autograd.graph.increment_version(x)

    def allocate(self, dtype: str, shape: tuple[int, ...]) -> tuple[Any, int]:
        if self._private.is_being_recorded():
            raise UnsupportedError("PyTorch cannot trace through a saved program")
        torch = self._torch
        try:
            x = torch.empty(shape, dtype=getattr(torch, LONG_NAMES[dtype]), device="cpu")
        except RuntimeError as error:
            raise_if_out_of_memory(error, shape)
            raise
        return x, x.data_ptr()

    def draw_seed(self) -> int:
        return int(self._torch.randint(_SEEDS, (), device="cpu"))


NUMPY: Library = _NumPy()
TORCH = _Torch()


def library_of(x: object, name: str) -> Library:
    if isinstance(x, np.ndarray):
        return NUMPY
    if (torch := sys.modules.get("torch")) and isinstance(x, torch.Tensor):
        return TORCH
    raise InvalidInputError(f"{name} is a {type(x).__name__}, expected a NumPy array or a tensor")


def require_writable(name: str, arrays: Mapping[str, Any]) -> None:
    """Check an array that the program changes. The runtime sees only a copy of a strided one."""
    x, complaint = arrays[name], f"the program changes {name}"
    library = library_of(x, name)
    if not library.is_writable(x):
        raise InvalidInputError(f"{complaint}, which is read-only")
    steps = zip(x.shape, library.byte_strides(x), strict=True)
    if 0 not in x.shape and any(step == 0 and size > 1 for size, step in steps):
        raise InvalidInputError(f"{complaint}, whose elements share memory")
    names = list(arrays)
    views = [_view(y, other) for other, y in arrays.items()]
    if pair := _native.find_overlap(views, [names.index(name)]):
        raise OverlapError(f"{complaint}, whose memory overlaps that of {names[pair[1]]}")


def _view(x: Any, name: str) -> tuple[int, int, Sequence[int], Sequence[int], int]:
    library = library_of(x, name)
    return library.locate(x)[0], x.itemsize, x.shape, library.byte_strides(x), 1


def short_name(dtype: str, name: str) -> str:
    if dtype not in SHORT_NAMES:
        raise InvalidInputError(f"{name} has the dtype {dtype}, which no saved program takes")
    return SHORT_NAMES[dtype]


def numpy_dtype(name: str) -> np.dtype[Any]:
    if hasattr(np, name) or name == "bool":
        return np.dtype(name)
    try:
        importlib.import_module("ml_dtypes")  # it adds the names
    except ImportError:
        raise UnsupportedError(f"NumPy has no {name}: install ml_dtypes") from None
    return np.dtype(name)


def from_number(x: object, dtype: str, name: str) -> object:
    """An array of rank 0 for a number that the dtype can hold. Anything else stays as it is."""
    if isinstance(x, np.generic):
        return np.asarray(x)
    if not isinstance(x, int | float):
        return x
    kind = bool if dtype == "bool" else float if "float" in dtype else int
    if type(x) is kind or (kind, type(x)) == (float, int):
        try:
            return np.array(x, numpy_dtype(dtype))
        except OverflowError:
            pass
    raise InvalidInputError(f"{name} is {x!r}, expected a value of {dtype}")
