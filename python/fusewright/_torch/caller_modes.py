"""The calling thread's modes, which must leave no mark on what is compiled for later calls."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import torch

_AUTOCAST_DEVICES = ("cpu", "cuda")


class Modes(NamedTuple):
    """The modes that change what a function's ops are."""

    records_gradients: bool
    default_dtype: torch.dtype
    autocast: tuple[torch.dtype | None, ...]
    """For each kind of device."""

    @staticmethod
    def current() -> "Modes":
        return Modes(torch.is_grad_enabled(), torch.get_default_dtype(), autocast_dtypes())

    def restore(self) -> None:
        torch.set_grad_enabled(self.records_gradients)
        torch.set_default_dtype(self.default_dtype)
        for device, dtype in zip(_AUTOCAST_DEVICES, self.autocast, strict=True):
            torch.set_autocast_enabled(device, dtype is not None)
            torch.set_autocast_dtype(device, dtype or torch.get_autocast_dtype(device))


def autocast_dtypes() -> tuple[torch.dtype | None, ...]:
    return tuple(
        torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        for device in _AUTOCAST_DEVICES
    )


@contextmanager
def keeping_subnormals() -> Iterator[None]:
    """Under `torch.set_flush_denormal`, a subnormal constant would become zero for good."""
    if sys.float_info.min / 2:  # PyTorch has no getter for the mode
        yield
        return
    torch.set_flush_denormal(False)
    try:
        yield
    finally:
        torch.set_flush_denormal(True)


@contextmanager
def plain_inference(*, keeps_autocast: bool = False) -> Iterator[None]:
    """What a Program is traced under: no gradients, no autocast, and no inference tensors."""
    with (
        keeping_subnormals(),
        torch.inference_mode(False),
        torch.no_grad(),
        nullcontext() if keeps_autocast else torch.autocast("cpu", enabled=False),
        nullcontext() if keeps_autocast else torch.autocast("cuda", enabled=False),
    ):
        yield
