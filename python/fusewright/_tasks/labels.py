"""From a classifier's logits to labels with scores."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError

_Floats: TypeAlias = NDArray[np.float32]


def _softmax(logits: _Floats) -> _Floats:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    shares: _Floats = weights / weights.sum(axis=-1, keepdims=True)
    return shares


ACTIVATIONS: dict[str, Callable[[_Floats], _Floats]] = {
    "identity": lambda logits: logits,
    "relu": lambda logits: np.maximum(logits, 0),
    "sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "softmax": _softmax,
    "tanh": np.tanh,
}


def ranked(scores: _Floats, labels: Sequence[str], top_k: int | None) -> list[Any]:
    """For each row, its best label and score; unless `top_k` is 1, a list of so many, or all."""
    if top_k is not None and not (isinstance(top_k, int) and top_k >= 1):
        raise InvalidInputError(f"top_k is {top_k!r}, expected 1 or more, or None for all")
    rows = [
        [
            {"label": labels[i], "score": float(row[i])}
            for i in (-row).argsort(kind="stable")[:top_k]
        ]
        for row in scores
    ]
    return [row[0] for row in rows] if top_k == 1 else rows
