"""The types of an op's results from its kernel for meta tensors, which takes only ints."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from fusewright._native import Expr
from fusewright._torch.private import in_plain_eager, pytree
from fusewright._tracer import layouts
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.symbols import Symbols
from fusewright._tracer.tensors import Traced

# Sizes that most groups and blocks divide.
_UNIT = 32


def on_meta(op: Any, args: Any, kwargs: dict[str, Any], value: Callable[[Any], int]) -> Any:
    """Run the op, with the `value` of each symbolic int."""

    def stand_in(x: Any) -> Any:
        if not isinstance(x, Traced):
            return value(x) if isinstance(x, torch.SymInt) else x.node.pytype(x)
        shape, strides = ([*map(value, sizes)] for sizes in (x.shape, x.stride()))
        with in_plain_eager():
            return torch.empty_strided(shape, strides, dtype=x.dtype, device="meta")

    args, kwargs = pytree.tree_map_only((Traced, *SYMBOLIC), stand_in, (args, kwargs))
    with in_plain_eager():
        return op(*args, **(kwargs | {"device": "meta"} if "device" in kwargs else kwargs))


def probe(
    symbols: Symbols, op: Any, args: Sequence[Any], kwargs: dict[str, Any], device: torch.device
) -> Any:
    """Run it at two sets of sizes, and find each of its results' sizes among the operands'.

    Two points prove nothing, so this is for ops with a lowering, against which the importer checks
    the formulas. None if a size is no operand's, or if the op rejects the sizes.
    """
    operands = pytree.tree_leaves((args, kwargs))
    given = [n for x in operands for n in (x.shape if isinstance(x, Traced) else [x])]
    formulas = [symbols.simplify(n.node.value) for n in given if isinstance(n, torch.SymInt)]
    numbers: dict[Expr, int] = {}

    def at(point: int, size: Any) -> int:
        size = symbols.simplify(size.node.value if isinstance(size, torch.SymInt) else size)
        if isinstance(size, int):
            return size
        values = {x: _UNIT * (point + numbers.setdefault(x, len(numbers))) for x in size.symbols}
        return size.substitute(values)  # type: ignore[no-any-return]

    points = 2, 7
    try:
        first, second = (on_meta(op, args, kwargs, partial(at, point)) for point in points)
    except (RuntimeError, IndexError, ValueError):  # how PyTorch's C++ rejects arguments
        return None
    known = {tuple(at(p, formula) for p in points): formula for formula in formulas}

    is_one = isinstance(first, torch.Tensor)
    types = []
    for x, other in [(first, second)] if is_one else zip(first, second, strict=True):
        shape: list[Any] = [
            a if a == b else known.get((a, b)) for a, b in zip(x.shape, other.shape, strict=True)
        ]
        if None in shape:
            return None
        types.append(layouts.in_order_of(symbols, x, shape)._replace(device=device))
    return types[0] if is_one else types
