"""Calls in which an input that the graph changes overlaps another.

No guard of Dynamo's notices them, and the functional graph has lost the order of reads and writes
that decides their results. The graph that Dynamo handed over still has it.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from fusewright._errors import OverlapError
from fusewright._fallback import Fallback, Warner, forbid
from fusewright._importer.source import first_line
from fusewright._options import Options


def eager_on_overlap(
    compiled: Callable[..., Any], module: GraphModule, options: Options, warner: Warner
) -> Callable[..., Any]:
    source = first_line(module.graph.nodes, "a whole call")

    def run(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except OverlapError as error:
            fallback = Fallback(source, str(error))
        if not options.fallback:
            forbid([fallback])
        warner.warn(fallback)
        return module(*arguments)

    return run
