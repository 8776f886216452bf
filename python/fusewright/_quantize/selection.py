"""Which layers of a model to quantize."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from fusewright._base.errors import InvalidInputError
from fusewright._quantize.experts import float_stacks
from fusewright._quantize.layers import float_matrix, is_convolution, is_linear

Skip = str | Iterable[str] | Callable[[str, nn.Module], bool]
Choice = Callable[[nn.Module], bool]
Group = list[nn.Module]  # the layers that share a weight, in the model's order

# Smaller tables, as of positions, save little, and their errors reach every token.
_LARGE_VOCABULARY = 4096
# On Zen 3, int8 runs ResNet-50's 1 x 1 layers as fast as float32 with 64 channels, and 1.5 times as
# fast with 256. It runs the 3 x 3 layers 0.7 times as fast with 256, and 1.5 times with 512.
_CHANNELS_TO_BEAT_FLOAT = 128
_CHANNELS_TO_BEAT_WINOGRAD = 512


def is_large_embedding(module: nn.Module) -> bool:
    return isinstance(module, nn.Embedding) and module.num_embeddings >= _LARGE_VOCABULARY


def is_faster_in_int8(module: Any) -> bool:
    """Whether this is a convolution that gains more from integers than its inputs cost to round."""
    if not is_convolution(module) or module.in_channels % 16:
        return False
    has_winograd = max(module.kernel_size) > 1 and max(module.stride) == 1
    least = _CHANNELS_TO_BEAT_WINOGRAD if has_winograd else _CHANNELS_TO_BEAT_FLOAT
    return bool(min(module.in_channels, module.out_channels) >= least)


def is_tied_head(group: Group) -> bool:
    return any(isinstance(layer, nn.Embedding) for layer in group) and any(map(is_linear, group))


def heads_of(model: nn.Module) -> set[nn.Module]:
    """The layers that transformers names as those which give logits."""
    modules: Iterable[Any] = model.modules()
    return {m.get_output_embeddings() for m in modules if hasattr(type(m), "get_output_embeddings")}


def skipped_modules(model: nn.Module, skip: Skip, is_chosen: Choice) -> set[nn.Module]:
    modules = list(model.named_modules(remove_duplicate=False))
    if callable(skip):
        layers = [(n, m) for n, m in modules if is_chosen(m) or isinstance(m, nn.Embedding)]
        return {layer for name, layer in layers if skip(name, layer)}
    skipped: set[nn.Module] = set()
    for pattern in skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]:
        if not isinstance(pattern, str):
            raise InvalidInputError(f"skip should be names or a function, got {pattern!r}")
        matches = {m for name, m in modules if fnmatchcase(f".{name}.", f"*.{pattern}.*")}
        if not matches:
            raise InvalidInputError(f"skip has {pattern!r}, which matches no module of the model")
        skipped |= matches
    return skipped


def _has_own_forward(module: nn.Module) -> bool:
    """Such a subclass may compute anything, and may write to its weight."""
    return any(
        getattr(type(module), method, None) is not getattr(plain, method, None)
        for plain in (nn.Linear, nn.Conv1d, nn.Conv2d)
        if isinstance(module, plain)
        for method in ("forward", "_conv_forward")
    )


def tied_groups(model: nn.Module, skipped: set[nn.Module], is_chosen: Choice) -> list[Group]:
    """For each weight to quantize, the layers that share it. A module of experts is a group.

    A tied weight stays in float unless every layer that shares it can be converted.
    """
    holders = defaultdict(list)
    for module in model.modules():
        for name, parameter in module._parameters.items():
            if parameter is not None:
                holders[parameter].append((name, module))

    def can_convert(name: str, module: nn.Module) -> bool:
        if name != "weight" or module in skipped or _has_own_forward(module):
            return False
        matrix = float_matrix(module)
        return matrix is not None and matrix.numel() > 0

    experts = [m for m in model.modules() if float_stacks(m) and is_chosen(m) and m not in skipped]
    return [[module] for module in experts] + [
        [module for _, module in group]
        for group in holders.values()
        if all(can_convert(*holder) for holder in group)
        and any(is_chosen(module) for _, module in group)
        and len({isinstance(module, nn.Linear | nn.Embedding) for _, module in group}) == 1
    ]
