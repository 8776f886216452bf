"""One call of a user's function, which can be repeated and leaves nothing changed."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError
from fusewright._torch.private import pytree
from fusewright._verify.captured_state import CapturedState
from fusewright._verify.float64 import Float64Mode
from fusewright._verify.ties import StableOrder
from fusewright._verify.values import Outcome, Values, copies, detached, labelled

Function = Callable[..., Any]

GRADIENT = "gradient of "


class FunctionCall:
    """The constructor runs the function in eager, and keeps the outcome as `expected`."""

    def __init__(
        self, fn: Function, args: tuple[Any, ...], kwargs: Mapping[str, Any], gradients: bool
    ) -> None:
        self._fn, self._args, self._kwargs, self._gradients = fn, args, dict(kwargs), gradients
        self.order = StableOrder()
        self._captured = CapturedState(fn, (args, self._kwargs))
        self._tensors = [x for x in _inputs(args, self._kwargs).values() if isinstance(x, Tensor)]
        asked = [x.requires_grad for x in self._tensors]
        floats = [x.is_floating_point() or x.is_complex() for x in self._tensors]
        # Eager refuses some operands that need a gradient, such as one that is changed in place.
        for self._differentiable in [floats, asked] if gradients and not any(asked) else [asked]:
            self.expected = self._in_eager(self._captured, detached)
            if not isinstance(self.expected, Exception):
                break

    def require_gradients(self) -> None:
        """Raise if gradients were requested and there are none to compare."""
        if isinstance(self.expected, Exception) or not self._gradients:
            return
        if not any(label.startswith(GRADIENT) for label in self.expected):
            raise InvalidInputError("gradients=True, but no output has a gradient")

    def again(self) -> Outcome:
        return self._in_eager(contextlib.nullcontext(), detached)

    def in_float64(self, mode: Float64Mode) -> Outcome:
        return self._in_eager(mode, mode.read, backward=mode)

    def through(self, compiled: Function) -> Outcome:
        return self._observe(compiled, detached, contextlib.nullcontext())

    def _in_eager(self, mode: Any, read: Function, backward: Any = None) -> Outcome:
        def run(*args: Any, **kwargs: Any) -> Any:
            with self.order, mode:
                return self._fn(*args, **kwargs)

        with torch.compiler.set_stance("force_eager"):  # it may have compiled parts of its own
            return self._observe(run, read, backward or contextlib.nullcontext())

    def _observe(self, run: Function, read: Function, backward: Any) -> Outcome:
        with (
            self._captured.restored(),
            torch.inference_mode(torch.is_inference_mode_enabled() and not self._gradients),
            torch.set_grad_enabled(self._gradients),
        ):
            args, kwargs = self._fresh_arguments()
            try:
                outputs = labelled("output", run(*args, **kwargs))
                inputs = _inputs(args, kwargs)
                if self._gradients:
                    with backward:
                        outputs |= _gradients(outputs, inputs | self._captured.tensors())
            except Exception as error:
                return error
            with torch.no_grad():
                observed = {label: read(x) for label, x in (outputs | inputs).items()}
                return observed | self._captured.values(read)

    def _fresh_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        arguments = self._args, self._kwargs
        tensors = copies(self._tensors)
        for x, is_differentiable in zip(tensors, self._differentiable, strict=True):
            x.requires_grad_(is_differentiable)
        self._captured.disregard(tensors)
        memo = {id(x): x for x in pytree.tree_leaves(arguments) if callable(x)}
        for original, x in zip(self._tensors, tensors, strict=True):
            # Autograd allows in-place changes only to non-leaf tensors.
            memo[id(original)] = x if original.is_leaf else x.clone()
        try:
            return copy.deepcopy(arguments, memo)
        except Exception as error:
            message = f"each run needs a copy of the arguments, but copying raised {error!r}"
            raise InvalidInputError(message) from error


def _inputs(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Values:
    return labelled("args", args) | labelled("kwargs", kwargs)


def _gradients(outputs: Values, inputs: Values) -> Values:
    """Gradients of a randomly weighted sum of the outputs. A softmax's plain sum is constant."""
    roots = [x for x in outputs.values() if isinstance(x, Tensor) and x.requires_grad]
    wanted = {name: x for name, x in inputs.items() if isinstance(x, Tensor) and x.requires_grad}
    if not (roots and wanted):
        return {}
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).to(x) for x in roots]
    grads = torch.autograd.grad(roots, list(wanted.values()), weights, materialize_grads=True)
    return {GRADIENT + name: grad for name, grad in zip(wanted, grads, strict=True)}
