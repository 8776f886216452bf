"""Picks the front end for what is to be compiled, and adds the wrapper for `verify=True`.

The front ends that import Dynamo or sympy, which take seconds, wait until they are needed.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from torch.export import ExportedProgram
from torch.fx import GraphModule

from fusewright._base.errors import InvalidInputError
from fusewright._base.fallback import Warner
from fusewright._base.options import Options, as_run
from fusewright._engine.compiled_graph import Watch
from fusewright._engine.options import (
    check_runs_here,
    follows_torch,
    matmul_precision,
    parse_options,
)
from fusewright._frontends.direct.accelerate import accelerate
from fusewright._frontends.direct.captured import CapturedFunction
from fusewright._frontends.direct.function import TypedFunction
from fusewright._frontends.direct.parameters import is_typed
from fusewright._program.program import Program
from fusewright._program.versions import Versions
from fusewright._torch.private import guard_on, is_precompiling


def compile_for_dynamo(
    backend: Any,
    module: GraphModule,
    examples: Sequence[Any],
    given: Mapping[str, Any],
    warner: Warner,
) -> Callable[..., Any]:
    from fusewright._frontends.dynamo.backend import compile_module
    from fusewright._frontends.dynamo.precompiled import precompile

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
        return partial(compile_subject, given=given)
    if isinstance(subject, ExportedProgram):
        from fusewright._frontends.export.source import Export

        return Program(Versions(Export(subject), options, _watch(options)).compiled())
    if not callable(subject):
        raise InvalidInputError(
            f"got a {type(subject).__name__}, expected a function, a module, or the result of "
            "torch.export.export. For a pipeline, use fusewright.accelerate"
        )
    return (TypedFunction if is_typed(subject) else CapturedFunction)(
        subject, options, _watch(options)
    )


def accelerate_subject(thing: Any, given: Mapping[str, Any]) -> None:
    options = parse_options(given)
    accelerate(thing, options, _watch(options))


def _watch(options: Options) -> Watch | None:
    if not options.verify:
        return None
    from fusewright._verify.checked_graph import check_each_call

    return partial(check_each_call, options=as_run(options))
