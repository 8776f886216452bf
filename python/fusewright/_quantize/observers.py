"""Static scales for the inputs of layers, from batches that the model is run on."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fusewright._base.errors import InvalidInputError

# Each observer maps the range so far and a new input's largest magnitude to the new range.
OBSERVERS: dict[str, Callable[[float, float], float]] = {
    "minmax": max,
    "moving_average": lambda seen, new: seen + 0.01 * (new - seen),  # the constant is PyTorch's
}


def observe(
    model: nn.Module, layers: Mapping[nn.Module, str], batches: Iterable[Any], observer: str
) -> dict[nn.Module, float]:
    """The input range of each of these named layers that saw a nonzero input."""
    if isinstance(batches, Tensor | Mapping) or not isinstance(batches, Iterable):
        raise InvalidInputError(
            f"calibration should be a list or another iterable of batches, "
            f"got one {type(batches).__name__}"
        )
    ranges: dict[nn.Module, float] = {}

    def record(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        values = next(iter((*args, *kwargs.values())))
        if values.is_nested:  # nn.TransformerEncoder nests a padded batch
            values = torch.nested.to_padded_tensor(values, 0)
        if values.numel() == 0:
            return
        largest = values.abs().amax().float()
        if not largest.isfinite():
            raise InvalidInputError(f"in calibration, the input of {layers[layer]} is not finite")
        if largest > 0:
            ranges[layer] = OBSERVERS[observer](ranges.get(layer, largest.item()), largest.item())

    modes = {module: module.training for module in model.modules()}
    hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in layers]
    try:
        model.eval()
        with torch.no_grad():
            for batch in batches:
                if isinstance(batch, Mapping):
                    model(**batch)
                elif isinstance(batch, tuple | list):
                    model(*batch)
                else:
                    model(batch)
    finally:
        for hook in hooks:
            hook.remove()
        for module, training in modes.items():
            module.training = training
    if not ranges:
        raise InvalidInputError("calibration has no batch that gives a layer anything but zeros")
    return ranges
