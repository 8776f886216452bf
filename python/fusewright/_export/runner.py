"""Compiles an exported program, and calls it."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.utils import _pytree as pytree

from fusewright._compiled_graph import CompiledGraph
from fusewright._errors import BrokenAssumptionError
from fusewright._export.arguments import Arguments
from fusewright._export.dimensions import declare_dimensions
from fusewright._export.functional import make_functional
from fusewright._export.overlap import refuse_overlap
from fusewright._fallback import Warner
from fusewright._importer.importer import Role, import_graph
from fusewright._importer.nodes import traced
from fusewright._importer.sizes import Sizes
from fusewright._importer.tensor import Emitter
from fusewright._options import Options


class _Compiled:
    def __init__(self, exported: ExportedProgram, options: Options, warner: Warner) -> None:
        self.functional = make_functional(exported)
        self.arguments = Arguments(exported, self.functional.user_inputs)
        emitter = Emitter(Sizes(), guarded=False)
        self._guards = declare_dimensions(emitter, exported, self.arguments.described)
        imported = import_graph(
            self.functional.module,
            emitter,
            self.arguments.described,
            role=Role.INFERENCE,
            eager_random=options.eager_random,
        )
        self.graph = imported.graph
        if imported.callees:  # one may break an assumption, and then the call starts again
            options = replace(options, disable=[*options.disable, "update_in_place"])
        self._compiled = CompiledGraph(imported, options, warner)
        self._names = [
            node.name for node in self.functional.module.graph.find_nodes(op="placeholder")
        ]
        self._runs_ops = bool(imported.callees or imported.epilogue)

    def __call__(self, leaves: Sequence[Any]) -> Sequence[Any]:
        state = self.functional.state
        inputs = state + self.arguments.admit(leaves)
        if self._guards:
            self._guards.check(leaves)
        if not (self._runs_ops or self.functional.mutated):
            return self._compiled(inputs)
        originals = [*state, *leaves]
        if self.functional.mutated:
            refuse_overlap(originals, self.functional.mutated, self._names)
        with torch.no_grad():
            outputs = self._compiled(list(inputs))
            for position in self.functional.mutated:
                torch.autograd.graph.increment_version(inputs[position])
                if (original := originals[position]) is not (copy := inputs[position]):
                    original.copy_(copy)
                    outputs = [original if x is copy else x for x in outputs]
        return outputs


class Runner:
    """One compilation serves every size, but for a size of 0 or 1 at which a shape comes out
    otherwise than export worked out: `x[:2]`, say. For those the graph is traced again.
    """

    def __init__(self, exported: ExportedProgram, options: Options) -> None:
        self._exported = exported
        self._options = options
        self._warner = Warner()
        self._general = _Compiled(exported, options, self._warner)
        self._for_small_sizes: dict[tuple[int | None, ...], _Compiled] = {}
        self._lock = threading.Lock()
        self._out_spec: Any = exported.call_spec.out_spec
        self.graph = self._general.graph

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        leaves = self._general.arguments.flatten(args, kwargs)
        try:
            outputs = self._general(leaves)
        except BrokenAssumptionError:
            special = self._special(leaves)
            if special is None:
                raise
            outputs = special(leaves)
        return self._out_spec.unflatten(outputs)

    def _special(self, leaves: Sequence[Any]) -> _Compiled | None:
        examples = map(traced, self._general.functional.user_inputs)
        dynamic = [_dynamic_sizes(example, x) for example, x in zip(examples, leaves, strict=True)]
        key = tuple(size if size < 2 else None for sizes in dynamic for size in sizes.values())
        if all(size is None for size in key):
            return None
        with self._lock:
            if key not in self._for_small_sizes:
                self._for_small_sizes[key] = _Compiled(
                    self._export_again(leaves, dynamic), self._options, self._warner
                )
            return self._for_small_sizes[key]

    def _export_again(
        self, leaves: Sequence[Any], dynamic: Sequence[Mapping[int, int]]
    ) -> ExportedProgram:
        shapes: list[Any] = [{i: Dim.AUTO for i, n in sizes.items() if n >= 2} for sizes in dynamic]
        for i, leaf in enumerate(leaves):
            if not isinstance(leaf, torch.Tensor):
                shapes[i] = shapes[i].get(0)
        flat = _Flat(self._exported.module(check_guards=False), self._exported.call_spec.in_spec)
        return torch.export.export(flat, (list(leaves),), dynamic_shapes=(shapes,), strict=False)


class _Flat(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, in_spec: Any) -> None:
        super().__init__()
        self.module, self._in_spec = module, in_spec

    def forward(self, leaves: list[Any]) -> list[Any]:
        args, kwargs = pytree.tree_unflatten(leaves, self._in_spec)
        return pytree.tree_leaves(self.module(*args, **kwargs))


def _dynamic_sizes(example: Any, given: Any) -> dict[int, int]:
    """By axis. An int counts as a shape of one axis."""
    is_tensor = isinstance(example, torch.Tensor)
    pairs = zip(example.shape, given.shape, strict=True) if is_tensor else [(example, given)]
    return {axis: n for axis, (size, n) in enumerate(pairs) if isinstance(size, torch.SymInt)}
