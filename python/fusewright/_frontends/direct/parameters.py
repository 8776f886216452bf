"""A function's typed signature, read and checked."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch

from fusewright._base.errors import InvalidInputError
from fusewright._frontends.direct.annotations import Annotations
from fusewright._frontends.direct.signature import Dim, DTypeVar, Formula, Tensor

DTypes: TypeAlias = tuple[torch.dtype, ...]

_Named = TypeVar("_Named", Dim, DTypeVar)


@dataclass(frozen=True)
class Constant:
    """A parameter that keeps its default."""

    value: Any


Kind: TypeAlias = Tensor | Formula | type[int] | type[float]


def _forward_of(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.forward if isinstance(function, torch.nn.Module) else function


def is_typed(function: Callable[..., Any]) -> bool:
    """Whether it declares a tensor or a size, or else needs no argument but ints and floats."""
    try:
        declared = inspect.signature(_forward_of(function)).parameters.values()
    except (TypeError, ValueError):
        return False
    annotations = Annotations(_forward_of(function))
    kinds = {p.name: annotations.of(p) for p in declared if annotations.may_be_ours(p)}
    if any(isinstance(kind, Tensor | Dim | Formula) for kind in kinds.values()):
        return True
    required = [p for p in declared if p.default is p.empty] or declared
    return all(kinds.get(p.name) in (int, float) for p in required)


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        function = _forward_of(function)
        self._title = getattr(function, "__name__", type(function).__name__)
        self._signature = inspect.signature(function)
        annotations, declared = Annotations(function), self._signature.parameters
        kinds = {name: self._kind(p, annotations.of(p)) for name, p in declared.items()}

        self.inputs = {name: x for name, x in kinds.items() if not isinstance(x, Constant)}
        self.constants = {name: x.value for name, x in kinds.items() if isinstance(x, Constant)}
        self.tensors = {name: x for name, x in kinds.items() if isinstance(x, Tensor)}
        self.positional = [name for name, p in declared.items() if p.kind != p.KEYWORD_ONLY]
        self.dims = _distinct([size.dim for size in self._formulas()])
        for dim in self.dims:
            if self.inputs.get(dim.name) is int:
                raise InvalidInputError(
                    f"the int {dim.name} has the name of {dim}: annotate it with that, or rename it"
                )
        self.dtype_vars = _distinct(
            [x.dtype for x in self.tensors.values() if isinstance(x.dtype, DTypeVar)]
        )
        self.deciders = [
            next(name for name, x in self.tensors.items() if x.dtype == var)
            for var in self.dtype_vars
        ]
        """For each DTypeVar, the first argument that has it."""

        self.names = list(declared)
        self._keywords = {name for name, p in declared.items() if p.kind != p.POSITIONAL_ONLY}
        self.defaults = {
            name: p.default for name, p in declared.items() if p.default is not p.empty
        }

    def overloads(self) -> Iterator[DTypes]:
        return itertools.product(*(var.dtypes for var in self.dtype_vars))

    def dtypes_in(self, overload: DTypes) -> dict[str, torch.dtype]:
        """The dtypes of the tensor arguments."""
        chosen: dict[object, torch.dtype] = dict(zip(self.dtype_vars, overload, strict=True))
        return {
            name: chosen[x.dtype] if isinstance(x.dtype, DTypeVar) else x.dtype
            for name, x in self.tensors.items()
        }

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Bind the arguments to the parameters. Valid calls avoid `inspect`, which is slow."""
        given = dict(zip(self.positional, args, strict=False), **kwargs)
        values = self.defaults | given
        is_right = len(given) == len(args) + len(kwargs) and len(values) == len(self.names)
        if not (is_right and self._keywords.issuperset(kwargs)):
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidInputError(
                    f"{self._title}({', '.join(self.names)}): {error}"
                ) from None
        return values

    def call(self, function: Callable[..., Any], inputs: Mapping[str, Any]) -> Any:
        values = self.constants | dict(inputs)
        args = [values.pop(name) for name in self.positional]
        return function(*args, **values)

    def overload_for(self, values: Mapping[str, Any]) -> DTypes:
        """The overload for the arguments' dtypes. Raises if there is none."""
        fixed_by: dict[DTypeVar, str] = {}
        for name, declared in self.tensors.items():
            x, var = values[name], declared.dtype
            if not isinstance(x, torch.Tensor):
                raise InvalidInputError(f"{name} is a {type(x).__name__}, expected {declared}")
            if not isinstance(var, DTypeVar):
                accepted, wanted = [var], str(var)
            elif (first := fixed_by.setdefault(var, name)) == name:
                accepted = list(var.dtypes)
                wanted = f"{' or '.join(map(str, accepted))} for {var.name}"
            else:
                accepted = [values[first].dtype]
                wanted = f"{accepted[0]}, because {first} has that for {var.name}"
            if x.dtype not in accepted:
                raise InvalidInputError(f"{name} has the dtype {x.dtype}, expected {wanted}")
        return tuple(values[name].dtype for name in self.deciders)

    def _formulas(self) -> Iterator[Formula]:
        for kind in self.inputs.values():
            sizes = kind.shape if isinstance(kind, Tensor) else [kind]
            yield from (size.formula for size in sizes if isinstance(size, Dim | Formula))

    def _kind(self, parameter: inspect.Parameter, annotation: object) -> Kind | Constant:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise InvalidInputError(
                f"{self._title} takes {parameter.replace(annotation=parameter.empty)}, "
                "but a typed signature must name each argument"
            )
        if isinstance(annotation, Dim | Formula):
            return annotation.formula
        if isinstance(annotation, Tensor) or annotation is int or annotation is float:
            return annotation
        if parameter.default is not parameter.empty:
            return Constant(parameter.default)
        found = "no annotation"
        if annotation is not parameter.empty:
            found = f"the annotation {inspect.formatannotation(annotation)}"
        advice = ". To compile a method, pass the bound one" if parameter.name == "self" else ""
        raise InvalidInputError(
            f"the parameter {parameter.name} of {self._title} has {found}, expected "
            f"fusewright.Tensor(shape, dtype), a Dim, int, float, or else a default{advice}"
        )


def _distinct(uses: Sequence[_Named]) -> list[_Named]:
    by_name: dict[str, _Named] = {}
    for use in uses:
        if (first := by_name.setdefault(use.name, use)) != use:
            raise InvalidInputError(f"{first} and {use} differ, but have the same name")
    return list(by_name.values())
