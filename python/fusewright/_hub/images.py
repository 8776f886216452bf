"""The inputs of an image model, and the trials that check its export."""

import json
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub.recipe import Inputs, OnePass, Recipe, Reference, Trial
from fusewright._hub.repository import Repository

_PICTURE_SIDE = 96


def recipe(repository: Repository, module: OnePass, metadata: dict[str, str]) -> Recipe:
    config, settings = module.model.config, repository.image_settings()
    channels = getattr(config, "num_channels", 3)
    if settings:
        metadata = metadata | {"preprocessor": json.dumps(settings)}
    if processor := repository.load_image_processor():
        pixels = _processed(processor, channels)
    else:
        shape = 3, channels, *_size(config, settings)
        pixels = torch.randn(shape, generator=torch.Generator().manual_seed(0))

    batches = [{"pixel_values": pixels[:rows].clone()} for rows in (1, 3, 2)]
    trials = [Trial(batch, partial(module, **batch)) for batch in batches[:2]]
    reference = Reference(type(module.model).__name__, trials)
    return Recipe(module, Inputs(batches[2], {0: Dim("batch", min=1)}), reference, metadata)


def _processed(processor: Any, channels: int) -> Tensor:
    """Three square pictures, as the library's image processor hands them to the model."""
    shape = 3, _PICTURE_SIDE, _PICTURE_SIDE, channels
    pictures = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    batch = processor(list(pictures), input_data_format="channels_last", return_tensors="pt")
    pixels: Tensor = batch["pixel_values"]
    if pixels.dim() != 4 or len(pixels) != len(pictures):
        raise UnsupportedError(f"its image processor makes {list(pixels.shape)} of three images")
    return pixels.float().contiguous()


def _size(config: Any, settings: dict[str, Any]) -> tuple[int, int]:
    """The image's height and width after preprocessing."""
    crop = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    match crop or settings.get("size") or getattr(config, "image_size", None):
        case {"height": height, "width": width} | [height, width]:
            return height, width
        case {"shortest_edge": side} | int(side):
            return side, side
    raise InvalidInputError("neither preprocessor_config.json nor config.json has an image size")
