"""The `_foreach_` ops of the optimizers: each is the plain op, once for each tensor of a list."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from fusewright._lowerings.registry import LOWERINGS, Result, aten, lowers
from fusewright._lowerings.tensor import Operand, Tensor
from fusewright._torch.declined import Declined
from fusewright._torch.private import schema

_UNARY = [
    *("abs", "neg", "sign", "reciprocal", "sqrt", "rsqrt", "sigmoid", "erf", "erfc", "lgamma"),
    *("exp", "expm1", "log", "log2", "log10", "log1p", "floor", "ceil", "trunc", "round", "frac"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh"),
    *("zero", "clone", "copy", "max"),
]

_PLAIN_OPS = {
    **{name: getattr(aten, name).default for name in _UNARY},
    **{name: getattr(aten, name).Tensor for name in ("add", "sub", "mul", "div", "lerp")},
    "clamp_min": aten.clamp_min.default,
    "clamp_max": aten.clamp_max.default,
    "maximum": aten.clamp_min.default,
    "minimum": aten.clamp_max.default,
    "pow": aten.pow.Tensor_Scalar,
}


def _for_each(op: object, out: Result, *args: Any, **kwargs: Any) -> list[Any]:
    """A list argument has one item for each result. Other arguments are shared by all."""
    if op not in LOWERINGS:
        raise Declined("there is no kernel for it")

    def item(argument: Any, i: int) -> Any:
        return argument[i] if isinstance(argument, list | tuple) else argument

    return [
        LOWERINGS[op](
            Result(out.emitter, [fake]),
            *(item(argument, i) for argument in args),
            **{name: item(argument, i) for name, argument in kwargs.items()},
        )
        for i, fake in enumerate(out.traced)
    ]


def _with_values(
    op: object,
    out: Result,
    xs: Sequence[Tensor],
    firsts: Sequence[Tensor],
    seconds: Sequence[Tensor],
    values: Operand | Sequence[Operand] = 1,
) -> list[Any]:
    if isinstance(values, Tensor) and values.rank:
        values = [
            values.narrow(0, i, 1).reshape(()).cast(x.widen().dtype) for i, x in enumerate(xs)
        ]
    return _for_each(op, out, xs, firsts, seconds, value=values)


def _norms(
    out: Result, xs: Sequence[Tensor], order: Operand = 2, dtype: object = None
) -> list[Any]:
    return _for_each(aten.linalg_vector_norm.default, out, xs, order)


def _overloads(name: str) -> list[object]:
    """The op's functional overloads. Older releases of PyTorch lack a few."""
    packet = getattr(aten, f"_foreach_{name}", None)
    ops = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [op for op in ops if not schema(op).is_mutable]


for _name, _op in _PLAIN_OPS.items():
    lowers(*_overloads(_name))(partial(_for_each, _op))
for _name in ("addcmul", "addcdiv"):
    lowers(*_overloads(_name))(partial(_with_values, getattr(aten, _name).default))
lowers(*_overloads("norm"))(_norms)
