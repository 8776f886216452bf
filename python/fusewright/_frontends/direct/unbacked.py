"""Broadcasting between unbacked sizes, whose values tracing cannot ask for."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import sym_or

_LONG = 1 << 20  # a size larger than any constant in a slice


def stretch_single_elements(operands: Sequence[Any]) -> list[Any]:
    """Broadcast the likes of `x[:, :1]`, whose length is not quite 1: it is 0 if `x` is empty.

    PyTorch would demand that it be as long as the other operands. So would `expand`.
    """
    shapes = [x.shape for x in operands if isinstance(x, Tensor)]

    def stretched(x: Tensor) -> Tensor:
        for axis, have in enumerate(x.shape, -x.dim()):
            if isinstance(have, torch.SymInt) and _tends_to_one(have):
                lengths = (shape[axis] for shape in shapes if len(shape) >= -axis)
                if (want := next((n for n in lengths if not _tends_to_one(n)), None)) is not None:
                    torch._check(sym_or(have == 1, have == want))
                    x = x.index_select(axis, torch.arange(want).clamp(max=have - 1))
        return x

    return [stretched(x) if isinstance(x, Tensor) else x for x in operands]


def _tends_to_one(size: int | torch.SymInt) -> bool:
    if isinstance(size, int):
        return size == 1
    formula = size.node.expr
    return bool(formula.xreplace(dict.fromkeys(formula.free_symbols, _LONG)) == 1)
