"""The files of a checkpoint, in a folder or on the hub."""

import json
from os import PathLike, fspath
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from fusewright._errors import InvalidInputError

SINGLE = "model.safetensors"
INDEX = "model.safetensors.index.json"


class Checkpoint:
    """Fetches a file only when it is asked for, so a config can be refused before any weights."""

    def __init__(self, name_or_folder: str | PathLike[str]) -> None:
        self.name = fspath(name_or_folder)
        self._folder = Path(self.name).expanduser()
        self._shards: dict[str, Any] = {}  # for each tensor, the open file that holds it

    def find(self, file: str) -> Path | None:
        if self._folder.is_dir():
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
        return path

    def json(self, file: str) -> dict[str, Any]:
        try:
            content = json.loads(self.require(file).read_bytes())
        except ValueError as error:
            raise InvalidInputError(f"{file} of {self.name!r} is damaged: {error}") from error
        if not isinstance(content, dict):
            raise InvalidInputError(f"{file} of {self.name!r} is damaged: it holds no object")
        return content

    def open_tensors(self) -> list[str]:
        """Open every shard, and return the names of the tensors."""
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
