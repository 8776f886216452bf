"""Synthetic inputs for a saved program."""

import ast
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fusewright import Port
from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._command.arrays import Array
from fusewright._loaded.arrays import numpy_dtype

_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
}


def choose_sizes(
    dimensions: Sequence[dict[str, Any]], ports: Sequence[Port], given: Mapping[str, int]
) -> dict[str, int]:
    """A dimension or integer input that is not given defaults to 1, or the nearest legal value."""
    sizes = {port.name: 1 for port in ports if not port.shape and "int" in port.dtype}
    sizes |= {each["name"]: max(each["min"] or 1, 1) for each in dimensions}
    for name in given.keys() - sizes.keys():
        known = f"the dimensions are {', '.join(sizes)}" if sizes else "every size is fixed"
        raise InvalidInputError(f"there is no dimension {name!r}; {known}")
    return sizes | dict(given)


def make_inputs(ports: Sequence[Port], sizes: Mapping[str, int]) -> list[Array]:
    random = np.random.default_rng(0)
    inputs = []
    for port in ports:
        shape = [_evaluate(ast.parse(str(size), mode="eval").body, sizes) for size in port.shape]
        if min(shape, default=0) < 0:
            raise InvalidInputError(f"{port.name} would be {shape} for {port.shape}: use --dim")
        dtype = numpy_dtype(port.dtype)
        if "float" in port.dtype:
            inputs.append(random.random(shape, np.float32).astype(dtype))
        else:  # 1 is valid as an index, a divisor and an attention mask
            inputs.append(np.full(shape, 1 if shape else sizes.get(port.name, 1), dtype))
    return inputs


def _evaluate(formula: ast.expr, sizes: Mapping[str, int]) -> int:
    match formula:
        case ast.Constant(int(value)):
            return value
        case ast.Name(name) if name in sizes:
            return sizes[name]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_evaluate(left, sizes), _evaluate(right, sizes))
    raise UnsupportedError(f"cannot make up an input of size {ast.unparse(formula)}: give files")
