"""Picks the front end for what is to be compiled, and adds the wrapper for `verify=True`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule

from fusewright._base.fallback import Warner
from fusewright._base.options import Options, as_run
from fusewright._engine.compiled_graph import Watch
from fusewright._engine.options import (
    check_runs_here,
    follows_torch,
    matmul_precision,
    parse_options,
)
from fusewright._frontends.direct.function import TypedFunction
from fusewright._frontends.dynamo.backend import compile_module
from fusewright._frontends.dynamo.precompiled import Backend, precompile
from fusewright._frontends.export.source import Export
from fusewright._program.program import Program
from fusewright._program.versions import Versions
from fusewright._torch.private import guard_on, is_precompiling
from fusewright._verify.checked_graph import check_each_call


def compile_for_dynamo(
    backend: Backend,
    module: GraphModule,
    examples: Sequence[Any],
    given: Mapping[str, Any],
    warner: Warner,
) -> Callable[..., Any]:
    if is_precompiling():
        return precompile(backend, module, examples, given)
    options = as_run(parse_options(given))
    check_runs_here(options.target)
    if follows_torch(given) and options.precision != "highest":
        guard_on(matmul_precision)  # Dynamo's own guard notices only a change from "highest"
    return compile_module(module, examples, options, warner, _watch(options))


def compile_subject(subject: Any, given: Mapping[str, Any]) -> Any:
    options = parse_options(given)
    if subject is None:
        return partial(TypedFunction, options=options, watch=_watch(options))
    if isinstance(subject, ExportedProgram):
        return Program(Versions(Export(subject), options, _watch(options)).compiled())
    return TypedFunction(subject, options, _watch(options))


def _watch(options: Options) -> Watch | None:
    return partial(check_each_call, options=as_run(options)) if options.verify else None
