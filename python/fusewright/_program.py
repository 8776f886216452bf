"""`compile`: a graph that is called directly, without Dynamo."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

from fusewright._options import parse_options
from fusewright._torch_release import require_torch
from fusewright.sym import Graph

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from fusewright._export.runner import Runner
    from fusewright._typed.function import TypedFunction
    from fusewright._versions import Versions


class Program:
    """What `compile` returns. Call it as you would the module, from any number of threads.

    It records no gradients. Without `freeze`, it reads parameters and buffers where they lie.
    """

    def __init__(self, versions: Versions) -> None:
        self._versions = versions

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._versions.call_unless_traced(args, kwargs)

    @property
    def _runner(self) -> Runner:
        return self._versions.current()

    @property
    def graph(self) -> Graph:
        """As imported. Its inputs are the parameters, buffers and arguments that it uses."""
        return Graph._wrap(self._runner.imported.graph)

    def __str__(self) -> str:
        """Its kernels, as `explain` lists them."""
        from fusewright._compiled_graph import describe_graph
        from fusewright._report.report import Report
        from fusewright._report.text import render_kernels

        runner, report = self._runner, Report()
        state = runner.source.functional.state
        compilation, fallbacks = describe_graph(runner.imported, runner.options, state)
        report._add(compilation.report, fallbacks)
        return render_kernels(report) or "no kernels"

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        targets: Sequence[str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Write one file that runs without PyTorch, with the weights and buffers as they are now.

        It gets code for each of the `targets`, by default enough for any CPU of this architecture.
        `load` gives the `metadata` back. The file appears whole, or not at all.
        """
        from fusewright._saved.saving import save

        runner = self._runner
        save(runner.source, runner.options, path, targets, metadata)


@overload
def compile(exported: ExportedProgram, /, **options: Any) -> Program: ...
@overload
def compile(function: Callable[..., Any], /, **options: Any) -> TypedFunction: ...
@overload
def compile(**options: Any) -> Callable[[Callable[..., Any]], TypedFunction]: ...


def compile(subject: Any = None, /, **options: Any) -> Any:
    """Compile once, for every size that the subject allows.

    That is the result of `torch.export.export`, or a function with a typed signature. Without one,
    this returns a decorator. The options are those of `torch.compile`.
    """
    require_torch("fusewright.compile")
    from torch.export import ExportedProgram

    from fusewright._export.source import Export
    from fusewright._typed.function import TypedFunction
    from fusewright._versions import Versions

    checked = parse_options(options)
    if subject is None:
        return partial(TypedFunction, options=checked)
    if isinstance(subject, ExportedProgram):
        return Program(Versions(Export(subject), checked).compiled())
    return TypedFunction(subject, checked)
