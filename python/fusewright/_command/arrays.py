"""Files of arrays: .npy, .npz and safetensors. Nothing is ever unpickled."""

import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.lib import format as npy
from safetensors import deserialize
from safetensors.numpy import save

from fusewright._base.causes import cause_of
from fusewright._base.errors import InvalidInputError
from fusewright._base.mistaken_files import refuse_mistaken
from fusewright._loaded.arrays import numpy_dtype

Array: TypeAlias = np.ndarray[Any, Any]

_SAFETENSORS_TYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}


def is_foreign(dtype: str) -> bool:
    """Whether NumPy lacks the dtype, so that its files store it as untyped bytes."""
    return dtype.startswith(("bfloat", "float8"))


def read(path: Path) -> Array | dict[str, Array]:
    """Read arrays, as C-contiguous and in native byte order. The content decides the format."""
    formats = "a .npy, .npz or safetensors file"
    refuse_mistaken(path, formats)
    with path.open("rb") as file:
        try:
            if reader := reader_for(file.peek(16)):
                return reader(file)
        except Exception as error:  # each format's reader has its own exception types
            raise InvalidInputError(f"{path}: {cause_of(error)}") from error
    raise InvalidInputError(f"{path} is not {formats}")


def reader_for(start: bytes) -> Callable[[Any], Array | dict[str, Array]] | None:
    """For a file with these first bytes."""
    if start.startswith(npy.MAGIC_PREFIX):
        return _read_npy
    if start[8:9] == b"{":
        return _read_safetensors
    return _read_npz if start.startswith(b"PK") else None


def _read_npy(file: Any) -> Array:
    array = npy.read_array(file, allow_pickle=False)
    return array.astype(array.dtype.newbyteorder("="), order="C", copy=False)


def _read_npz(file: BinaryIO) -> dict[str, Array]:
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        return {name.removesuffix(".npy"): _read_npy(archive.open(name)) for name in names}


def _read_safetensors(file: BinaryIO) -> dict[str, Array]:
    # safetensors.numpy.load lacks the 8-bit floats.
    arrays = {}
    for name, entry in deserialize(file.read()):  # type: ignore[no-untyped-call]
        if (dtype := _SAFETENSORS_TYPES.get(entry["dtype"])) is None:
            raise InvalidInputError(f"{name} is of type {entry['dtype']}, which no program takes")
        arrays[name] = np.frombuffer(entry["data"], numpy_dtype(dtype)).reshape(entry["shape"])
    return arrays


def check_format(path: Path, count: int) -> None:
    if path.suffix not in (".npy", ".npz", ".safetensors"):
        raise InvalidInputError(f"{path}: expected a name that ends in .npy, .npz or .safetensors")
    if path.suffix == ".npy" and count != 1:
        raise InvalidInputError(
            f"{path}: a .npy file holds one array, but there are {count}: use .npz or .safetensors"
        )


def write(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write arrays in the format of the path's suffix, which has passed `check_format`."""
    if path.suffix == ".safetensors":
        path.write_bytes(save({name: np.asarray(x, order="C") for name, x in arrays.items()}))
    elif path.suffix == ".npz":
        # np.savez would take an array named "file" for its own argument.
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_npy(member, array)
    else:
        with path.open("wb") as file:
            _write_npy(file, *arrays.values())


def _write_npy(file: Any, array: Array) -> None:
    plain = array.view(f"V{array.itemsize}") if is_foreign(array.dtype.name) else array
    npy.write_array(file, plain, allow_pickle=False)
