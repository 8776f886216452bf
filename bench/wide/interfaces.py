"""The ways to run a recipe: PyTorch's two, and fusewright's four."""

import inspect
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import fusewright as fw
from bench.wide.recipe import Row

RIVALS = ("eager", "inductor")
OURS = ("compile", "direct", "typed", "saved")


def compiled(
    engine: str, function: Callable[..., Any], target: str, dynamic: bool = False
) -> Callable[..., Any]:
    """Through `torch.compile` at its defaults, graph breaks included."""
    if engine == "eager":
        return function

    # Dynamo starts tracing only at a frame of Python, which a builtin or a `partial` does not have.
    def entry(*inputs: Tensor) -> Any:
        return function(*inputs)

    if engine == "inductor":
        return torch.compile(entry, dynamic=dynamic)
    return torch.compile(entry, backend="fusewright", dynamic=dynamic, options={"target": target})


def typed(row: Row, inputs: Sequence[Tensor], target: str) -> fw.TypedFunction:
    """A free size has no bounds, unless the function cannot be traced without a lower one."""
    try:
        return _typed(row, inputs, target, bounded=False)
    except (fw.UnsupportedError, fw.InvalidInputError):
        if not row.variant.dynamic:
            raise
        return _typed(row, inputs, target, bounded=True)


def saved(function: fw.TypedFunction, target: str) -> fw.LoadedProgram:
    with tempfile.NamedTemporaryFile(suffix=".fw") as file:
        function.overloads[()].save(file.name, targets=[target])
        return fw.load(file.name)


def _typed(row: Row, inputs: Sequence[Tensor], target: str, bounded: bool) -> fw.TypedFunction:
    recipes_function = row.recipe.function

    def function(*tensors: Tensor) -> Any:
        return recipes_function(*tensors)

    kind = inspect.Parameter.POSITIONAL_ONLY
    annotations = _annotations(row, inputs, bounded)
    function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(f"x{i}", kind, annotation=a) for i, a in enumerate(annotations)]
    )
    result = fw.compile(function, target=target)
    result.overloads[()]  # compiles it
    return result


def _annotations(row: Row, inputs: Sequence[Tensor], bounded: bool) -> list[fw.Tensor]:
    """An axis of another input is free if it is as long as a free axis of the first."""
    first = inputs[0].shape
    axes = row.recipe.free_axes if row.variant.dynamic else ()
    free = {first[axis] for axis in axes if axis < len(first)} - {1}
    dims = {n: fw.Dim(f"n{n}", min=max(n // 2, 2) if bounded else 0) for n in free}

    def shape(x: Tensor) -> list[int | fw.Dim]:
        if isinstance(x, torch.nn.Parameter):
            return list(x.shape)
        is_alike = x.shape == first
        return [n if is_alike and i not in axes else dims.get(n, n) for i, n in enumerate(x.shape)]

    return [fw.Tensor(shape(x), x.dtype) for x in inputs]
