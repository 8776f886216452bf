"""The GGUF container: typed metadata, a table of tensors, and then the tensors' bytes.

The `gguf` package's reader is not used. It makes an array of each string of the vocabulary, which
takes seconds and hundreds of megabytes, and it does not say which tensor is cut short or unknown.
"""

import math
import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._base.mistaken_files import refuse_mistaken

_MAGIC = b"GGUF"
_VERSIONS = (2, 3)
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_SPLIT_NAME = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")


@dataclass(frozen=True)
class StoredTensor:
    name: str
    type: str
    shape: tuple[int, ...]
    """In PyTorch's order, which is the reverse of ggml's."""
    path: Path
    start: int
    row_bytes: int

    @property
    def size(self) -> int:
        return math.prod(self.shape[:-1]) * self.row_bytes

    def rows(self) -> Tensor:
        """Its bytes, as [..., row_bytes]. They are read, since mapped pages would stay resident."""
        data = np.fromfile(self.path, np.uint8, self.size, offset=self.start)
        return torch.from_numpy(data).view(*self.shape[:-1], self.row_bytes)


def part_names(name: str) -> list[str]:
    """The names of all the files of a split model, given that of any one."""
    if not (split := _SPLIT_NAME.fullmatch(name)) or not int(split[2]):
        return [name]
    return [f"{split[1]}-{i + 1:05}-of-{split[2]}.gguf" for i in range(int(split[2]))]


def read(parts: list[Path]) -> tuple[dict[str, Any], dict[str, StoredTensor]]:
    """The metadata, which is in the first part, and the tensors of all."""
    headers = [_read_part(path) for path in parts]
    for number, (path, (metadata, _)) in enumerate(zip(parts, headers, strict=True)):
        place, count = metadata.get("split.no", 0), metadata.get("split.count") or 1
        if (place, count) != (number, len(parts)):
            raise InvalidInputError(
                f"{path} holds part {place + 1} of {count}, but its name makes it part "
                f"{number + 1} of {len(parts)}"
            )
    return headers[0][0], {each.name: each for _, tensors in headers for each in tensors}


def _read_part(path: Path) -> tuple[dict[str, Any], list[StoredTensor]]:
    refuse_mistaken(path, "GGUF")
    with path.open("rb") as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InvalidInputError(f"{path} is not a GGUF file: it does not start with 'GGUF'")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                return _Header(path, data).read()
            except (struct.error, TypeError, ValueError, RecursionError) as error:
                cause = "its header is cut short" if isinstance(error, struct.error) else error
                raise InvalidInputError(f"{path} is damaged: {cause}") from error


class _Header:
    def __init__(self, path: Path, data: mmap.mmap) -> None:
        self._path, self._data, self._position = path, data, len(_MAGIC)

    def read(self) -> tuple[dict[str, Any], list[StoredTensor]]:
        version, tensor_count, key_count = self._take("IQQ")
        if version not in _VERSIONS:
            kind = f"of version {version}" if version & 0xFFFF else "big-endian"
            raise UnsupportedError(f"{self._path} is {kind}, expected little-endian GGUF 2 or 3")
        metadata = {self._string(): self._value(*self._take("I")) for _ in range(key_count)}
        entries = [self._entry() for _ in range(tensor_count)]
        alignment = metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
        if alignment < 1:
            raise ValueError(f"its alignment is {alignment}")
        base = self._position + -self._position % alignment
        return metadata, [self._locate(base, *entry) for entry in entries]

    def _take(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._position)
        self._position += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> str:
        [length] = self._take("Q")
        return str(self._take(f"{length}s")[0], "utf-8", "replace")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind == _ARRAY:
            element, count = self._take("IQ")
            return [self._value(element) for _ in range(count)]
        if kind not in _SCALARS:
            raise ValueError(f"its metadata has a value of the unknown type {kind}")
        return self._take(_SCALARS[kind])[0]

    def _entry(self) -> tuple[str, tuple[int, ...], int, int]:
        name, [rank] = self._string(), self._take("I")
        *sizes, kind, offset = self._take(f"{rank}QIQ")
        return name, tuple(reversed(sizes)) or (1,), kind, offset

    def _locate(
        self, base: int, name: str, shape: tuple[int, ...], number: int, offset: int
    ) -> StoredTensor:
        if number not in gguf.GGML_QUANT_SIZES:
            raise UnsupportedError(f"{name} of {self._path} has the unknown type {number}")
        kind = gguf.GGMLQuantizationType(number)
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        if shape[-1] % weights:
            raise ValueError(f"{name} has rows of {shape[-1]}, in {kind.name} blocks of {weights}")
        row_bytes = shape[-1] // weights * size
        tensor = StoredTensor(name, kind.name, shape, self._path, base + offset, row_bytes)
        if tensor.start + tensor.size > len(self._data):
            raise ValueError(f"it ends before the last byte of {name}")
        return tensor
