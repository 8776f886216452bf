"""Argument checks that tracing omits. What eager rejects is declined, or checked at run time."""

import math
from collections.abc import Sequence

import torch

from fusewright._lowerings.registry import Result
from fusewright._lowerings.shapes import Size, product
from fusewright._lowerings.tensor import Operand, Tensor
from fusewright._native import Expr, equal, less_equal
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import require_in_range


def expect(out: Result, claim: Tensor | bool, reason: str) -> None:
    """Require a condition. If it is a tensor, every element must be true."""
    if isinstance(claim, Tensor):
        out.emitter.require(claim.reduce("reduce_min", range(claim.rank)).truth(), reason)
    elif not claim:
        raise Declined(reason)


def expect_shape(out: Result, have: Sequence[Size], want: Sequence[Size], reason: str) -> None:
    expect(out, len(have) == len(want), reason)
    for sizes in zip(have, want, strict=True):
        traced = {out.emitter.sizes.traced_value(size) for size in sizes}
        expect(out, len(traced) == 1 or None in traced, reason)
        out.emitter.require(equal(*sizes), reason)


def expect_in_range(out: Result, number: Operand, dtype: torch.dtype) -> None:
    """Eager rejects a number that overflows the dtype, but lets a negative int wrap if unsigned."""
    require_in_range(number, dtype)
    if dtype in (torch.bool, torch.float64):
        return
    limits = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    reason = f"the value overflows {dtype}"
    if isinstance(number, Expr) and limits.max < 2**63 - 1:
        low, high = int(limits.min or -limits.max), int(limits.max)
        out.emitter.require(less_equal(low, number) & less_equal(number, high), reason)
    elif isinstance(number, Tensor) and number.is_number and number.dtype.is_floating_point:
        x = number.cast(torch.float64)
        fits = (x >= limits.min) & (x <= limits.max)
        expect(out, fits | ~(abs(x) < math.inf) if dtype.is_floating_point else fits, reason)


def only_element(out: Result, x: Tensor) -> Tensor:
    expect_shape(out, [product(x.shape)], [1], "a per-tensor parameter must have one element")
    return x.reshape(())
