"""An example's tensors and numbers as the inputs of a trace, with a symbol for each size."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from fusewright._loaded.pytorch import native_torch
from fusewright._lowerings.shapes import Size
from fusewright._tracer import layouts
from fusewright._tracer.layouts import TensorType
from fusewright._tracer.refusals import RecordsGradients, Untraceable
from fusewright._tracer.session import Session

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        declared = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [x.name for x in declared if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


class Inputs:
    """Gives each leaf of the arguments its stand-in."""

    def __init__(
        self,
        session: Session,
        varying: Collection[int],
        named: Collection[int],
        least_symbolic: float,
        names: Sequence[str],
    ) -> None:
        """A tensor whose id is in `named` stays itself, as a weight does."""
        self.fields: list[list[Size]] = []
        self.own: list[int] = []
        self.floats: list[float | None] = []
        self.nodes: dict[int, torch.fx.Node] = {}
        self._session, self._symbols = session, session.symbols
        self._varying, self._named, self._least = varying, named, least_symbolic
        self._positional = {f"args_{i}": name for i, name in enumerate(names)}
        self._taken: set[str] = set()

    def declare(self, number: int, path: str, x: Any) -> Any:
        name, session = self._name(path, number), self._session
        is_symbolic = number in self._varying and self._least < math.inf
        fields: list[Size] = []
        value: Any
        self.own.append(id(x) if id(x) in self._named else 0)
        if self.own[-1]:
            value = x
        elif isinstance(x, torch.Tensor):
            tensor_type = self._type(name, x)
            value = session.memory.input(name, tensor_type, x)
            vars(value).update(vars(x) | {"_is_param": isinstance(x, torch.nn.Parameter)})
            fields = [*tensor_type.shape, *tensor_type.strides]
        elif isinstance(x, float):
            value = session.real(name, x) if is_symbolic else x
        elif x.bit_length() > 62:
            raise Untraceable(f"{name} does not fit in 64 bits")
        else:
            fields = [self._symbols.new_input(name, None, None, x) if is_symbolic else x]
            value = session.integer(name, fields[0], x) if is_symbolic else x
        self.fields.append(fields)
        self.floats.append(x if isinstance(x, float) and not is_symbolic else None)
        if value is not x:
            self.nodes[number] = session.memory.last_input
        return value

    def _name(self, path: str, number: int) -> str:
        name = re.sub(r"^args_\d+", lambda found: self._positional.get(found[0], found[0]), path)
        name = re.sub(r"\W|^(?=[\d_])", "x", name, flags=re.ASCII)
        self._taken.add(name := f"{name}_{number}" if name in self._taken else name)
        return name

    def _type(self, name: str, x: torch.Tensor) -> TensorType:
        if x.requires_grad and torch.is_grad_enabled():
            raise RecordsGradients
        is_plain = type(x) in _PLAIN_TENSORS and native_torch().signature(x) is not None
        if not is_plain or x.is_meta:
            raise Untraceable(f"{name} is no plain, dense tensor")
        least = math.inf if isinstance(x, torch.nn.Parameter) else self._least
        shape: list[Size] = [
            self._symbols.new_input(f"{name}_size{axis}", int(least), None, size)
            if size >= least
            else size
            for axis, size in enumerate(x.shape)
        ]
        strides: list[Size] = [0] * x.dim()
        dense: Size = 1
        for axis in reversed(_memory_order(x)):
            step = x.stride(axis)
            if x.shape[axis] <= 1 or not x.numel() or step == self._symbols.hint(dense):
                strides[axis] = dense
            elif step:
                strides[axis] = self._symbols.new_stride(f"{name}_stride{axis}", step, dense)
                for claim in (strides[axis] > dense, strides[axis] < dense):
                    self._symbols.choose(claim)  # other layouts get traces of their own
            if strides[axis] != 0:
                dense = strides[axis] * shape[axis]
        return layouts.dense(x.dtype, shape, x.device)._replace(strides=tuple(strides))


def _memory_order(x: torch.Tensor) -> Sequence[int]:
    """The usual orders come first, since strides do not tell where an axis of size 1 lies."""
    if x.is_contiguous():
        return range(x.dim())
    if x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last):
        return layouts.order_of(torch.channels_last, 4)
    return sorted(range(x.dim()), key=lambda axis: -x.stride()[axis])
