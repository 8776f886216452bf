"""Names a program's inputs and outputs, and describes them as the trees of trees.py."""

import json
from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Any, TypeAlias

import torch
from torch.fx import Node

from fusewright import _native
from fusewright._base.errors import UnsupportedError
from fusewright._fx.nodes import is_number, traced
from fusewright._loaded.trees import Tree
from fusewright._program.source import Source
from fusewright._program.standalone import Standalone
from fusewright._torch.dtypes import DTYPE_NAMES
from fusewright._torch.private import pytree

_Path: TypeAlias = tuple[object, ...]


@dataclass(frozen=True)
class Signature:
    inputs: dict[Node, _native.Port]
    outputs: list[_native.Port]
    json: str


@dataclass(frozen=True)
class _Result:
    number: int


def signature_of(source: Source, standalone: Standalone) -> Signature:
    sizes = standalone.imported.sizes
    inputs: dict[Node, _native.Port] = {}

    def argument(node: Node, _: _Path) -> Tree:
        x, name = traced(node), source.arguments.described[node].name
        if isinstance(x, torch.Tensor):
            inputs[node] = _native.Port(
                name, DTYPE_NAMES[x.dtype], [*map(str, sizes.shape(x.shape))]
            )
        elif isinstance(x, torch.SymInt):
            inputs[node] = _native.Port(name, "i64", [])
        else:
            return {"fixed": repr(x)}
        return {"port": len(inputs) - 1}

    def parameter(name: str) -> Tree:
        examples, default = source.arguments.examples, source.arguments.defaults().get(name)
        if name not in examples:
            return {"fixed": repr(default) if _has_a_telling_repr(default) else "its default"}
        tree = _tree(examples[name], argument)
        return tree | {"default": default} if isinstance(default, int | float) else tree

    ports = [i for i, x in enumerate(standalone.results) if isinstance(x, Node)]
    outputs: dict[int, _native.Port] = {}
    taken: set[str] = set()

    def result(leaf: Any, path: _Path) -> Tree:
        value = standalone.results[leaf.number] if isinstance(leaf, _Result) else leaf
        if not isinstance(value, Node):
            return {"constant": _plain(value)}
        port = ports.index(leaf.number)
        x = standalone.outputs[port]
        name = ".".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))
        while name in taken:  # the keys 1 and "1", say
            name += "_"
        taken.add(name)
        outputs[port] = _native.Port(name, DTYPE_NAMES[x.dtype], [*map(str, x.shape)])
        return {"port": port, "number": True} if is_number(value) else {"port": port}

    returned = source.out_spec.unflatten([*map(_Result, range(len(standalone.results)))])
    trees = {
        "arguments": [[name, parameter(name)] for name in source.arguments.names()],
        "result": _tree(returned, result),
    }
    return Signature(inputs, [outputs[port] for port in range(len(ports))], json.dumps(trees))


def _tree(x: Any, leaf: Callable[[Any, _Path], Tree], path: _Path = ()) -> Tree:
    if pytree.tree_is_leaf(x):
        return leaf(x, path)
    if isinstance(x, tuple) and (fields := getattr(x, "__match_args__", ())):
        named = [[f, _tree(part, leaf, (*path, f))] for f, part in zip(fields, x, strict=False)]
        return {"namedtuple": named, "name": type(x).__name__}
    if isinstance(x, tuple | list):
        items = [_tree(part, leaf, (*path, i)) for i, part in enumerate(x)]
        return {"list" if isinstance(x, list) else "tuple": items}
    try:
        parts: Any = pytree.tree_flatten_with_path(x, is_leaf=lambda part: part is not x)[0]
    except ValueError:
        raise UnsupportedError(
            f"cannot save a {type(x).__name__}: its parts have no names"
        ) from None
    keyed = [(_plain(*astuple(entry)), part) for (entry,), part in parts]
    return {"dict": [[key, _tree(part, leaf, (*path, key))] for key, part in keyed]}


def _has_a_telling_repr(value: object) -> bool:
    """Whether `repr` identifies the value, which for a tensor or a module it does not."""
    plain = int | float | str | torch.dtype | None
    return pytree.tree_all(lambda leaf: isinstance(leaf, plain), value)


def _plain(value: object) -> object:
    if not isinstance(value, int | float | str | None):
        raise UnsupportedError(
            f"cannot save {value!r}: a file holds only numbers, strings and None"
        )
    return value
