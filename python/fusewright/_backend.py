"""What `torch.compile` calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fusewright._fallback import Warner
from fusewright._options import check_mode, check_runs_here, parse_options

if TYPE_CHECKING:
    from torch.fx import GraphModule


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
        from fusewright import _aot
        from fusewright._compiled_graph import CompiledGraph
        from fusewright._importer.importer import Role, import_guarded
        from fusewright._importer.nodes import mutates_input
        from fusewright._overlap import eager_on_overlap

        check_mode(mode)
        checked = parse_options(options or {})
        check_runs_here(checked.target)
        changes_inputs = False

        def compile_graph(aten_module: GraphModule, role: Role) -> _aot.Boxed:
            nonlocal changes_inputs
            changes_inputs = any(map(mutates_input, aten_module.graph.nodes))
            imported = import_guarded(aten_module, role=role, eager_random=checked.eager_random)
            return CompiledGraph(imported, checked, self._warner)

        run = _aot.trace(module, example_inputs, compile_graph, eager_random=checked.eager_random)
        return eager_on_overlap(run, module, checked, self._warner) if changes_inputs else run

    def reset(self) -> None:
        """Called by `torch.compiler.reset`."""
        self._warner = Warner()


backend = Backend()
