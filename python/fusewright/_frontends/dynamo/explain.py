"""`explain`: compile a function only to report on it."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from fusewright._base.targets import require_cpu
from fusewright._engine.compiled_graph import Boxed, describe_graph
from fusewright._engine.options import check_runs_here, parse_options
from fusewright._frontends.dynamo import aot
from fusewright._fx.importer import Role, import_guarded
from fusewright._report import profile as profiler
from fusewright._report.report import Report
from fusewright._torch.isolation import compile_apart
from fusewright._torch.private import dynamo_settings


def explain_call(
    call: Callable[[], Any], dynamic: bool | None, profile: bool, options: Mapping[str, Any]
) -> Report:
    checked = parse_options(options)
    report = Report()
    if profile:
        require_cpu(checked.target, "profile=True")
        check_runs_here(checked.target)
        report._peak_rate = profiler.peak_rate(checked.target)

    def describe(module: GraphModule, role: Role) -> Boxed:
        start = time.perf_counter()
        imported = import_guarded(
            module,
            role=role,
            eager_random=checked.eager_random,
            target=checked.target,
            may_fall_back=checked.fallback,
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
        return aot.trace(module, example_inputs, describe, checked)

    with torch.no_grad(), dynamo_settings(automatic_dynamic_shapes=False):
        compile_apart(call, backend, dynamic)()
    return report
