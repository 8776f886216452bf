"""What `torch.compile` calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from fusewright._fallback import Warner
from fusewright._options import Options, as_run, check_mode, check_runs_here, parse_options
from fusewright._torch_release import require_torch

if TYPE_CHECKING:
    from torch.fx import GraphModule

    from fusewright._aot import Boxed
    from fusewright._importer.importer import Role


class Backend:
    """The back end that `torch.compile` finds under the name "fusewright"."""

    __name__ = "fusewright"

    def __init__(self) -> None:
        self._warner = Warner()

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        *,
        mode: str = "default",
        options: Mapping[str, Any] | None = None,
    ) -> Callable[..., Any]:
        require_torch("the fusewright back end")
        from fusewright._torch_private import is_precompiling

        check_mode(mode)
        if is_precompiling():
            from fusewright._precompiled import precompile

            return precompile(self, module, example_inputs, options or {})
        checked = as_run(parse_options(options or {}))
        check_runs_here(checked.target)
        watch = None
        if checked.verify:
            from fusewright._verify.checked_graph import check_each_call

            watch = partial(check_each_call, options=checked)
        return compile_module(module, example_inputs, checked, self._warner, watch)

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        self._warner = Warner()


def compile_module(
    module: GraphModule,
    example_inputs: Sequence[Any],
    options: Options,
    warner: Warner,
    watch: Callable[[Boxed, GraphModule, Role], Boxed] | None,
) -> Callable[..., Any]:
    """`watch` wraps each compiled graph."""
    from fusewright import _aot
    from fusewright._compiled_graph import CompiledGraph
    from fusewright._importer.importer import import_guarded
    from fusewright._importer.state import changed_inputs
    from fusewright._overlap import eager_on_overlap, only_as_merged
    from fusewright._torch_private import stands_for_several_inputs

    changes_inputs = merges_inputs = False

    def compile_graph(aten_module: GraphModule, role: Role) -> Boxed:
        nonlocal changes_inputs, merges_inputs
        changes_inputs |= bool(changed_inputs(aten_module.graph))
        merges_inputs |= any(
            map(stands_for_several_inputs, aten_module.graph.find_nodes(op="placeholder"))
        )
        imported = import_guarded(
            aten_module, role=role, eager_random=options.eager_random, target=options.target
        )
        compiled = CompiledGraph(imported, options, warner)
        return watch(compiled, aten_module, role) if watch else compiled

    run = _aot.trace(module, example_inputs, compile_graph, options)
    if merges_inputs:
        run = only_as_merged(run, example_inputs)
    return (
        eager_on_overlap(run, module, options, warner) if changes_inputs or merges_inputs else run
    )


backend = Backend()
