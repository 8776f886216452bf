"""A GGUF model: its files, its settings and its table of tensors, all checked."""

from pathlib import Path, PurePosixPath

import torch

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.checkpoint import Checkpoint
from fusewright._quantize.formats import gguf_configs, gguf_file
from fusewright._quantize.formats.ggml_blocks import FLOAT_TYPES, READERS


class GgufModel:
    """`name` is a file, or "owner/repository/file" on the hub. Any part names a split model."""

    def __init__(self, name: str) -> None:
        self.name, self.parts = name, _find_parts(name)
        self.metadata, self.tensors = gguf_file.read(self.parts)
        for each in self.tensors.values():
            if each.type not in READERS and each.type not in FLOAT_TYPES:
                raise UnsupportedError(
                    f"{each.name} of {each.path} has the type {each.type}, expected one of "
                    f"{', '.join([*READERS, *FLOAT_TYPES])}"
                )
        self.is_quantized = any(each.type in READERS for each in self.tensors.values())
        ropes = [self.tensors.pop(key) for key in gguf_configs.ROPE_TENSORS if key in self.tensors]
        description = gguf_configs.Description(
            self.metadata,
            {key: each.shape for key, each in self.tensors.items()},
            {each.name: each.rows().view(torch.float32) for each in ropes},
        )
        self.architecture = description.architecture
        try:
            self.settings = gguf_configs.settings_of(description)
        except (InvalidInputError, UnsupportedError) as error:
            raise type(error)(f"{name} cannot be read: {error}") from None
        except (TypeError, ZeroDivisionError) as error:
            raise InvalidInputError(f"the metadata of {name} is damaged: {error}") from error


def _find_parts(name: str) -> list[Path]:
    path, pieces = Path(name).expanduser(), PurePosixPath(name).parts
    if path.is_file():
        place, folder = Checkpoint(path.parent), PurePosixPath()
    elif len(pieces) > 2 and not name.startswith(("/", ".", "~")) and not path.parent.exists():
        place, folder = Checkpoint("/".join(pieces[:2])), PurePosixPath(*pieces[2:-1])
    else:
        raise InvalidInputError(f"there is no file {name}")
    return [place.require(str(folder / part)) for part in gguf_file.part_names(path.name)]
