"""Ops that run in PyTorch, in the middle of the native call."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from fusewright._fx.collectives import awaited_by, collective_behind, shares_its_result
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.nodes import (
    is_number,
    is_symbolic_int,
    is_view,
    kernels_may_touch,
    traced,
    used_items,
)
from fusewright._fx.replay import Replay
from fusewright._fx.scope import Opaque, Scope
from fusewright._fx.source import source_line
from fusewright._lowerings.complex import Complex, pair_strides
from fusewright._lowerings.shapes import Traced, contiguous_strides
from fusewright._lowerings.tensor import Tensor
from fusewright._native import Expr
from fusewright._torch.dtypes import DTYPE_NAMES, is_complex, to_pairs, why_opaque
from fusewright._torch.private import without_autocast

# Extracts a tensor or a size from what an op returned.
Reader: TypeAlias = Callable[[Any], Any]

# A host function. It takes operands and sizes, and returns results and the values of new symbols.
Callee: TypeAlias = Callable[[list[Any]], tuple[list[Any], list[int]]]


@dataclass(frozen=True)
class _Part:
    """One of an op's results, with the indices that lead to it if the op returns a sequence."""

    node: Node
    path: tuple[int, ...]

    def pick(self, returned: Any) -> Any:
        return functools.reduce(operator.getitem, self.path, returned)

    def pick_for_kernels(self, returned: Any) -> Any:
        x = self._unshared(returned)
        return to_pairs(x) if is_complex(x) else x

    def _unshared(self, returned: Any) -> Any:
        # The compiler assumes that a result aliases no input.
        if is_view(self.node):
            return self.pick(returned).clone(memory_format=torch.contiguous_format)
        if shares_its_result(self.node):
            return self.pick(returned).clone()
        return self.pick(returned).resolve_neg()

    def sizes(self) -> Iterator[tuple[Traced, Reader]]:
        """Each traced size of the result, with a function that reads its real value."""
        x = traced(self.node)
        if isinstance(x, torch.SymInt):
            yield x, self.pick
        elif isinstance(x, torch.Tensor) and x.layout == torch.strided and not x.is_nested:
            for method in ("size", "stride"):
                for axis in range(x.dim()):
                    measure = operator.methodcaller(method, axis)
                    yield measure(x), functools.partial(self._measure, measure)

    def _measure(self, measure: Reader, returned: Any) -> Any:
        return measure(self.pick(returned))


def _used_parts(node: Node, path: tuple[int, ...] = ()) -> Iterator[_Part]:
    if isinstance(traced(node), list | tuple):
        for item, number in used_items(node).items():
            yield from _used_parts(item, (*path, number))
    elif node.users:
        yield _Part(node, path)


def _as_traced(node: Node, operand: Any) -> Any:
    """The Program may pass an input in place of its clone, whose layout `as_strided` needs."""
    is_fresh = node.op != "placeholder" and isinstance(traced(node), torch.Tensor)
    if is_fresh and operand.layout == torch.strided and operand.storage_offset():
        offset = traced(node).storage_offset()
        return operand.clone() if isinstance(offset, int) and offset == 0 else operand
    return operand


