"""Compiles a Program's source, and calls it."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

import torch

from fusewright import _native
from fusewright._base.errors import BrokenAssumptionError
from fusewright._base.fallback import Warner
from fusewright._base.options import Options, as_run
from fusewright._base.targets import is_cuda
from fusewright._engine.compiled_graph import Boxed, CompiledGraph, Watch
from fusewright._engine.freezing import FrozenProgram
from fusewright._engine.options import check_runs_here
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.importer import Role, import_graph, sizes_for
from fusewright._fx.nodes import is_symbolic_int, traced
from fusewright._fx.state import mark_state
from fusewright._program.source import Source
from fusewright._torch.device import device_of
from fusewright._torch.shared_memory import refuse_overlap


class _Compiled:
    def __init__(
        self, source: Source, options: Options, warner: Warner, watch: Watch | None
    ) -> None:
        self.functional, self.arguments = source.functional, source.arguments
        options = as_run(options)
        emitter = FxEmitter(
            sizes_for(self.functional.module),
            guarded=False,
            device=device_of(self.functional.module, options.target),
            may_fall_back=options.fallback,
        )
        self._guards = source.declare_dimensions(emitter)
        mark_state(self.functional.module.graph, range(len(self.functional.state)))
        imported = import_graph(
            self.functional.module,
            emitter,
            self.arguments.described,
            role=Role.INFERENCE,
            eager_random=options.eager_random,
        )
        self.imported = imported
        if imported.callees:  # one may break an assumption, and then the call starts again
            options = replace(options, disable=[*options.disable, "update_in_place"])
        described = self.arguments.described.items()
        integers = [argument.name for node, argument in described if is_symbolic_int(node)]
        self._compiled = CompiledGraph(imported, options, warner, integers)
        if isinstance(self._compiled.executable, FrozenProgram):
            state = self.functional.state
            self._compiled.executable.freeze(
                [state[i] for i in imported.inputs.positions if i < len(state)]
            )
        self._run: Boxed = self._compiled
        if watch:
            self._run = watch(self._run, self.functional.module, Role.INFERENCE)
        self._names = [
            node.name for node in self.functional.module.graph.find_nodes(op="placeholder")
        ]
        self._runs_ops = bool(imported.callees or imported.epilogue)

    def shortcut(self) -> Callable[[tuple[Any, ...]], list[Any] | None] | None:
        """The fast path: one native call, for a graph that needs no Python around it.

        That call returns None for arguments that have to be checked or copied here.
        """
        inputs, state = self.imported.inputs, self.functional.state
        kinds = self.arguments.plain_kinds(inputs.device)
        needs_python = self._runs_ops or self._guards or inputs.converts
        if needs_python or self.functional.mutated or kinds is None:
            return None
        used = [state[position] for position in inputs.positions if position < len(state)]
        return partial(self._compiled.executable.run_as_given, used, kinds)

    def __call__(self, leaves: Sequence[Any]) -> Sequence[Any]:
        state = self.functional.state
        inputs = state + self.arguments.admit(leaves)
        if self._guards:
            self._guards.check(leaves)
        if not (self._runs_ops or self.functional.mutated):
            return self._run(inputs)
        originals = [*state, *leaves]
        if self.functional.mutated:
            refuse_overlap(originals, self.functional.mutated, self._names)
        with torch.no_grad():
            outputs = self._run(list(inputs))
            for position in self.functional.mutated:
                torch.autograd.graph.increment_version(inputs[position])
                if (original := originals[position]) is not (dense := inputs[position]):
                    original.copy_(dense)
                    outputs = [original if x is dense else x for x in outputs]
        return outputs


class Runner:
    """One compilation serves every size, but for a size of 0 or 1 at which a shape comes out
    otherwise than export worked out: `x[:2]`, say. For those the graph is traced again.
    """

    def __init__(
        self, source: Source, options: Options, warner: Warner, watch: Watch | None
    ) -> None:
        if is_cuda(options.target):  # a program for another CPU can at least be saved
            check_runs_here(options.target)
        self.source = source
        self.options = options
        self._warner, self._watch = warner, watch
        self._general = _Compiled(source, options, warner, watch)
        self._for_small_sizes: dict[tuple[int | None, ...], _Compiled] = {}
        self._lock = threading.Lock()
        self.imported = self._general.imported
        self._runs_here = is_cuda(options.target) or _native.runs_on_host(options.target)
        self.shortcut = self._general.shortcut() if self._runs_here and not watch else None
        """The fast path for a call without keywords. Its results need `rebuild`."""
        self.rebuild = _rebuilder(source.out_spec)

    def with_state(self, state: list[Any]) -> Runner:
        """The same code, on other tensors of the same types."""
        other = copy.copy(self)
        other.source = replace(self.source, functional=replace(self.source.functional, state=state))
        other._general, other._for_small_sizes = copy.copy(self._general), {}
        other._general.functional = other.source.functional
        other.shortcut = self.shortcut and other._general.shortcut()
        return other

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if not self._runs_here:
            check_runs_here(self.options.target)
        leaves = self._general.arguments.flatten(args, kwargs)
        try:
            outputs = self._general(leaves)
        except BrokenAssumptionError:
            special = self._special(leaves)
            if special is None:
                raise
            outputs = special(leaves)
        return self.rebuild(outputs)

    def _special(self, leaves: Sequence[Any]) -> _Compiled | None:
        examples = map(traced, self._general.functional.user_inputs)
        dynamic = [_dynamic_sizes(example, x) for example, x in zip(examples, leaves, strict=True)]
        key = tuple(size if size < 2 else None for sizes in dynamic for size in sizes.values())
        if not self.source.for_small_sizes or all(size is None for size in key):
            return None
        with self._lock:
            if key not in self._for_small_sizes:
                self._for_small_sizes[key] = _Compiled(
                    self.source.for_small_sizes(leaves, dynamic),
                    self.options,
                    self._warner,
                    self._watch,
                )
            return self._for_small_sizes[key]


def _rebuilder(spec: Any) -> Callable[[Sequence[Any]], Any]:
    """`unflatten` alone would double the cost of a small call."""
    if spec.is_leaf():
        return itemgetter(0)
    is_flat_tuple = spec.type is tuple and spec.num_nodes == spec.num_leaves + 1
    return tuple if is_flat_tuple else spec.unflatten


def _dynamic_sizes(example: Any, given: Any) -> dict[int, int]:
    """The given value of each dynamic size, by axis. An int counts as a shape of one axis."""
    is_tensor = isinstance(example, torch.Tensor)
    pairs = zip(example.shape, given.shape, strict=True) if is_tensor else [(example, given)]
    return {axis: n for axis, (size, n) in enumerate(pairs) if isinstance(size, torch.SymInt)}
