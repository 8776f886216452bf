"""The ways in which a trace ends early.

They are no `Exception`s, so that they pass through the `except` clauses of the traced code.
"""

import torch

from fusewright._native import SourceLine
from fusewright._tracer.lines import here


class Untraceable(BaseException):
    """No graph could stand for what the function does."""

    def __init__(self, reason: str, line: SourceLine | None = None) -> None:
        super().__init__(reason)
        self.reason, self.line = reason, line or here()

    def __str__(self) -> str:
        return f"{self.reason}\n  at {self.line}" if self.line.file else self.reason


class Failed(Untraceable):
    """An op raised an error. Eager may raise it too, or else the fault lies with symbolic sizes."""


class RecordsGradients(Untraceable):
    def __init__(self, learner: torch.Tensor | None = None) -> None:
        """`learner` is a real tensor that requires grad."""
        super().__init__("it records gradients")
        self.learner = learner
