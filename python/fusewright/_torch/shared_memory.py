"""Whether tensors overlap in memory, for the inputs that a Program's own check cannot see."""

from collections.abc import Collection, Sequence
from typing import Any

import torch

from fusewright import _native
from fusewright._base.errors import UnsupportedError


def find_overlap(inputs: Sequence[Any], mutated: Collection[int]) -> tuple[int, int] | None:
    """The position of a mutated tensor, and that of another which may share an element with it."""
    views = [
        (address, x.itemsize, x.shape, x.stride(), x.itemsize) if (address := _address(x)) else None
        for x in inputs
    ]
    return _native.find_overlap(views, list(mutated))


def refuse_overlap(inputs: Sequence[Any], mutated: Sequence[int], names: Sequence[str]) -> None:
    """For an exported graph, which assumes that its inputs are separate.

    The runtime sees neither the arguments that were copied into their examples' layouts nor those
    that only PyTorch changes.
    """
    if mutated and (pair := find_overlap(inputs, mutated)):
        raise UnsupportedError(
            f"the program changes {names[pair[0]]}, whose memory overlaps that of "
            f"{names[pair[1]]}: pass a clone, or use torch.compile"
        )


def _address(x: object) -> int:
    """0 for anything but a strided tensor that has memory. One on the meta device has none."""
    if isinstance(x, torch.Tensor) and x.layout is torch.strided and not x.is_nested:
        return 0 if x.is_meta else x.data_ptr()
    return 0
