"""The inputs of an image model, its preprocessing, and the trials that check its export."""

import json
from dataclasses import asdict, dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from fusewright._base.errors import Error, InvalidInputError, UnsupportedError
from fusewright._frontends.direct.signature import Dim
from fusewright._hub.recipe import Entry, Inputs, OnePass, Recipe, Reference, Trial
from fusewright._hub.repository import Repository
from fusewright._hub.tasks import DETECTION, IMAGES

# Heights and widths: wide, tall, and so long that a limit on the longer edge applies.
_SHAPES = (96, 131), (230, 175), (61, 200)
# The bounds of a size that varies. Networks halve an image about five times.
_LEAST_SIDE, _OTHER_SIZES = 64, ((64, 64), (101, 75))
# From this size on, a processor with a `crop_pct` resizes to a square, and does not crop.
_UNCROPPED_SIDE = 384


@dataclass(frozen=True)
class Pictures:
    """How an image model is fed."""

    entry: Entry
    trials: list[Trial]
    metadata: dict[str, str]
    assets: dict[str, bytes]


class _AnySize(nn.Module):
    """Models have a shortcut for the size that they were trained at, and leave it out of traces."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, pixel_values: Tensor) -> Any:
        with patch.object(torch.jit, "is_tracing", lambda: True):
            return self.module(pixel_values=pixel_values)


def recipe(repository: Repository, task: str, module: OnePass, metadata: dict[str, str]) -> Recipe:
    config, processor = module.model.config, repository.load_image_processor()
    pictures = pictures_for(repository, processor, module, config)
    assets, metadata = pictures.assets, metadata | pictures.metadata
    if assets and task in (IMAGES, DETECTION):
        from fusewright._tasks.images import HEAD_ASSET  # it needs Pillow, as a processor does

        is_sigmoid = config.problem_type == "multi_label_classification" or config.num_labels == 1
        head: dict[str, Any] = {"activation": "sigmoid" if is_sigmoid else "softmax"}
        if task == DETECTION:
            head = {"most": _most_objects(processor, pictures.trials[0], config.num_labels)}
        assets = assets | {HEAD_ASSET: json.dumps(head).encode()}
    reference = Reference(type(module.model).__name__, pictures.trials)
    return Recipe(pictures.entry.module, pictures.entry.inputs, reference, metadata, assets=assets)


def pictures_for(
    repository: Repository, processor: Any, module: nn.Module, config: Any
) -> Pictures:
    settings, channels = repository.image_settings(), getattr(config, "num_channels", 3)
    metadata = {"preprocessor": json.dumps(settings)} if settings else {}
    assets, random = {}, torch.Generator().manual_seed(0)
    if processor:
        raw = [
            np.random.default_rng(0).integers(256, size=(*x, channels), dtype=np.uint8)
            for x in _SHAPES
        ]
        pixels = [_processed(processor, picture) for picture in raw]
        try:
            assets = _preprocessing(processor, raw, pixels)
        except UnsupportedError as reason:
            metadata["no_pipeline"] = str(reason)
    else:
        pixels = [*torch.randn(3, 1, channels, *_size(config, settings), generator=random)]

    is_uniform = len({x.shape for x in pixels}) == 1
    batches = [pixels[0], torch.cat(pixels) if is_uniform else pixels[1]]
    others = [torch.randn(2, channels, *size, generator=random) for size in _OTHER_SIZES]
    fixed = Inputs({"pixel_values": pixels[0].repeat(2, 1, 1, 1)}, {0: Dim("batch", min=1)})
    sides = {2: Dim("height", min=_LEAST_SIDE), 3: Dim("width", min=_LEAST_SIDE)}
    inputs = replace(fixed, axes=fixed.axes | sides)
    entry = Entry(module, fixed)
    if min(pixels[0].shape[2:]) >= _LEAST_SIDE and _takes(module, others):
        try:
            Entry(_AnySize(module), inputs).trace()
            entry, batches = Entry(_AnySize(module), inputs), batches + others
        except Error:
            metadata["fixed_size"] = "its code cannot be traced for all sizes at once"
    if entry.inputs is fixed and not is_uniform:
        batches, assets = batches[:1], {}
        metadata["no_pipeline"] = "its processor makes images of several sizes"
    trials = [Trial({"pixel_values": x}, partial(module, pixel_values=x)) for x in batches]
    return Pictures(entry, trials, metadata, assets)


@torch.no_grad()
def _takes(module: nn.Module, batches: list[Tensor]) -> bool:
    try:
        for pixels in batches:
            module(pixel_values=pixels)
    except (ValueError, RuntimeError, AssertionError):
        return False
    return True


def _processed(processor: Any, picture: Any) -> Tensor:
    """As the library's image processor hands it to the model."""
    batch = processor([picture], input_data_format="channels_last", return_tensors="pt")
    pixels: Tensor = batch["pixel_values"]
    if pixels.dim() != 4 or len(pixels) != 1:
        raise UnsupportedError(f"its image processor makes {list(pixels.shape)} of one image")
    return pixels.float().contiguous()


