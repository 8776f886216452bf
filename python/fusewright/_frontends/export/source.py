"""An ExportedProgram as the source of a Program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fusewright._frontends.export.dimensions import declare_dimensions
from fusewright._frontends.export.functional import make_functional
from fusewright._lowerings.registry import aten
from fusewright._program.arguments import Arguments
from fusewright._program.noticed import Noticed
from fusewright._program.source import Source
from fusewright._torch.caller_modes import plain_inference
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.private import pytree, with_copied_state


@dataclass(frozen=True)
class Export:
    exported: ExportedProgram
    function: None = None

    def trace(self, noticed: Noticed) -> Source:
        return _from_export(self.exported)

    def __deepcopy__(self, memo: dict[int, Any]) -> Export:
        return Export(with_copied_state(self.exported, memo))


def _from_export(exported: ExportedProgram) -> Source:
    functional = make_functional(exported)
    arguments = Arguments(_by_name(exported, functional.user_inputs), functional.user_inputs)
    return Source(
        functional,
        arguments,
        exported.call_spec.out_spec,
        partial(declare_dimensions, exported=exported, arguments=arguments),
        partial(_export_again, exported),
    )


def _by_name(exported: ExportedProgram, inputs: Sequence[Node]) -> dict[str, Any]:
    spec: Any = exported.call_spec.in_spec
    args, kwargs = pytree.tree_unflatten(inputs, spec)
    signature = exported.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or []
    if len(names) != len(args) + len(kwargs):
        names = [f"args[{i}]" for i in range(len(args))]
    return dict(zip(names, args, strict=False)) | dict(kwargs)


@with_compile_lock
@plain_inference()
def _export_again(
    exported: ExportedProgram, leaves: Sequence[Any], dynamic: Sequence[Mapping[int, int]]
) -> Source:
    shapes: list[Any] = [{i: Dim.AUTO for i, n in sizes.items() if n >= 2} for sizes in dynamic]
    for i, leaf in enumerate(leaves):
        if not isinstance(leaf, torch.Tensor):
            shapes[i] = shapes[i].get(0)
    module = exported.module(check_guards=False)
    for node in module.graph.find_nodes(op="call_function", target=aten.select.int):
        node.target = _select
    module.recompile()
    flat = _Flat(module, exported.call_spec.in_spec)
    return _from_export(
        torch.export.export(flat, (list(leaves),), dynamic_shapes=(shapes,), strict=False)
    )


def _select(x: torch.Tensor, dim: int, index: int) -> Any:
    """Before 2.13, PyTorch's tracer does not check the index."""
    size = x.shape[dim]
    if statically_known_true(index >= size) or statically_known_true(index < -size):
        raise IndexError(f"index {index} is out of range for axis {dim}, whose size is {size}")
    return aten.select.int(x, dim, index)


class _Flat(torch.nn.Module):
    def __init__(self, module: torch.nn.Module, in_spec: Any) -> None:
        super().__init__()
        self.module, self._in_spec = module, in_spec

    def forward(self, leaves: list[Any]) -> list[Any]:
        args, kwargs = pytree.tree_unflatten(leaves, self._in_spec)
        return pytree.tree_leaves(self.module(*args, **kwargs))
