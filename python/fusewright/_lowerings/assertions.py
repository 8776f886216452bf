"""The ops that have no result: each becomes a check, and so a fact for the optimizer."""

from collections.abc import Callable

from fusewright._base.errors import BrokenAssumptionError
from fusewright._lowerings.registry import aten
from fusewright._lowerings.shapes import ALWAYS, Size
from fusewright._lowerings.tensor import Emitter, Tensor
from fusewright._native import Condition, less_equal

_OTHER_BRANCH = "the traced code took another branch"


def _holds(emitter: Emitter, claim: Condition | Tensor, message: str = "") -> None:
    # PyTorch's own message only repeats the condition, in its symbols rather than ours.
    reason = "" if message.startswith("Runtime assertion failed") else message
    emitter.require(claim.truth() if isinstance(claim, Tensor) else claim, reason)


def assume(claim: bool) -> None:
    """In a graph: the traced code branched on this value, and another value needs another graph."""
    if not claim:
        raise BrokenAssumptionError(_OTHER_BRANCH)


def _assumed(emitter: Emitter, claim: Condition) -> None:
    emitter.builder.check(claim, _OTHER_BRANCH, True)


def _in_range(
    emitter: Emitter, size: Size, *, min: int | None = None, max: int | None = None
) -> None:
    above = ALWAYS if min is None else less_equal(min, size)
    emitter.require(above if max is None else above & less_equal(size, max))


def _is_size(
    emitter: Emitter, size: Size, *, min: int | None = None, max: int | None = None
) -> None:
    _in_range(emitter, size, min=min or 0, max=max)


ASSERTIONS: dict[object, Callable[..., None]] = {
    assume: _assumed,
    aten._assert_async.msg: _holds,
    aten._assert_scalar.default: _holds,
    aten.sym_constrain_range.default: _in_range,
    aten.sym_constrain_range_for_size.default: _is_size,
}
