"""From a call's arguments to an exported graph's inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Node

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._fx.inputs import Argument
from fusewright._fx.nodes import traced
from fusewright._fx.strided import is_read_by_strides
from fusewright._torch.dtypes import why_opaque
from fusewright._torch.private import pytree


class Arguments:
    def __init__(self, examples: Mapping[str, Any], inputs: Sequence[Node]) -> None:
        """`examples` has a pytree of `inputs` for each argument."""
        self.examples = examples
        self._specs = {name: pytree.tree_structure(x) for name, x in examples.items()}
        self._is_flat = all(isinstance(x, Node) for x in examples.values())
        described = {
            node: Argument(name + pytree.keystr(path), _memory_order(traced(node)))
            for name, example in examples.items()
            for path, node in pytree.tree_flatten_with_path(example)[0]
        }
        self.described = {node: described[node] for node in inputs}
        self._admitters = [_admitter(self.described[node], node) for node in inputs]

    def names(self) -> list[str]:
        """The parameters in order. One that `examples` lacks has a default, and is no input."""
        return list(self.examples)

    def defaults(self) -> Mapping[str, Any]:
        return {}

    def plain_kinds(self, device: torch.device) -> str | None:
        """A "t" or "i" for each argument, if all are positional row-major tensors or ints."""
        nodes = list(self.described)
        if list(self.examples.values()) != nodes:
            return None
        kinds = [_plain_kind(traced(node), self.described[node], device) for node in nodes]
        return "".join(kinds) if all(kinds) else None

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if self._is_flat and not kwargs and len(args) == len(self._specs):
            return args
        given = dict(zip(self._specs, args, strict=False)) | dict(kwargs)
        if len(given) != len(args) + len(kwargs) or given.keys() != self._specs.keys():
            raise InvalidInputError(
                f"got {len(args)} positional arguments and the keywords {list(kwargs)}, "
                f"expected the arguments {list(self._specs)}"
            )
        leaves = []
        for name, spec in self._specs.items():
            try:
                leaves += spec.flatten_up_to(given[name])
            except ValueError as error:
                raise InvalidInputError(
                    f"{name} is not built as it was exported: {error}"
                ) from None
        return leaves

    def admit(self, leaves: Sequence[Any]) -> list[Any]:
        """Check what the Program cannot, and copy the tensors that are laid out otherwise."""
        return [admit(leaf) for admit, leaf in zip(self._admitters, leaves, strict=True)]


def _memory_order(example: object) -> list[int]:
    if not isinstance(example, torch.Tensor) or example.layout != torch.strided:
        return []
    strides = [step if isinstance(step, int) else step.node.hint for step in example.stride()]
    shape = [size if isinstance(size, int) else size.node.hint for size in example.shape]
    if not all(strides) or 1 in shape:  # the strides do not tell
        return list(range(example.dim()))
    return sorted(range(example.dim()), key=lambda axis: -strides[axis])


def _plain_kind(example: object, argument: Argument, device: torch.device) -> str:
    if isinstance(example, torch.Tensor):
        return (
            "" if why_opaque(example, device) or argument.order != sorted(argument.order) else "t"
        )
    return "i" if isinstance(example, torch.SymInt) else ""


def _admitter(argument: Argument, node: Node) -> Callable[[Any], Any]:
    example = traced(node)
    if isinstance(example, torch.Tensor):
        is_usual = list(argument.order) == sorted(argument.order)
        admit = partial(_admit_tensor, argument.name, None if is_usual else [*argument.order])
        return partial(_admit_uncopied, argument.name, admit) if is_read_by_strides(node) else admit
    return partial(_admit_value, argument.name, example)


def _admit_tensor(name: str, order: list[int] | None, x: Any) -> torch.Tensor:
    if not isinstance(x, torch.Tensor):
        raise InvalidInputError(f"{name} is a {type(x).__name__}, expected a tensor")
    if x.requires_grad and torch.is_grad_enabled():
        raise UnsupportedError(
            f"{name} requires grad, but a Program records no gradients: "
            "detach it, call under torch.no_grad(), or use torch.compile"
        )
    if x.layout != torch.strided:
        return x
    if order is None or x.dim() != len(order):
        return x.resolve_neg().contiguous()
    if x.permute(order).is_contiguous():
        return x.resolve_neg()
    return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)


def _admit_uncopied(name: str, admit: Callable[[Any], torch.Tensor], x: Any) -> torch.Tensor:
    admitted = admit(x)
    if admitted.layout == torch.strided and admitted.stride() != x.stride():
        raise InvalidInputError(
            f"{name} has the strides {x.stride()}, expected {admitted.stride()}: as_strided reads "
            "its storage, so a copy in that layout would give another result"
        )
    return admitted


def _admit_value(name: str, example: object, value: Any) -> Any:
    if isinstance(example, torch.SymInt):
        if type(value) is not int or value.bit_length() > 63:
            raise InvalidInputError(f"{name} is {value!r}, expected an int of at most 64 bits")
    elif not isinstance(value, type(example)) or (
        value != example and repr(value) != repr(example)
    ):
        raise InvalidInputError(
            f"{name} is {value!r}, but the program was exported for {example!r}"
        )
    return value
