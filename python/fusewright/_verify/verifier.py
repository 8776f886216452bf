"""A function, compiled apart from the user's own compilations, and compared with eager."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch.fx import GraphModule

from fusewright._base.errors import InvalidInputError, OverlapError
from fusewright._base.fallback import Warner
from fusewright._base.options import as_run
from fusewright._base.targets import require_cpu
from fusewright._engine.options import check_runs_here, parse_options
from fusewright._frontends.direct.function import TypedFunction
from fusewright._frontends.dynamo.backend import compile_module
from fusewright._fx.importer import Role
from fusewright._program.program import Program
from fusewright._torch.isolation import compile_apart
from fusewright._torch.private import dynamo_settings, is_dynamo_error
from fusewright._verify.checked_graph import is_repeatable, recorder
from fusewright._verify.comparison import Comparator, Tolerance
from fusewright._verify.diagnosis import diagnose
from fusewright._verify.float64 import Methods
from fusewright._verify.function_call import GRADIENT, Function, FunctionCall
from fusewright._verify.graph_call import GraphCall, Run
from fusewright._verify.result import Diagnosis, Verification, agreement, mismatch
from fusewright._verify.script import Folder
from fusewright._verify.values import Outcome, copies

NOTHING_COMPILED = "Dynamo, which handed over no graph: nothing was compiled"


class Verifier:
    def __init__(
        self,
        fn: Function,
        tolerance: Tolerance,
        dynamic: bool | None,
        folder: Folder,
        options: Mapping[str, Any],
    ) -> None:
        _check_arguments(fn, tolerance, folder)
        self._options = replace(as_run(replace(parse_options(options), verify=True)), verify=False)
        require_cpu(self._options.target, "fusewright.verify")
        check_runs_here(self._options.target)
        tolerance = replace(tolerance, methods=Methods.of(self._options))
        self._tolerance, self._folder = tolerance, folder
        self._graph_calls = 0
        self._with_nan = replace(tolerance, equal_nan=True)
        self._suspects: list[tuple[GraphCall, bool]] | None = None
        """During a search: the first call of a graph to go wrong, and whether it raised."""
        warner = Warner()

        def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
            return compile_module(module, example_inputs, self._options, warner, self._watched)

        self._compiled = compile_apart(fn, backend, dynamic)

    def compare(self, call: FunctionCall) -> Verification:
        self._graph_calls = 0
        actual, expected = self._run(call), call.expected
        graphs = self._graph_calls
        compare = Comparator(expected, call.in_float64, self._tolerance)
        differences = compare(actual)
        if (differences.faults or differences.rounding) and not self._is_deterministic(call):
            diagnosis = Diagnosis("the function itself: two calls in eager disagree")
            return mismatch(differences.faults | differences.rounding, diagnosis)
        if differences.faults:
            return mismatch(differences.faults, self._diagnose(call, actual))
        if not graphs:
            if isinstance(expected, Exception):
                raise expected  # the arguments are wrong
            return mismatch({}, Diagnosis(NOTHING_COMPILED))
        if isinstance(expected, Exception):
            return agreement(f"both raise, and eager says {expected!r}", {})
        gradients = sum(label.startswith(GRADIENT) for label in expected)
        scope = (
            f"{_counted(len(expected) - gradients, 'value')} and {_counted(gradients, 'gradient')}"
            f", through {_counted(graphs, 'call')} of compiled graphs"
        )
        if call.order.has_reordered:
            scope += ", but for the order of ties, which PyTorch leaves open"
        return agreement(scope, differences.rounding)

    def _run(self, call: FunctionCall) -> Outcome:
        with _always_compiling():
            return call.through(self._compiled)

    def _diagnose(self, call: FunctionCall, actual: Outcome) -> Diagnosis:
        if is_dynamo_error(actual):
            reason = " ".join(str(getattr(actual, "inner_exception", actual)).splitlines()[:2])
            return Diagnosis(f"the compilation, which failed: {reason}")
        if not self._tolerance.equal_nan:
            compare = Comparator(call.expected, call.in_float64, self._with_nan)
            if not compare(actual).faults:
                return Diagnosis("NaN, which eager has in the same places; pass equal_nan=True")
        suspects: list[tuple[GraphCall, bool]] = []
        self._suspects = suspects
        try:
            self._run(call)
        finally:
            self._suspects = None
        if not suspects:
            return Diagnosis("tracing (Dynamo, AOTAutograd or a decomposition): no graph is wrong")
        suspect, raises = suspects[0]
        return diagnose(suspect, self._folder, raises=raises)

    def _is_deterministic(self, call: FunctionCall) -> bool:
        """Whether two eager calls agree. If not, their noise would pass for rounding."""
        return not Comparator(call.expected, lambda _: {}, self._with_nan)(call.again()).faults

    def _watched(self, compiled: Run, module: GraphModule, role: Role) -> Run:
        record = recorder(module, role, self._options, self._with_nan)

        def run(arguments: list[Any]) -> Sequence[Any]:
            self._graph_calls += 1
            suspects = self._suspects
            if suspects is None or suspects or not is_repeatable(module):
                return compiled(arguments)
            call, given = record(arguments), list(arguments)

            def examine(outcome: Outcome) -> None:
                if call.compare(outcome).faults:
                    kept = replace(call, arguments=copies(call.arguments))
                    suspects.append((kept, isinstance(outcome, Exception)))

            try:
                outputs = compiled(arguments)
            except Exception as error:
                if not isinstance(error, OverlapError):
                    examine(error)
                raise
            examine(call.observed(given, outputs))
            return outputs

        run._boxed_call = True  # type: ignore[attr-defined]
        return run


def _check_arguments(fn: object, tolerance: Tolerance, folder: object) -> None:
    if isinstance(fn, Program | TypedFunction):
        raise InvalidInputError("this is compiled already: give fusewright.compile verify=True")
    if not callable(fn):
        raise InvalidInputError(f"got a {type(fn).__name__}, expected a function or a module")
    if not isinstance(folder, str | os.PathLike | None):
        raise InvalidInputError(f"folder is {folder!r}, expected a path")
    limits = tolerance.rtol, tolerance.atol
    if limits != (None, None) and not all(isinstance(x, int | float) and x >= 0 for x in limits):
        raise InvalidInputError(
            f"rtol is {limits[0]!r} and atol is {limits[1]!r}, "
            "expected both or neither, as numbers of 0 or more"
        )


@contextlib.contextmanager
def _always_compiling() -> Iterator[None]:
    """Keep Dynamo from running eager, as it does past its recompile limits or after an error."""
    with dynamo_settings(
        recompile_limit=sys.maxsize,
        accumulated_recompile_limit=sys.maxsize,
        suppress_errors=False,
        automatic_dynamic_shapes=False,
    ):
        yield


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