def _preprocessing(processor: Any, raw: list[Any], expected: list[Tensor]) -> dict[str, bytes]:
    """The processor's steps as an asset. Raises unless they make the same pixels."""
    from fusewright._tasks.pictures import PICTURES_ASSET, Preprocessing, read_picture

    def setting(switch: str, name: str, otherwise: Any) -> Any:
        return getattr(processor, name) if getattr(processor, switch, False) else otherwise

    def exact(size: Any) -> Any:
        return (size["width"], size["height"]) if size.get("width") else None

    size, crop = setting("do_resize", "size", {}), exact(setting("do_center_crop", "crop_size", {}))
    square, shortest = exact(size), size.get("shortest_edge")
    if shortest and (share := getattr(processor, "crop_pct", None)):
        if shortest < _UNCROPPED_SIDE:
            crop, shortest = (shortest, shortest), int(shortest / share)
        else:
            square, shortest = (shortest, shortest), None
    ones = np.ones(expected[0].shape[1])
    deviations = ones * setting("do_normalize", "image_std", 1)
    steps = Preprocessing(
        size=square,
        shortest_edge=shortest,
        longest_edge=size.get("longest_edge"),
        resample=int(setting("do_resize", "resample", 0)),
        crop=crop,
        scales=(setting("do_rescale", "rescale_factor", 1) / deviations).tolist(),
        offsets=(-ones * setting("do_normalize", "image_mean", 0) / deviations).tolist(),
    )
    for picture, [theirs] in zip(raw, expected, strict=True):
        ours = steps(read_picture(picture)) if len(ones) in (1, 3) else np.empty(0)
        if ours.shape != theirs.shape or not np.allclose(ours, theirs.numpy(), atol=1e-5):
            name = type(processor).__name__
            raise UnsupportedError(f"its {name} does more than resize, crop and normalize")
    return {PICTURES_ASSET: json.dumps(asdict(steps)).encode()}


@torch.no_grad()
def _most_objects(processor: Any, trial: Trial, labels: int) -> int:
    """How many objects the library reports. Raises unless the pipeline would find the same."""
    from fusewright._tasks.images import objects

    logits, boxes = trial.expected().values()
    outputs, (height, width) = SimpleNamespace(logits=logits, pred_boxes=boxes), _SHAPES[0]
    [found] = processor.post_process_object_detection(outputs, -1, [(height, width)])
    most = len(found["scores"])
    ours: Any = objects(logits[0].numpy(), boxes[0].numpy(), (width, height), labels, most)
    for name, x in zip(("scores", "labels", "boxes"), ours, strict=True):
        if not np.allclose(np.sort(x, axis=0), np.sort(found[name].numpy(), axis=0), atol=1e-4):
            raise UnsupportedError(f"its processor finds the objects' {name} in an unknown way")
    return most


def _size(config: Any, settings: dict[str, Any]) -> tuple[int, int]:
    """The image's height and width after preprocessing."""
    crop = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    match crop or settings.get("size") or getattr(config, "image_size", None):
        case {"height": height, "width": width} | [height, width]:
            return height, width
        case {"shortest_edge": side} | int(side):
            return side, side
    raise InvalidInputError("neither preprocessor_config.json nor config.json has an image size")
