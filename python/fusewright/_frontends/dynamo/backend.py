"""Compiles a graph that Dynamo hands over."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import GraphModule

from fusewright._base.fallback import Warner
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import Boxed, CompiledGraph, Watch
from fusewright._frontends.dynamo import aot
from fusewright._frontends.dynamo.overlap import eager_on_overlap, only_as_merged
from fusewright._fx.importer import Role, import_guarded
from fusewright._fx.state import changed_inputs
from fusewright._torch.private import is_unwrapped, omit_profiler_markers, stands_for_several_inputs


def compile_module(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Options,
    warner: Warner,
    watch: Watch | None,
) -> Callable[..., Any]:
    changes_inputs = merges_inputs = False
    native_call = None

    def compile_graph(aten_module: GraphModule, role: Role) -> Boxed:
        nonlocal changes_inputs, merges_inputs, native_call
        changes_inputs |= bool(changed_inputs(aten_module.graph))
        merges_inputs |= any(
            map(stands_for_several_inputs, aten_module.graph.find_nodes(op="placeholder"))
        )
        imported = import_guarded(
            aten_module,
            role=role,
            eager_random=options.eager_random,
            target=options.target,
            may_fall_back=options.fallback,
        )
        compiled = CompiledGraph(imported, options, warner)
        if role is Role.INFERENCE and not watch and is_unwrapped(aten_module, example_inputs):
            native_call = compiled.native_call()
        return watch(compiled, aten_module, role) if watch else compiled

    run = aot.trace(module, example_inputs, compile_graph, options)
    omit_profiler_markers()
    if native_call and not changes_inputs:
        return native_call
    if merges_inputs:
        run = only_as_merged(run, example_inputs)
    return (
        eager_on_overlap(run, module, options, warner) if changes_inputs or merges_inputs else run
    )
