"""Tracing for declared sizes: those of a typed signature, or those given beside example inputs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import Node

from fusewright._base.errors import Error, InvalidInputError, UnsupportedError
from fusewright._base.targets import is_cuda
from fusewright._frontends.direct.arguments import TypedArguments
from fusewright._frontends.direct.computed_names import Unforeseen, naming_stand_ins
from fusewright._frontends.direct.flags import FlagWatcher
from fusewright._frontends.direct.parameters import DTypes, Parameters
from fusewright._frontends.direct.side_effects import Baseline
from fusewright._frontends.direct.signature import Formula, Tensor
from fusewright._frontends.direct.sources import flatten_result, functional_of, source_of
from fusewright._frontends.direct.symbols import DeclaredSymbols
from fusewright._frontends.direct.trees import has_traced_values
from fusewright._program.arguments import Arguments
from fusewright._program.functional import Functional
from fusewright._program.noticed import Noticed
from fusewright._program.reach import Reach
from fusewright._program.source import Source
from fusewright._torch import cuda
from fusewright._torch.caller_modes import plain_inference
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.device import CPU
from fusewright._torch.private import claiming_to_export, pytree
from fusewright._tracer.layouts import dense
from fusewright._tracer.lines import line_of
from fusewright._tracer.refusals import Failed, Untraceable
from fusewright._tracer.session import Session
from fusewright._tracer.tensors import Traced


@dataclass(frozen=True)
class Overload:
    function: Callable[..., Any]
    parameters: Parameters
    dtypes: DTypes
    target: str

    def trace(self, noticed: Noticed) -> Source:
        while True:
            with suppress(Unforeseen):
                return self._attempt(Reach(self.function, noticed=noticed))

    def _attempt(self, reach: Reach) -> Source:
        symbols = DeclaredSymbols()
        session = Session(symbols)

        def call() -> Any:
            inputs = {name: self._input(session, symbols, name) for name in self.parameters.inputs}
            return FlagWatcher(reach.noticed).call(
                lambda: self.parameters.call(self.function, inputs)
            )

        functional, out_spec = _trace(session, reach, call, naming_stand_ins(reach))
        arguments = TypedArguments(self.parameters, functional.user_inputs)
        return source_of(functional, arguments, out_spec, symbols)

    def _input(self, session: Session, symbols: DeclaredSymbols, name: str) -> Any:
        kind = self.parameters.inputs[name]
        if isinstance(kind, Tensor):
            device = cuda.current_device() if is_cuda(self.target) else CPU.torch_device
            dtype = self.parameters.dtypes_in(self.dtypes)[name]
            return session.memory.input(
                name, dense(dtype, [*map(symbols.size, kind.shape)], device)
            )
        if kind is float:
            return session.real(name)
        if not isinstance(kind, Formula):
            return session.integer(name, symbols.new_input(name, None, None, None))
        if isinstance(size := symbols.size(kind), int):
            session.integer(name, symbols.new_input(name, size, size, size))
            return size
        return session.integer(name, size)

    def __deepcopy__(self, memo: dict[int, Any]) -> Overload:
        return replace(self, function=copy.deepcopy(self.function, memo))


@with_compile_lock
@plain_inference()
def trace_for_export(
    module: torch.nn.Module, examples: Mapping[str, Any], dims: Mapping[str, Any]
) -> Source:
    """`dims` has, in the place of each example tensor, a dict from its dynamic axes to their Dims.

    As under `torch.export`, Python's branches take sizes for 2 or more. So the result must be
    checked at a size of 1.
    """
    symbols = DeclaredSymbols(least_in_branches=2)
    session = Session(symbols)
    nodes: dict[str, Any] = {}

    def declared(x: torch.Tensor, axes: Mapping[int, Any]) -> Traced:
        shape = [symbols.size(axes.get(axis, size), size) for axis, size in enumerate(x.shape)]
        return session.memory.input("input", dense(x.dtype, shape, x.device))

    def placeholder(x: Traced) -> Node | None:
        return x._storage.placeholder

    def call() -> Any:
        inputs = {name: pytree.tree_map(declared, x, dims[name]) for name, x in examples.items()}
        nodes.update(pytree.tree_map(placeholder, inputs))
        return module(**inputs)

    with claiming_to_export():
        functional, out_spec = _trace(session, Reach(module), call, {})
    return source_of(functional, Arguments(nodes, functional.user_inputs), out_spec, symbols)


def _trace(
    session: Session, reach: Reach, call: Callable[[], Any], replaced: Mapping[Any, Any]
) -> tuple[Functional, Any]:
    try:
        results, out_spec = flatten_result(_run(session, reach, call, replaced))
        state = [x.tensor for x in session.state]
        module, changed = session.finish(results)
        del results
    except Unforeseen:
        raise
    except TypeError as mismatch:
        if "SymBool" not in str(mismatch):
            raise
        raise UnsupportedError(
            "a flag depends on a size that each call may choose: use bounds that settle it\n"
            f"  at {line_of(mismatch)}"
        ) from mismatch
    except Untraceable as refusal:
        if isinstance(refusal.__cause__, Error):
            raise refusal.__cause__ from None
        error = InvalidInputError if isinstance(refusal, Failed) else UnsupportedError
        raise error(str(refusal)) from refusal.__cause__
    finally:
        session.close()
    return functional_of(module, state, changed, reach), out_spec


def _run(
    session: Session, reach: Reach, call: Callable[[], Any], replaced: Mapping[Any, Any]
) -> Any:
    """What the code stores is kept, as a side effect of tracing, unless it is a traced value."""
    baseline = Baseline(reach)
    try:
        returned = session.run(call, reach.global_names, replaced)
    except Unforeseen:
        baseline.take_back()
        raise
    finally:
        leaks = [change.path for change in baseline.take_back(has_traced_values)]
    if leaks:
        raise UnsupportedError(
            f"the function assigns to {', '.join(leaks)}, which a Program cannot repeat: "
            "return the value, or change an existing tensor in place"
        )
    return returned
