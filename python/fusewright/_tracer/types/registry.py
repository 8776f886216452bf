"""The table of type rules.

A rule takes a `Call` and then the op's arguments: a `TensorType` for each tensor, a `Size` for each
symbolic int, and its class for a symbolic float or bool. It returns the result's type, or one for
each result. It works out shapes and strides. For dtypes it asks eager, which also rejects the
arguments that are wrong.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch

from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import Shape, Size
from fusewright._native import Condition, Expr, equal, less_equal
from fusewright._torch.private import in_plain_eager, schema
from fusewright._tracer.layouts import TensorType, dense
from fusewright._tracer.symbols import Symbols

Rule: TypeAlias = Callable[..., TensorType | Sequence[TensorType] | None]
"""One that returns None leaves the op to PyTorch's own rule."""
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[object, Rule] = {}
POINTWISE = "pointwise"

_MINIATURE_SIZE = 2
_STAND_INS = {torch.SymFloat: 1.0, torch.SymBool: True}


def types(*ops: object) -> Callable[[AnyRule], AnyRule]:
    def register(rule: AnyRule) -> AnyRule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def rule_for(op: Any) -> Rule | None:
    is_pointwise = torch.Tag.pointwise in op.tags and op is not aten.equal.default
    return RULES.get(op) or (RULES[POINTWISE] if is_pointwise else None)


@dataclass(frozen=True)
class Call:
    op: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    symbols: Symbols

    def named(self) -> dict[str, Any]:
        """The arguments that were given, by their names in the schema."""
        names = (argument.name for argument in schema(self.op).arguments)
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def tensors(self) -> list[TensorType]:
        flat = (x for arg in self.named().values() for x in (arg if type(arg) is tuple else [arg]))
        return [x for x in flat if isinstance(x, TensorType)]

    @property
    def device(self) -> torch.device:
        """That of the operands. A tensor of rank 0 on the CPU goes with any."""
        devices = [x.device for x in self.tensors()]
        given = self.kwargs.get("device")
        if given is not None:
            is_current = given.type == "cuda" and given.index is None
            return torch.device("cuda", torch.cuda.current_device()) if is_current else given
        return max(devices, key=lambda device: device.type != "cpu", default=torch.device("cpu"))

    def dtypes(self, size: int = _MINIATURE_SIZE, /, **replaced: Any) -> list[torch.dtype]:
        """Run the op on tiny tensors of ones. `replaced` has tiny values for arguments of sizes."""
        with in_plain_eager():
            given = {name: _miniature(x, size) for name, x in (self.named() | replaced).items()}
            given.pop("device", None)
            results = self.op(**given)
        return [x.dtype for x in (results if isinstance(results, tuple | list) else [results])]

    def new(self, shape: Sequence[Size], order: Sequence[int] = (), **replaced: Any) -> Any:
        """A new tensor of this shape for each result."""
        found = [dense(dtype, shape, self.device, order) for dtype in self.dtypes(**replaced)]
        return found if len(schema(self.op).returns) > 1 else found[0]

    def require(self, claim: Condition | bool, message: str) -> None:
        if not self.symbols.require(claim):
            raise RuntimeError(message)

    def require_equal(self, a: Size, b: Size, message: str) -> Size:
        if a != b:
            self.require(equal(a, b), message)
        return b if isinstance(b, int) else self.symbols.simplify(a)

    def require_sizes(self, shape: Sequence[Size]) -> Shape:
        for size in shape:
            self.require(less_equal(0, size), f"a size is negative in {list(shape)}")
        return tuple(shape)

    def stretches(self, have: Size, want: Size) -> bool:
        """Whether a size broadcasts to another one, and is not just equal to it."""
        symbols = self.symbols
        if have == 1 or symbols.are_equal(have, want):
            return have == 1
        if symbols.proves(less_equal(have, 1)):  # as that of `x[:1]`, which may be 0
            return symbols.require(equal(have, 1) | equal(have, want))
        return symbols.broadcasts(have, want)

    def broadcast(self, shapes: Sequence[Shape]) -> Shape:
        result: list[Size] = [1] * max(map(len, shapes), default=0)
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                if size in (1, result[axis]):
                    continue
                if self.stretches(result[axis], size):
                    result[axis] = size
                elif not self.stretches(size, result[axis]):
                    listed = " and ".join(str(list(x)) for x in shapes)
                    message = f"the shapes {listed} do not broadcast"
                    result[axis] = self.require_equal(result[axis], size, message)
        return tuple(result)

    def require_broadcasts_to(self, shape: Shape, target: Shape) -> None:
        message = f"the shape {list(shape)} does not broadcast to {list(target)}"
        self.require(len(shape) <= len(target), message)
        for have, want in zip(shape[::-1], target[::-1], strict=False):
            if not self.stretches(have, want):
                self.require_equal(have, want, message)


def _miniature(x: Any, size: int) -> Any:
    if isinstance(x, TensorType):
        return torch.ones([size] * x.rank, dtype=x.dtype)
    if isinstance(x, Expr):
        return _MINIATURE_SIZE
    return [_miniature(part, size) for part in x] if type(x) is tuple else _STAND_INS.get(x, x)
