"""Watching the inputs of layers while the model runs on batches, and static scales from that."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fusewright._base.errors import InvalidInputError
from fusewright._torch.private import without_autocast

# Each observer maps the range so far and a new input's largest magnitude to the new range.
OBSERVERS: dict[str, Callable[[float, float], float]] = {
    "minmax": max,
    "moving_average": lambda seen, new: seen + 0.01 * (new - seen),  # the constant is PyTorch's
}


Arguments = tuple[Tensor, ...]  # those of a layer's call, positional or not


def check_batches(batches: Any) -> None:
    if isinstance(batches, Tensor | Mapping) or not isinstance(batches, Iterable):
        raise InvalidInputError(
            f"calibration should be a list or another iterable of batches, "
            f"got one {type(batches).__name__}"
        )


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def watch(
    model: nn.Module,
    layers: Iterable[nn.Module],
    batches: Iterable[Any],
    record: Callable[[nn.Module, Arguments], None],
) -> None:
    """Run the model on the batches, and call `record` ahead of each call of these layers."""

    def hook(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        with without_autocast():  # which is for the model alone
            record(layer, (*args, *kwargs.values()))

    with evaluating(model), ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        for batch in batches:
            if isinstance(batch, Mapping):
                model(**batch)
            elif isinstance(batch, tuple | list):
                model(*batch)
            else:
                model(batch)


def input_rows(values: Tensor) -> Tensor:
    """A layer's input as a matrix. nn.TransformerEncoder nests a padded batch."""
    values = torch.cat(values.unbind()) if values.is_nested else values
    return values.reshape(-1, values.shape[-1])


def observe(
    model: nn.Module, layers: Mapping[nn.Module, str], batches: Iterable[Any], observer: str
) -> dict[nn.Module, float]:
    """The input range of each of these named layers that saw a nonzero input."""
    check_batches(batches)
    ranges: dict[nn.Module, float] = {}

    def record(layer: nn.Module, arguments: Arguments) -> None:
        values = input_rows(arguments[0])
        if values.numel() == 0:
            return
        largest = values.abs().amax().float()
        if not largest.isfinite():
            raise InvalidInputError(f"in calibration, the input of {layers[layer]} is not finite")
        if largest > 0:
            ranges[layer] = OBSERVERS[observer](ranges.get(layer, largest.item()), largest.item())

    watch(model, layers, batches, record)
    if not ranges:
        raise InvalidInputError("calibration has no batch that gives a layer anything but zeros")
    return ranges
