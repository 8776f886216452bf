"""A finished trace as the source of a Program."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusewright._base.errors import UnsupportedError
from fusewright._fx.emitter import FxEmitter
from fusewright._program.arguments import Arguments
from fusewright._program.functional import Functional
from fusewright._program.reach import Reach
from fusewright._program.source import Source
from fusewright._torch.declined import Declined
from fusewright._torch.private import pytree, rename
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.symbols import Symbols, bounds_of

_RETURNABLE = (torch.Tensor, *SYMBOLIC, int, float, str, torch.dtype, torch.device, type(None))


def flatten_result(returned: Any, *others: type) -> tuple[list[Any], Any]:
    leaves, spec = pytree.tree_flatten(pytree.tree_map_only(torch.Size, tuple, returned))
    for leaf in leaves:
        if not isinstance(leaf, (*_RETURNABLE, *others)):
            raise UnsupportedError(
                f"the function returns a {type(leaf).__name__}, expected tensors and numbers, "
                "or containers of them that are registered as pytrees"
            )
    return leaves, spec


def functional_of(
    module: GraphModule, state: Sequence[torch.Tensor], changed: Sequence[Node], reach: Reach
) -> Functional:
    """The state is named by the way to it. Run-time errors and saved files show those names."""
    placeholders = module.graph.find_nodes(op="placeholder")
    names: dict[str, None] = {}
    for x, node in zip(state, placeholders, strict=False):
        name = reach.paths.get(id(x))
        if name and name not in names:
            rename(node, name)
        names[name if name and name not in names else node.name] = None
    mutated = [i for i, node in enumerate(placeholders) if node in changed]
    return Functional(module, list(state), list(names), placeholders[len(state) :], mutated)


def source_of(
    functional: Functional, arguments: Arguments, out_spec: Any, symbols: Symbols
) -> Source:
    return Source(functional, arguments, out_spec, partial(_declare, symbols))


def _declare(symbols: Symbols, emitter: FxEmitter) -> None:
    """Each call checks the assumptions. Those on strides are void, since the inputs are dense."""
    sizes, substitutes = emitter.sizes, symbols.substitutes()
    for symbol in symbols.inputs:
        if symbol not in substitutes and symbol not in symbols.strides:
            sizes.define(symbol, sizes.named_symbol(repr(symbol), *bounds_of(symbol)))
    for assumption in symbols.assumptions:
        try:
            condition = sizes.condition(assumption.claim.substitute(substitutes))
        except Declined:
            continue
        emitter.builder.locate(assumption.line)
        emitter.require(condition, "the trace is for other sizes" if assumption.selects else "")
