"""Outputs that are views of a mutated input.

In a functional graph they are views of the input's new value, which has a layout of its own.
AOTAutograd regenerates them on the input's storage, and with dynamic sizes it uses the strides and
the offset that we return. So we return views of the input itself.
"""

from contextlib import suppress
from typing import Any

from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from fusewright._fx import nodes
from fusewright._lowerings.registry import aten
from fusewright._torch.private import forward_results


def view_changed_inputs(module: GraphModule) -> None:
    """Rebase such outputs on the input. Tensors saved for the backward pass are left alone."""
    graph, output = module.graph, module.graph.output_node()
    writes = graph.find_nodes(op="call_function", target=aten.copy_.default)
    inputs = {write.args[1]: write.args[0] for write in writes if nodes.mutates_input(write)}
    returned: Any = output.args[0]
    results, placeholders = list(returned), graph.find_nodes(op="placeholder")
    copied, count = forward_results()
    inputs |= {results[index]: placeholders[position] for index, position in copied.items()}
    moved = False
    for index, result in enumerate(results[:count]):
        views = nodes.views_to(result, inputs.__contains__) if isinstance(result, Node) else []
        if views and (base := inputs.get(nodes.first_operand(views[0]))):
            with graph.inserting_before(output), suppress(RuntimeError):
                results[index], moved = _repeat(views, base), True
    if moved:
        output.args = (tuple(results),)
        module.recompile()


def _repeat(views: list[Node], base: Node) -> Node:
    """Replay the views on `base`. Raises, and adds no node, if its strides do not allow them."""
    fakes = [nodes.traced(base)]
    for view in views:
        args, kwargs = map_arg((view.args[1:], view.kwargs), nodes.traced)
        assert callable(view.target)
        fakes.append(view.target(fakes[-1], *args, **kwargs))
    for view, fake in zip(views, fakes[1:], strict=True):
        copy = view.graph.node_copy(view)
        copy.update_arg(0, base)
        copy.meta["val"], base = fake, copy
    return base
