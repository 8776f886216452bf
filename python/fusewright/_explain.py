"""`explain`: compile a function only to report on it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fusewright._cuda import require_cpu
from fusewright._options import check_runs_here, parse_options
from fusewright._report.report import Report
from fusewright._torch_release import require_torch

if TYPE_CHECKING:
    from torch.fx import GraphModule


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    profile: bool = False,
    **options: Any,
) -> Report:
    """Report what fusewright makes of `fn(*args, **kwargs)` under `torch.no_grad`.

    The call is made once, with its side effects, but in PyTorch: so `target` may name one that
    this machine cannot run. `dynamic` and the options are those of `torch.compile`. With `profile`,
    each compiled graph is also run a few times, to time its kernels.
    """
    require_torch("fusewright.explain")
    import torch

    from fusewright import _aot
    from fusewright._compiled_graph import describe_graph
    from fusewright._importer.importer import Role, import_guarded
    from fusewright._isolation import compile_apart
    from fusewright._report import profile as profiler
    from fusewright._torch_private import dynamo_settings

    checked = parse_options(options)
    report = Report()
    if profile:
        require_cpu(checked.target, "profile=True")
        check_runs_here(checked.target)
        report._peak_rate = profiler.peak_rate(checked.target)

    def describe(module: GraphModule, role: Role) -> _aot.Boxed:
        start = time.perf_counter()
        imported = import_guarded(
            module, role=role, eager_random=checked.eager_random, target=checked.target
        )
        report._add_time("import", time.perf_counter() - start)
        is_new = True

        def add_to_report(arguments: list[Any]) -> None:
            compilation, fallbacks = describe_graph(imported, checked, arguments)
            first_kernel = report._add(compilation.report, fallbacks)
            if report._peak_rate:
                spans = profiler.profile(module, imported, compilation, arguments)
                report._add_profile(first_kernel, spans, report._peak_rate)

        def in_pytorch(arguments: list[Any]) -> Any:
            nonlocal is_new
            if is_new:
                is_new = False
                add_to_report(arguments)
            return module.forward(*arguments)

        in_pytorch._boxed_call = True  # type: ignore[attr-defined]
        return in_pytorch

    def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        return _aot.trace(module, example_inputs, describe, checked)

    with torch.no_grad(), dynamo_settings(automatic_dynamic_shapes=False):
        compile_apart(lambda: fn(*args, **(kwargs or {})), backend, dynamic)()
    return report
