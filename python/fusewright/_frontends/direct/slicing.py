"""The shape of a slice whose bounds may be clamped, such as `x[:2]` where `x` may be shorter.

PyTorch 2.11 gives its length a new unbacked symbol. Later releases give a formula.
"""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv, statically_known_true

from fusewright._base.torch_release import torch_release
from fusewright._lowerings.registry import aten
from fusewright._torch.private import FakeTensorMode


def fake_mode_for(symbols: ShapeEnv) -> FakeTensorMode:
    mode = FakeTensorMode(shape_env=symbols)
    if torch_release() < (2, 12):
        # Not in a subclass, because `torch.cond` finds its rule by the mode's exact type.
        mode.dispatch = partial(_dispatch, mode)  # type: ignore[method-assign]
    return mode


def _dispatch(mode: FakeTensorMode, op: Any, types: Sequence[type], args: Any, kwargs: Any) -> Any:
    if op is aten.slice.Tensor and (view := _slice(*args, **kwargs)) is not None:
        return view
    return FakeTensorMode.dispatch(mode, op, types, args, kwargs)


def _slice(
    x: torch.Tensor, dim: int = 0, start: Any = None, end: Any = None, step: Any = 1
) -> torch.Tensor | None:
    """Returns None to defer to PyTorch, if a bound's sign is unknown or the call is invalid."""
    if not (-x.dim() <= dim < x.dim() and statically_known_true(step > 0)):
        return None
    shape, strides = list(x.shape), list(x.stride())
    to_the_end = end is None or statically_known_true(end == sys.maxsize)
    first = 0 if start is None else _position(start, shape[dim])
    last = shape[dim] if to_the_end else _position(end, shape[dim])
    if first is None or last is None:
        return None
    offset = x.storage_offset() + first * strides[dim]
    if start is not None and statically_known_true(start >= 0):
        first = start  # the same length, but `x[1:]` and `x[:-1]` then get the same formula
    shape[dim] = (_not_negative(last - first) + step - 1) // step
    strides[dim] *= step
    return x.as_strided(shape, strides, offset)


def _position(index: Any, size: Any) -> Any:
    if statically_known_true(index < 0):
        return _not_negative(index + size)
    if not statically_known_true(index >= 0):
        return None
    if statically_known_true(index <= size):
        return index
    return size if statically_known_true(index > size) else torch.sym_min(index, size)


def _not_negative(n: Any) -> Any:
    if statically_known_true(n >= 0):
        return n
    return 0 if statically_known_true(n <= 0) else torch.sym_max(n, 0)
