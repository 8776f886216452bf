"""What the files of a checkpoint hold, by their headers alone."""

from pathlib import Path

import torch
from transformers.modeling_utils import load_state_dict

from fusewright._base.errors import InvalidInputError
from fusewright._base.mistaken_files import refuse_lfs_pointer, refuse_mistaken
from fusewright._quantize.checkpoint import refuse_undescribed_codes


def weight_files(folder: Path) -> list[Path]:
    """The weight files that transformers would read."""
    for pattern in ("model.safetensors", "model-*.safetensors", "pytorch_model*.bin"):
        if found := sorted(folder.glob(pattern)):
            return found
    return []


def refuse_mistaken_weights(folder: Path) -> None:
    for file in weight_files(folder):
        if file.suffix == ".safetensors":
            refuse_mistaken(file, "safetensors")
        else:
            refuse_lfs_pointer(file)


def refuse_codes(folder: Path) -> None:
    """Refuse 8-bit weights in a checkpoint loaded as float: the libraries would just cast them."""
    dtypes: dict[str, torch.dtype] = {}
    for file in weight_files(folder):
        try:
            tensors = load_state_dict(file, map_location="meta")
        except Exception as error:  # each format has its own exception types
            raise InvalidInputError(f"{file} is damaged: {error}") from error
        dtypes |= {name: x.dtype for name, x in tensors.items() if isinstance(x, torch.Tensor)}
    refuse_undescribed_codes(str(folder), dtypes)
