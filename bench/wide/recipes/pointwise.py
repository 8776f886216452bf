"""A recipe for each pointwise op in the table of lowerings, made from its tags and its schema."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from bench.wide.recipe import FLOATS, INTEGERS, Gradient, Recipe
from bench.wide.variant import Variant, mask
from fusewright._lowerings.aten import LOWERINGS

# Timed whether or not they have a lowering.
SPECIAL = ["digamma", "erfinv", "i0", "lgamma", "logit", "sinc", "special_erfcx", "special_ndtri"]

POSITIVE = (0.1, 8.0)
DOMAINS = {
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "log1p", "reciprocal"], POSITIVE),
    **dict.fromkeys(["div", "true_divide", "floor_divide", "fmod", "remainder"], POSITIVE),
    **dict.fromkeys(["addcdiv", "pow", "xlogy", "igamma", "igammac", "polygamma"], POSITIVE),
    **dict.fromkeys(["digamma", "lgamma", "mvlgamma"], (1.1, 8.0)),
    **dict.fromkeys(["asin", "acos", "atanh", "erfinv"], (-0.99, 0.99)),
    **dict.fromkeys(["logit", "logit_backward", "special_ndtri"], (0.01, 0.99)),
    **dict.fromkeys(["sin", "cos"], (-10.0, 10.0)),
    "tan": (-1.5, 1.5),
    "acosh": (1.1, 8.0),
    "special_zeta": (1.1, 8.0),
}
MASKS = ("condition", "mask")
NUMBERS = {"min": -0.5, "max": 0.5, "min_val": -0.5, "max_val": 0.5, "n": 2, "p": 2}
ROUNDED = ("floor_divide", "fmod", "remainder")
WITHOUT_GRADIENT = ("floor_divide", "heaviside", "nextafter", "igamma", "igammac", "fma")


def _name(op: OpOverload) -> str:
    return op.overloadpacket.__name__


def _operands(op: OpOverload) -> list[str]:
    return [a.name for a in op._schema.arguments if "Tensor" in str(a.type)]


def _function(op: OpOverload) -> Callable[..., Any]:
    """Passes the tensors in order, and a number for each other argument that has no default."""
    operands = _operands(op)
    required = [a for a in op._schema.arguments if a.name in operands or not a.has_default_value()]
    numbers = {a.name: NUMBERS.get(a.name, 0.5) for a in required if a.name not in operands}
    positional = [a.name for a in required if not a.kwarg_only]
    keywords = {a.name: numbers[a.name] for a in required if a.kwarg_only}

    def function(*tensors: Tensor) -> Any:
        given = dict(zip(operands, tensors, strict=True)) | numbers
        return op(*[given[name] for name in positional], **keywords)

    return function


def _recipe(op: OpOverload) -> Recipe:
    name = _name(op)
    is_logical, is_bitwise = name.startswith("logical"), "bitwise" in name or "shift" in name
    domain = DOMAINS.get(name, POSITIVE if name.startswith("special") or is_bitwise else None)

    def operand(v: Variant, role: str) -> Tensor:
        if is_logical or role in MASKS:
            return mask(*v.matrix())
        shape = () if role == "value" else v.matrix()
        return v.uniform(*domain, *shape) if domain else v.normal(*shape)

    dtypes = (torch.bool,) if is_logical else (*INTEGERS, torch.uint8) if is_bitwise else FLOATS
    if name.startswith("special") or name in ROUNDED:
        dtypes = (torch.float32, torch.float64)
    has_gradient = not (is_logical or is_bitwise or name in WITHOUT_GRADIENT or "backward" in name)
    function = _function(op)

    def inputs(v: Variant) -> list[Tensor]:
        return [operand(v, role) for role in _operands(op)]

    if has_gradient:
        result = function(*inputs(Variant(backward=True)))
        has_gradient = isinstance(result, Tensor) and result.requires_grad
    return Recipe(
        name.strip("_"),
        function,
        inputs,
        dtypes=dtypes,
        gradient=Gradient.SAMPLED if has_gradient else Gradient.NONE,
    )


def generated(left_out: set[str]) -> list[Recipe]:
    """One for each op. Of its overloads, the plainest with the most tensors is timed."""
    ops = [op for op in LOWERINGS if isinstance(op, OpOverload) and torch.Tag.pointwise in op.tags]
    ops += [getattr(torch.ops.aten, name).default for name in SPECIAL]
    chosen: dict[str, OpOverload] = {}
    for op in sorted(
        ops, key=lambda op: (-len(_operands(op)), op._overloadname != "default", str(op))
    ):
        chosen.setdefault(_name(op), op)
    return [_recipe(op) for name, op in sorted(chosen.items()) if name not in left_out]
