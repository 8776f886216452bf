"""The files of a checkpoint, in a folder or on the hub."""

import json
from collections.abc import Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fusewright._base.errors import InvalidInputError
from fusewright._base.mistaken_files import refuse_mistaken
from fusewright._quantize.scheme import CODE_TYPES, type_name

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
PACKED = ("weight_packed", "qweight", "weight_words")  # each takes the place of "weight"
SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"
_KINDS = {".safetensors": "safetensors", ".gguf": "GGUF"}


class Checkpoint:
    """Fetches a file only when it is asked for, so a config can be refused before any weights."""

    def __init__(self, name_or_folder: str | PathLike[str]) -> None:
        self.name = fspath(name_or_folder)
        self._folder = Path(self.name).expanduser()
        if self._folder.is_file():
            refuse_mistaken(self._folder, "a folder from save_pretrained")
            raise InvalidInputError(
                f"{self.name} is a file, expected a checkpoint's folder or GGUF"
            )
        self.is_local = self._folder.is_dir()
        self._shards: dict[str, Any] = {}  # for each tensor, the open file that holds it

    def find(self, file: str) -> Path | None:
        if self.is_local:
            return self._folder / file if (self._folder / file).is_file() else None
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, file))
        except (OSError, ValueError, errors.EntryNotFoundError) as error:
            # Offline, a file that the repository lacks looks the same as one that is not cached.
            if isinstance(error, errors.EntryNotFoundError) and file != "config.json":
                return None
            raise InvalidInputError(
                f"{self.name!r} is not a folder, and the hub does not give its {file}: {error}"
            ) from error

    def require(self, file: str) -> Path:
        path = self.find(file)
        if path is None:
            raise InvalidInputError(f"the checkpoint {self.name!r} has no {file}")
        refuse_mistaken(path, _KINDS.get(path.suffix, "JSON"))
        return path

    def json(self, file: str) -> dict[str, Any]:
        try:
            content = json.loads(self.require(file).read_bytes())
        except ValueError as error:
            raise InvalidInputError(f"{file} of {self.name!r} is damaged: {error}") from error
        if not isinstance(content, dict):
            raise InvalidInputError(f"{file} of {self.name!r} is damaged: it holds no object")
        return content

    def has_tensors(self) -> bool:
        return bool(self.find(SINGLE) or self.find(INDEX))

    def open_tensors(self) -> list[str]:
        """Open every shard, and return the names of the tensors."""
        if self.is_local and not self.has_tensors():
            for pickled in sorted(self._folder.glob("pytorch_model*.bin")):
                refuse_mistaken(pickled, SINGLE)
        files = [SINGLE]
        if self.find(SINGLE) is None and self.find(INDEX) is not None:
            shards = self.json(INDEX).get("weight_map")
            if not isinstance(shards, dict) or not all(
                isinstance(file, str) and Path(file).name == file for file in shards.values()
            ):
                raise InvalidInputError(
                    f"{INDEX} of {self.name!r} is damaged: its weight_map should name files "
                    f"beside it"
                )
            files = sorted(set(shards.values()))
        for file in files:
            try:
                shard: Any = safe_open(self.require(file), framework="pt")
            except (SafetensorError, OSError) as error:
                raise InvalidInputError(f"{file} of {self.name!r} is damaged: {error}") from error
            self._shards |= dict.fromkeys(shard.keys(), shard)
        return list(self._shards)

    def tensor(self, key: str) -> Tensor:
        """A view of the mapped file, which costs nothing until it is read."""
        tensor: Tensor = self._shards[key].get_tensor(key)
        return tensor


def refuse_undescribed_codes(checkpoint: str, dtypes: Mapping[str, torch.dtype]) -> None:
    """Refuse quantized weights that have no quantization_config. FP8 without scales is a float."""
    for key, dtype in dtypes.items():
        is_integer = dtype in (torch.int8, torch.uint8)
        has_scales = f"{key}_scale" in dtypes or f"{key}_scale_inv" in dtypes
        is_codes = is_integer or (has_scales and dtype in CODE_TYPES)
        if (key.endswith("weight") and is_codes) or key.rpartition(".")[2] in PACKED:
            raise InvalidInputError(
                f"{key} of {checkpoint!r} holds quantized {type_name(dtype)} codes, but no "
                f"quantization_config describes them, so they would be read as float weights. "
                f"Build the model, quantize it as it was, and give it the tensors with "
                f"load_state_dict"
            )
