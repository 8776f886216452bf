"""The calling thread's modes, which must leave no mark on what is compiled for later calls."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
def plain_inference() -> Iterator[None]:
    """What a Program is traced under: no gradients, no autocast, and no inference tensors."""
    with (
        keeping_subnormals(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
        torch.autocast("cuda", enabled=False),
    ):
        yield
