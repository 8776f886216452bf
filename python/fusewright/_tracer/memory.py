"""The traced tensors and their storages: which node holds each one's present value."""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from fusewright._lowerings.registry import aten
from fusewright._torch.private import become
from fusewright._tracer.layouts import TensorType, type_of
from fusewright._tracer.recorder import Recorder, is_random
from fusewright._tracer.refusals import Untraceable
from fusewright._tracer.tensors import Storage, Traced, View


class Captured(NamedTuple):
    """A tensor that the function reaches by itself, such as a weight, and its stand-in."""

    tensor: torch.Tensor
    traced: Traced


class Memory:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.captured: dict[int, Captured] = {}
        self._inputs: list[Storage] = []
        self._last_state: Node | None = None
        self.last_input: Any = None
        self._alive: weakref.WeakValueDictionary[int, Traced] = weakref.WeakValueDictionary()
        recorder.in_use = self._nodes_in_use

    def _nodes_in_use(self) -> set[Node]:
        return {node for x in self._alive.values() for node in (x._node, x._storage.value)}

    def placeholder(self, name: str, value: Any, example: Any = None) -> Node:
        """One more of the caller's inputs. They follow the state."""
        node = self.recorder.root.placeholder(name, value, self.last_input or self._last_state)
        self.last_input = node
        if example is not None:
            self.recorder.examples[node] = example
        return node

    def input(self, name: str, tensor_type: TensorType, example: Any = None) -> Traced:
        node = self.placeholder(name, self.recorder.typed(tensor_type), example)
        self.recorder.define_sizes(node, tensor_type)
        return self._callers(node, tensor_type, example)

    def traced(self, x: torch.Tensor) -> Traced:
        if isinstance(x, Traced):
            if x._recorder is not self.recorder:
                raise Untraceable("it uses a tensor that another trace left behind")
            return x
        if id(x) not in self.captured:
            if x.layout != torch.strided or x.is_nested or x.is_quantized:
                raise Untraceable("it uses a sparse, nested or quantized tensor")
            name, tensor_type = f"state{len(self.captured)}", type_of(x)
            value = self.recorder.typed(tensor_type)
            node = self._last_state = self.recorder.root.placeholder(name, value, self._last_state)
            self.recorder.examples[node] = x
            self.captured[id(x)] = Captured(x, self._callers(node, tensor_type, x))
        return self.captured[id(x)].traced

    def _callers(self, node: Node, tensor_type: TensorType, example: Any) -> Traced:
        x = self.new(node, tensor_type)
        x._storage.placeholder, x._shows_learner = node, getattr(example, "requires_grad", False)
        self._inputs.append(x._storage)
        return x

    def new(self, node: Node, tensor_type: TensorType) -> Traced:
        return self._showing(Storage(node, tensor_type), (), node, tensor_type)

    def view(self, x: Traced, step: View) -> Traced:
        node = self._viewed(self.read(x), step)
        view = self._showing(x._storage, (*x._views, step), node, step.result)
        view._shows_learner = x._shows_learner
        return view

    def _showing(
        self, storage: Storage, views: tuple[View, ...], node: Node, tensor_type: TensorType
    ) -> Traced:
        x = Traced.of(self.recorder, tensor_type)
        x._storage, x._views, x._node, x._writes = storage, views, node, storage.writes
        self._alive[id(x)] = x
        return x

    def _viewed(self, node: Node, step: View) -> Node:
        value = self.recorder.typed(step.result)
        return self.recorder.emit(step.op, (node, *step.arguments), {}, value)

    def read(self, x: Traced) -> Node:
        """After a write to the storage, the tensor's views are made again from its new value."""
        if x._writes == x._storage.writes:
            return x._node
        node = x._storage.value
        for step in x._views:
            node = self._viewed(node, step)
        if node.graph is x._node.graph:
            x._node, x._writes = node, x._storage.writes
        return node

    def write_back(self) -> list[Node]:
        """Copy each changed input's last value into it, and return those inputs."""
        changed = []
        for storage in self._inputs:
            if storage.writes and (target := storage.placeholder):
                operands, value = (target, storage.value), target.meta["val"]
                storage.value = self.recorder.emit(aten.copy_.default, operands, {}, value)
                storage.writes += 1  # so that results are views of the input itself
                self.recorder.keep(storage.value)
                changed.append(target)
        return changed

    def survivors(self) -> Sequence[Traced]:
        """The tensors that something still holds, once the trace has let go of its own."""
        self.captured = {}
        return list(self._alive.values())

    def is_constant(self, x: Traced) -> bool:
        return not any(map(_varies, self.recorder.steps_to(self.read(x), known=())))

    def make_real(self, tensors: Sequence[Traced]) -> None:
        """Turn tensors into what eager would have made, as far as there are inputs to do so."""
        for x in tensors:
            with suppress(Exception, Untraceable):
                become(x, self.recorder.example(self.read(x), may_be_random=True))


def _varies(node: Node) -> bool:
    return node.op == "placeholder" or is_random(node)
