"""From Dynamo's graph to functional ATen graphs, by way of AOTAutograd."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from fusewright._importer.decompositions import DECOMPOSITIONS

# AOTAutograd's calling convention: one list of arguments, and a true attribute `_boxed_call`.
Boxed: TypeAlias = Callable[[list[Any]], Sequence[Any]]


def trace(
    module: GraphModule,
    example_inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule, bool], Boxed],
) -> Callable[..., Any]:
    """Hand each functional ATen graph to `compile_graph`, with whether it is for training."""
    return aot_autograd(
        inference_compiler=lambda graph, _: compile_graph(graph, False),
        fw_compiler=lambda graph, _: compile_graph(graph, True),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=DECOMPOSITIONS,
        keep_inference_input_mutations=True,  # or a KV cache would be copied on every step
    )(module, example_inputs)
