"""A program's ATen graph, taken from a run in eager. That is five times as quick as Dynamo."""

import operator
from collections.abc import Callable

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from fusewright._fx.decompositions import DECOMPOSITIONS
from fusewright._fx.substitutes import SUBSTITUTES, When

_DECOMPOSITIONS = DECOMPOSITIONS | SUBSTITUTES[When.AUTOGRAD]
_READS_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class NeedsTracing(Exception):
    """The recorder cannot follow the program, as when its data decide a size."""


def _reads_data(op, args) -> bool:
    if op is torch.ops.aten.index.Tensor:
        return any(x is not None and x.dtype in (torch.bool, torch.uint8) for x in args[1])
    return not _READS_DATA.isdisjoint(op.tags)


def _functional(op):
    """Functionalization misses what a composite op, such as matmul, does to its own temporaries."""
    _, name, overload = str(op).split(".")
    if name == "copy_" or not name.endswith("_") or name.endswith("__"):
        return op
    return getattr(getattr(torch.ops.aten, name[:-1]), overload)


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.graph, self._nodes = torch.fx.Graph(), {}

    def note(self, node: torch.fx.Node, value) -> None:
        # An alias, whose shape stays. The value is kept so that its id is not reused.
        node.meta["val"] = tree_map_only(torch.Tensor, torch.Tensor.detach, value)
        self._nodes[id(value)] = node, value
        for i, part in enumerate(value if isinstance(value, tuple | list) else ()):
            self.note(self.graph.call_function(operator.getitem, (node, i)), part)

    def nodes_of(self, tree):
        try:
            return tree_map_only(torch.Tensor, lambda x: self._nodes[id(x)][0], tree)
        except KeyError:
            raise NeedsTracing from None

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if _reads_data(op, args):
            raise NeedsTracing(op)
        if op in _DECOMPOSITIONS:
            with self:
                if (result := _DECOMPOSITIONS[op](*args, **kwargs)) is not NotImplemented:
                    return result
        result = op(*args, **kwargs)
        self.note(self.graph.call_function(_functional(op), *self.nodes_of((args, kwargs))), result)
        return result


def _returns_a_changed_input(function, arguments: list[torch.Tensor]) -> bool:
    before = [x._version for x in arguments]
    returned = {y.untyped_storage().data_ptr() for y in function(*arguments)}
    changed = (x for x, version in zip(arguments, before, strict=True) if x._version != version)
    return any(x.untyped_storage().data_ptr() in returned for x in changed)


def record(function, make_arguments: Callable[[], list[torch.Tensor]]) -> torch.fx.GraphModule:
    if _returns_a_changed_input(function, make_arguments()):
        raise NeedsTracing  # only AOTAutograd restores that alias
    recorder, arguments = _Recorder(), make_arguments()
    for number, x in enumerate(arguments):
        recorder.note(recorder.graph.placeholder(f"x{number}"), x)
    try:
        with recorder:
            results = torch.func.functionalize(function)(*arguments)
    except RuntimeError as error:  # eager has just run it, so functionalization refuses it
        raise NeedsTracing from error
    recorder.graph.output(recorder.nodes_of(results))
    recorder.graph.eliminate_dead_code()
    return torch.fx.GraphModule({}, recorder.graph)
