"""The names, bounds and guards of an export's dynamic sizes."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx import Node

from fusewright._importer.declined import Declined
from fusewright._importer.nodes import traced
from fusewright._importer.sizes import only_rules_out_a_small_size
from fusewright._importer.tensor import Emitter
from fusewright._native import Expr


def _symbolic_sizes(inputs: Iterable[Node]) -> Iterator[torch.SymInt]:
    for x in map(traced, inputs):
        sizes = x.shape if isinstance(x, torch.Tensor) else [x]
        yield from (size for size in sizes if isinstance(size, torch.SymInt))


def shape_env_of(exported: ExportedProgram) -> Any:
    """None if every size is static."""
    inputs = exported.graph.find_nodes(op="placeholder")
    return next((size.node.shape_env for size in _symbolic_sizes(inputs)), None)


def declare_dimensions(emitter: Emitter, exported: ExportedProgram, inputs: Iterable[Node]) -> None:
    """Give a symbol to each `Dim`, and check the guards that the bounds do not express."""
    shape_env = shape_env_of(exported)
    if shape_env is None:
        return
    names = _names(shape_env)
    symbols: dict[sympy.Symbol, Expr] = {}
    for size in _symbolic_sizes(inputs):
        root = _root(size.node.expr)
        if root is None or root in symbols:
            continue
        limits = exported.range_constraints.get(root, shape_env.var_to_range[root])
        low, high = (
            int(end) if isinstance(end, sympy.Integer) else None
            for end in (limits.lower, limits.upper)
        )
        name = names.get(root)
        if name and name not in map(repr, symbols.values()):
            symbols[root] = emitter.sizes.named_symbol(name, low, high)
        else:
            # Nobody asked for this 2: PyTorch starts every range there.
            symbols[root] = emitter.sizes.new_symbol(0 if low == 2 else low, high, backed=True)
        emitter.sizes.define(root, symbols[root])

    for guard in shape_env.guards:
        if only_rules_out_a_small_size(guard.expr):
            continue
        with contextlib.suppress(Declined):
            holds = emitter.sizes.condition(shape_env.replace(guard.expr))
            for symbol in holds.symbols:
                holds |= symbol < 2
            emitter.require(holds, "the program was exported for other sizes")


def _root(size: sympy.Expr) -> sympy.Symbol | None:
    """The symbol of `a * symbol + b`."""
    scale, rest = size.as_coeff_Add()[1].as_coeff_Mul()
    return rest if rest.is_Symbol and scale > 0 else None


def _names(shape_env: Any) -> dict[sympy.Symbol, str]:
    """A derived dim is recorded by its formula, such as "2*n + 1"."""
    names = {}
    for symbol, sources in shape_env.var_to_sources.items():
        for source in sources:
            key = source.name() if callable(source.name) else source.name
            name = re.search(r"[^\W\d]\w*", shape_env.source_name_to_debug_name.get(key, ""))
            if name and (root := _root(shape_env.replace(symbol))) is not None:
                names[root] = name[0]
    return names
