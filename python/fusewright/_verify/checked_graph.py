"""A compiled graph whose calls are compared with eager's: the option `verify`."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from fusewright._base.errors import MismatchError
from fusewright._base.options import Options
from fusewright._fx.collectives import communicates
from fusewright._fx.importer import Role
from fusewright._verify.comparison import Tolerance
from fusewright._verify.diagnosis import diagnose
from fusewright._verify.float64 import Methods
from fusewright._verify.graph_call import GraphCall, Run, preserved
from fusewright._verify.result import mismatch


def recorder(
    module: GraphModule, role: Role, options: Options, tolerance: Tolerance
) -> Callable[[Sequence[Any]], GraphCall]:
    """Returns a function that snapshots a call's arguments and RNG state before it runs."""
    return lambda arguments: GraphCall(
        module, role, preserved(module, arguments), torch.get_rng_state(), options, tolerance
    )


def is_repeatable(module: GraphModule) -> bool:
    """Whether the graph's only side effect is to mutate its inputs."""
    effects = torch.ops.higher_order.with_effects, torch.ops.aten._print.default
    graphs = (part.graph for part in module.modules() if isinstance(part, GraphModule))
    return not any(
        communicates(node) or node.target in effects for graph in graphs for node in graph.nodes
    )


def check_each_call(compiled: Run, module: GraphModule, role: Role, options: Options) -> Run:
    """Wrap a compiled graph to compare each call with eager. Its own errors pass through."""
    if not is_repeatable(module):
        message = "verify=True skips a graph whose collectives or side effects would happen twice"
        warnings.warn(message, stacklevel=1)
        return compiled
    record = recorder(module, role, options, Tolerance(methods=Methods.of(options)))

    def run(arguments: list[Any]) -> Sequence[Any]:
        call, given = record(arguments), list(arguments)
        outputs = compiled(arguments)
        with torch.no_grad():
            if faults := call.compare(call.observed(given, outputs)).faults:
                raise MismatchError(str(mismatch(faults, diagnose(call, None, raises=False))))
        return outputs

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
