"""How a call's arguments and results map onto a file's ports.

The file keeps this as JSON, so these forms must stay readable. A tree is one of

    {"port": 3}                                an array
    {"port": 3, "default": 1.0}                a number that a call may leave out
    {"port": 3, "number": true}                a Python number, in a result
    {"constant": value}                        a result that does not vary
    {"fixed": "repr"}                          an argument that may not vary
    {"tuple": [tree, ...]}                     likewise "list"
    {"dict": [[key, tree], ...]}               also for any other class with named parts
    {"namedtuple": [[field, tree], ...], "name": "Point"}
"""

import functools
from collections import namedtuple
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from fusewright._base.errors import InvalidInputError

Tree: TypeAlias = dict[str, Any]


def flatten_call(
    trees: Mapping[str, Tree], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[int, Any]:
    """The arguments by port number. One that has a default, or may not vary, may be left out."""
    given = dict(zip(trees, args, strict=False)) | dict(kwargs)
    left_out = [tree for name, tree in trees.items() if name not in given]
    is_missing = any("fixed" not in tree and "default" not in tree for tree in left_out)
    if is_missing or len(given) != len(args) + len(kwargs) or given.keys() - trees.keys():
        raise InvalidInputError(
            f"got {len(args)} positional arguments and the keywords {list(kwargs)}, "
            f"expected the arguments {list(trees)}"
        )
    leaves = {tree["port"]: tree["default"] for tree in left_out if "default" in tree}
    for name, value in given.items():
        _flatten(trees[name], value, name, leaves)
    return leaves


def _flatten(tree: Tree, value: Any, name: str, leaves: dict[int, Any]) -> None:
    match tree:
        case {"port": port}:
            leaves[port] = value
        case {"fixed": text}:
            if repr(value) != text:
                raise InvalidInputError(f"{name} is {value!r}, but the file was saved for {text}")
        case {"dict": items}:
            parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
            keys = [key for key, _ in items]
            if set(keys) - set(parts) or (parts is value and len(parts) != len(keys)):
                raise InvalidInputError(f"{name} has the keys {list(parts)}, expected {keys}")
            for key, part in items:
                _flatten(part, parts[key], f"{name}[{key!r}]", leaves)
        case _:
            items = _items(tree)
            if not isinstance(value, tuple | list) or len(value) != len(items):
                raise InvalidInputError(f"{name} is not a tuple or a list of {len(items)}")
            for i, part in enumerate(items):
                _flatten(part, value[i], f"{name}[{i}]", leaves)


def build(tree: Tree, arrays: Sequence[Any]) -> Any:
    match tree:
        case {"port": port}:
            return arrays[port].item() if "number" in tree else arrays[port]
        case {"constant": value}:
            return value
        case {"dict": items}:
            return {key: build(part, arrays) for key, part in items}
    parts = [build(part, arrays) for part in _items(tree)]
    if "namedtuple" in tree:
        return _namedtuple(tree["name"], *(field for field, _ in tree["namedtuple"]))(*parts)
    return parts if "list" in tree else tuple(parts)


def _items(tree: Tree) -> list[Tree]:
    if "namedtuple" in tree:
        return [part for _, part in tree["namedtuple"]]
    return list(tree["list"] if "list" in tree else tree["tuple"])


@functools.cache
def _namedtuple(name: str, *fields: str) -> type:
    return namedtuple(name, fields, rename=True)
