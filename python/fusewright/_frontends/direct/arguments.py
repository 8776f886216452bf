"""From a call's arguments to the inputs of a typed function's graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from fusewright._base.errors import InvalidInputError
from fusewright._frontends.direct.parameters import Parameters
from fusewright._frontends.direct.signature import is_int
from fusewright._program.arguments import Arguments


class TypedArguments(Arguments):
    """Fills in defaults and constants. A Python float is passed as a float64 scalar tensor."""

    def __init__(self, parameters: Parameters, inputs: Sequence[Node]) -> None:
        super().__init__(dict(zip(parameters.inputs, inputs, strict=True)), inputs)
        self._parameters = parameters
        self._floats = [name for name, kind in parameters.inputs.items() if kind is float]
        in_order = parameters.positional[: len(inputs)] == list(parameters.inputs)
        self._as_they_come = len(inputs) if in_order and not self._floats else None

    def names(self) -> list[str]:
        return self._parameters.names

    def defaults(self) -> Mapping[str, Any]:
        return self._parameters.defaults

    def plain_kinds(self, device: torch.device) -> str | None:
        return None if self._as_they_come is None else super().plain_kinds(device)

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if len(args) == self._as_they_come and not kwargs:
            return args
        values = self._parameters.bind(args, kwargs)
        for name, constant in self._parameters.constants.items():
            if values[name] is not constant:
                _check_constant(name, values[name], constant)
        for name in self._floats:
            values[name] = _in_tensor(name, values[name])
        return [values[name] for name in self._parameters.inputs]


def _check_constant(name: str, value: object, constant: object) -> None:
    # Equality would let 1 pass for 1.0, and 0.0 for -0.0.
    is_plain = isinstance(value, int | float | str | tuple | list)
    if not (is_plain and repr(value) == repr(constant)):
        raise InvalidInputError(
            f"{name} is {value!r}, expected its default {constant!r}: only a parameter that is "
            "annotated with fusewright.Tensor, a Dim, int or float may vary"
        )


def _in_tensor(name: str, value: object) -> torch.Tensor:
    if not (isinstance(value, float) or is_int(value)):
        raise InvalidInputError(f"{name} is a {type(value).__name__}, expected a float")
    return torch.scalar_tensor(float(value), dtype=torch.float64, device="cpu")