class HostCalls:
    def __init__(
        self, emitter: FxEmitter, scope: Scope, callees: list[Callee], types_every_result: bool
    ) -> None:
        self._callees = callees
        self._emitter = emitter
        self._scope = scope
        self._scalars: dict[Node, Tensor] = {}
        self._types_every_result = types_every_result

    def run(self, node: Node) -> None:
        """Have PyTorch compute the node. Sizes that only its results reveal become symbols."""
        replay = self._replay(node)
        parts = list(_used_parts(node))
        sizes = [size for part in parts for size in part.sizes()]
        symbols = self._emitter.sizes.declare([size for size, _ in sizes])
        typed = {
            part: self._needs_type(part.node) for part in parts if not is_symbolic_int(part.node)
        }

        readers = [part.pick_for_kernels if typed[part] else part.pick for part in typed]
        binds = {symbol: sizes[i][1] for i, symbol in symbols.items()}
        call = self._call(node, replay, readers, binds)
        for number, part in enumerate(typed):
            self._scope.values[part.node] = (
                self._typed_result(call, number, part.node)
                if typed[part]
                else Opaque(self._emitter.builder.result(call, number, "opaque", (), ()))
            )

    def number(self, node: Node, dtype: torch.dtype) -> Tensor:
        """Have PyTorch compute a float or a bool, and put it in a tensor."""
        device = self._emitter.device.torch_device
        return self._put(node, dtype, functools.partial(torch.tensor, dtype=dtype, device=device))

    def scalar(self, node: Node) -> Tensor:
        """Have PyTorch bring a tensor of rank 0 from the CPU to the kernels' device."""
        if node not in self._scalars:
            dtype, device = traced(node).dtype, self._emitter.device.torch_device
            self._scalars[node] = self._put(
                node, dtype, lambda x: torch.full((), x.item(), dtype=dtype, device=device)
            )
        return self._scalars[node]

    def _put(self, node: Node, dtype: torch.dtype, as_tensor: Reader) -> Tensor:
        call = self._call(node, Replay(node, self._scope.supplies), [as_tensor], {})
        value = self._emitter.builder.result(call, 0, DTYPE_NAMES[dtype], (), ())
        return Tensor(self._emitter, value, dtype)

    def _replay(self, node: Node) -> Replay:
        return Replay(node, lambda other: other is not node and self._scope.supplies(other))

    def _in_flight(self, node: Node) -> list[Node]:
        """A wait counts as a reader of its collective's operands, so that no kernel reuses them."""
        collectives = dict.fromkeys(filter(None, map(collective_behind, awaited_by(node))))
        operands = [leaf for collective in collectives for leaf in self._replay(collective).leaves]
        return [operand for operand in operands if not is_number(operand)]

    def _call(
        self, node: Node, replay: Replay, results: Sequence[Reader], binds: dict[Expr, Reader]
    ) -> int:
        given = self._scope.hand_over(replay.leaves + self._in_flight(node))

        def callee(arguments: list[Any]) -> tuple[list[Any], list[int]]:
            operands = map(_as_traced, given.leaves, arguments)
            with without_autocast():  # the graph spells out its casts
                returned = replay(zip(given.leaves, operands, strict=True))
            return [read(returned) for read in results], [read(returned) for read in binds.values()]

        self._callees.append(callee)
        builder = self._emitter.builder
        builder.locate(source_line(node))
        return builder.host_call(
            len(self._callees) - 1, given.values, given.strides, given.integers, list(binds)
        )

    def _needs_type(self, node: Node) -> bool:
        """A typed result is given its traced layout, which a backward graph depends on too."""
        x = traced(node)
        is_readable = isinstance(x, torch.Tensor) and not why_opaque(
            x, self._emitter.device.torch_device, as_pairs=kernels_may_touch(node)
        )
        if not is_readable or collective_behind(node):
            return False
        if not self._emitter.device.is_gpu:
            return self._types_every_result or kernels_may_touch(node)
        # Tracing is wrong about some ops that fall back only here: the strides that `unique` gives
        # would break a view, and the seeds that attention returns may lie on the CPU.
        is_viewed = any(user.target is torch.ops.aten.view.default for user in node.users)
        return (x.dim() > 0 and (self._types_every_result or is_viewed)) or kernels_may_touch(node)

    def _typed_result(self, call: int, number: int, node: Node) -> Tensor | Complex:
        dtype, shape = traced(node).dtype.to_real(), self._emitter.sizes.shape(traced(node).shape)
        strides = contiguous_strides(shape) if is_view(node) else self._scope.own_strides(node)
        if traced(node).is_complex():
            shape, strides = (*shape, 2), pair_strides(strides)
        value = self._emitter.builder.result(call, number, DTYPE_NAMES[dtype], shape, strides)
        x = Tensor(self._emitter, value, dtype)
        return Complex.of_pairs(x) if traced(node).is_complex() else x
