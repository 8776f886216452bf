"""The types of the ops that have no rule of ours: the long tail, and users' custom ops.

PyTorch's Python has a rule for most, which runs on traced tensors as it would on fake ones. It does
import sympy.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from fusewright._lowerings.aten import LOWERINGS
from fusewright._torch.private import (
    DispatchKey,
    has_kernel,
    python_rule,
    pytree,
    schema,
)
from fusewright._tracer import layouts
from fusewright._tracer.layouts import TensorType
from fusewright._tracer.memory import Memory
from fusewright._tracer.mutation import OnCopies
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.probing import on_meta, probe
from fusewright._tracer.refusals import Untraceable
from fusewright._tracer.symbols import GuardedSymbols
from fusewright._tracer.tensors import Traced

_DEPENDS_ON_DATA = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class ForeignRules:
    def __init__(self, memory: Memory) -> None:
        self._memory, self._symbols = memory, memory.recorder.symbols
        self._asked: list[object] = []

    @property
    def is_asking(self) -> bool:
        """If so, the ops that are being recorded serve only to find a type."""
        return bool(self._asked)

    def types(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """NotImplemented if only running the op can tell."""
        can_run = isinstance(self._symbols, GuardedSymbols) and not self._asked
        inner = op.op if isinstance(op, OnCopies) else op
        if not schema(inner).returns and inner is op:
            return None
        rule = None if op in self._asked else python_rule(inner)
        if rule and not (can_run and _DEPENDS_ON_DATA.intersection(inner.tags)):
            self._asked.append(op)
            try:
                with self._symbols.taking_for_nonzero():
                    found = (
                        op.with_kernel(rule, **kwargs) if inner is not op else rule(*args, **kwargs)
                    )
                return _each(found, partial(self._type_of, _device_of(args, kwargs)))
            except Exception:
                if not can_run:
                    raise
            finally:
                self._asked.pop()
        if op in LOWERINGS and not rule:
            found = probe(self._symbols, op, args, kwargs, _device_of(args, kwargs))
            if found is not None:
                return found
        if inner is op and has_kernel(op, DispatchKey.Meta) and not rule and not can_run:
            device = _device_of(args, kwargs)
            found = on_meta(op, args, kwargs, int)
            return _each(
                found, lambda x: x if x is None else layouts.type_of(x)._replace(device=device)
            )
        if op in LOWERINGS:  # a lowering needs formulas for its result's sizes
            pytree.tree_map_only((Traced, *SYMBOLIC), _fix, (args, kwargs))
        return NotImplemented

    def _type_of(self, device: torch.device, x: Any) -> Any:
        if not isinstance(x, torch.Tensor):
            return x if x is None else _kind_of(x)
        own = self._memory.traced(x)._type
        device = device if own.device.type == "meta" else own.device
        return layouts.like(self._symbols, own)._replace(is_conj=own.is_conj, device=device)

    def types_by_running(self, node: Node) -> Any:
        """The ranks and dtypes that the op gives for the example. Each call binds the sizes."""
        if not isinstance(self._symbols, GuardedSymbols):
            raise Untraceable(f"there is no rule for the sizes of what {node.target} returns")
        is_fixed = node.target in LOWERINGS

        def type_of(x: Any) -> Any:
            if not isinstance(x, torch.Tensor):
                return x if x is None else _kind_of(x)
            if x.layout != torch.strided or x.is_nested or x.is_quantized:
                raise Untraceable(f"{node.target} returns a sparse, nested or quantized tensor")
            shape = [size if is_fixed else self._symbols.new_computed() for size in x.shape]
            return layouts.in_order_of(self._symbols, x, shape)

        return _each(self._memory.recorder.example(node, may_be_random=True), type_of)


def _device_of(args: Sequence[Any], kwargs: dict[str, Any]) -> torch.device:
    devices = (x.device for x in pytree.tree_leaves((args, kwargs)) if isinstance(x, Traced))
    return kwargs.get("device") or next(devices, torch.device("cpu"))


def _each(found: Any, function: Any) -> TensorType | list[Any] | None:
    if isinstance(found, list | tuple):
        return [_each(part, function) for part in found]
    return function(found)  # type: ignore[no-any-return]


def _kind_of(number: Any) -> type:
    kind: type = number.node.pytype if isinstance(number, SYMBOLIC) else type(number)
    if kind not in (int, float, bool):
        raise Untraceable(f"an op returns a {kind.__name__}")
    return kind


def _fix(x: Any) -> None:
    """Pin a number, or a tensor's sizes, to the example's."""
    for number in (*x.shape, *x.stride()) if isinstance(x, Traced) else [x]:
        if isinstance(number, SYMBOLIC):
            number.node.pytype(number)
