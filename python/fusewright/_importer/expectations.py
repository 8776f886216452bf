"""For ops whose arguments tracing does not check: what eager rejects is declined, or checked at
run time.
"""

from collections.abc import Sequence

from fusewright._importer.declined import Declined
from fusewright._importer.registry import Result
from fusewright._importer.sizes import Size, product
from fusewright._importer.tensor import Tensor
from fusewright._native import equal


def expect(out: Result, claim: Tensor | bool, reason: str) -> None:
    """A tensor must be true throughout."""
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


def only_element(out: Result, x: Tensor) -> Tensor:
    expect_shape(out, [product(x.shape)], [1], "a per-tensor parameter must have one element")
    return x.reshape(())
