"""From Dynamo's graph to functional ATen graphs, by way of AOTAutograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from torch.fx import GraphModule

from fusewright._aliases import view_changed_inputs
from fusewright._caller_modes import keeping_subnormals
from fusewright._errors import InvalidInputError
from fusewright._importer.decompositions import DECOMPOSITIONS
from fusewright._importer.importer import Role
from fusewright._importer.state import mark_changed_later, mark_state
from fusewright._ops.attention import SUBSTITUTES
from fusewright._options import Options
from fusewright._partition import partition
from fusewright._regions import inline_regions
from fusewright._torch_private import aot_autograd, forward_results, state_positions

# AOTAutograd's calling convention: one list of arguments, and a true attribute `_boxed_call`.
Boxed: TypeAlias = Callable[[list[Any]], Sequence[Any]]


@keeping_subnormals()
def trace(
    module: GraphModule,
    example_inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule, Role], Boxed],
    options: Options,
) -> Callable[..., Any]:
    """Hand each functional ATen graph to `compile_graph`, with what it is for."""

    def compile_forward(graph: GraphModule, role: Role) -> Boxed:
        mark_changed_later(graph.graph, forward_results()[0].values())
        view_changed_inputs(graph)
        return compile_graph(graph, role)

    def for_inference(graph: GraphModule, _: object) -> Boxed:
        if options.freeze:
            mark_state(graph.graph, state_positions())
        return compile_forward(graph, Role.INFERENCE)

    def for_training(graph: GraphModule, _: object) -> Boxed:
        if options.freeze:
            raise InvalidInputError(
                "freeze=True is for inference, but this call records gradients. "
                "Make it under torch.no_grad() or torch.inference_mode()."
            )
        return compile_forward(graph, Role.FORWARD)

    inline_regions(module)
    return aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        bw_compiler=lambda graph, _: compile_graph(graph, Role.BACKWARD),
        partition_fn=partial(partition, eager_random=options.eager_random),
        decompositions=DECOMPOSITIONS | SUBSTITUTES,
        keep_inference_input_mutations=True,  # or a KV cache would be copied on every step
    )(module, example_inputs)
