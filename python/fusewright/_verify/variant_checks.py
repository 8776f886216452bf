"""One comparison with eager for each variant of a call."""

from collections.abc import Sequence
from typing import Any

import torch

from fusewright._torch.private import pytree
from fusewright._verify.function_call import Function, FunctionCall
from fusewright._verify.values import is_plain
from fusewright._verify.variants import Change, variants
from fusewright._verify.verifier import NOTHING_COMPILED, Verifier

_AS_GIVEN = "as given"


def check_variants(
    verifier: Verifier, fn: Function, args: tuple[Any, ...], kwargs: dict[str, Any], gradients: bool
) -> dict[str, str]:
    __tracebackhide__ = True
    leaves, spec = pytree.tree_flatten((args, kwargs))
    tensors = list({id(x): x for x in leaves if is_plain(x)}.values())

    def compare(name: str, call: FunctionCall) -> str:
        __tracebackhide__ = True
        result = verifier.compare(call)
        if result.culprit == NOTHING_COMPILED and name != _AS_GIVEN:
            return "skipped: nothing was compiled"
        if not result.ok:
            raise AssertionError(f"with the inputs {name!r}: {result}")
        return "ok"

    def attempt(name: str, changes: Sequence[Change]) -> str:
        __tracebackhide__ = True
        reason = "it applies to no argument"
        for change in changes:
            if changed := _changed(tensors, change):
                new_args, new_kwargs = spec.unflatten([changed.get(id(x), x) for x in leaves])
                call = FunctionCall(fn, new_args, new_kwargs, gradients)
                if not isinstance(call.expected, Exception):
                    return compare(name, call)
                reason = f"eager raises {call.expected!r}"
        return f"skipped: {reason}"

    given = FunctionCall(fn, args, kwargs, gradients)
    if isinstance(given.expected, Exception):
        raise given.expected
    given.require_gradients()
    outcomes = {_AS_GIVEN: compare(_AS_GIVEN, given)}
    return outcomes | {name: attempt(name, changes) for name, changes in variants(tensors)}


def _changed(tensors: Sequence[torch.Tensor], change: Change) -> dict[int, torch.Tensor]:
    """The changed tensors, keyed by the original's id. They are the same on every run."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        pairs = [(x, change(x.detach())) for x in tensors]
    return {id(x): y.detach().requires_grad_(x.requires_grad) for x, y in pairs if y is not None}
