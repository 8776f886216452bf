"""`refreeze`."""

from __future__ import annotations

from typing import Protocol
from weakref import WeakSet


class Frozen(Protocol):
    def forget(self) -> None: ...


FROZEN: WeakSet[Frozen] = WeakSet()


def refreeze() -> None:
    """Make everything that was compiled with `freeze=True` read its weights again at its next call.

    Call it after a change that PyTorch does not count: one through `.data`, as in a LoRA merge.
    """
    for program in list(FROZEN):
        program.forget()
