"""From Dynamo's graph to functional ATen graphs, by way of AOTAutograd."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.fx import GraphModule

from fusewright._base.errors import InvalidInputError
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import Boxed
from fusewright._frontends.dynamo.aliases import view_changed_inputs
from fusewright._frontends.dynamo.partition import partition
from fusewright._fx.decompositions import DECOMPOSITIONS
from fusewright._fx.importer import Role
from fusewright._fx.regions import inline_regions
from fusewright._fx.state import mark_changed_later, mark_state
from fusewright._fx.substitutes import SUBSTITUTES, When
from fusewright._torch.caller_modes import keeping_subnormals
from fusewright._torch.private import aot_autograd, forward_results, state_positions

_WRITE_CHECK = "fusewright.check_unwritten.default"


@keeping_subnormals()
def trace(
    module: GraphModule,
    example_inputs: Sequence[Any],
    compile_graph: Callable[[GraphModule, Role], Boxed],
    options: Options,
) -> Callable[..., Any]:
    """Pass each functional ATen graph to `compile_graph`, with its role."""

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
    _defer_write_checks(module)
    return aot_autograd(
        inference_compiler=for_inference,
        fw_compiler=for_training,
        bw_compiler=lambda graph, _: compile_graph(graph, Role.BACKWARD),
        partition_fn=partial(partition, eager_random=options.eager_random),
        decompositions=DECOMPOSITIONS | SUBSTITUTES[When.AUTOGRAD],
        keep_inference_input_mutations=True,  # or a KV cache would be copied on every step
    )(module, example_inputs)


def _defer_write_checks(module: GraphModule) -> None:
    """Move the checks of read-only tensors behind every op that could write to them."""
    for part in module.modules():
        if not isinstance(part, GraphModule):
            continue
        checks = [x for x in part.graph.nodes if str(x.target) == _WRITE_CHECK]
        for check in checks:
            part.graph.output_node().prepend(check)
        if checks:
            part.recompile()
