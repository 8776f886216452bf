"""`torch.cond` and `torch.while_loop` without Dynamo, which confuses unbacked sizes.

It is Dynamo that lifts a branch's captured tensors to operands, so here a branch may capture none.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusewright._base.errors import UnsupportedError
from fusewright._frontends.direct.lines import here
from fusewright._lowerings.registry import aten
from fusewright._torch.private import FunctionalTensor, TorchDispatchMode, pytree

_Branch = Callable[..., Any]


def _cond(claim: Any, if_true: _Branch, if_false: _Branch, operands: Sequence[Any]) -> Any:
    leaves, operands_spec = pytree.tree_flatten(tuple(operands))
    specs = []

    def flat(branch: _Branch) -> _Branch:
        def run(*given: Any) -> tuple[Any, ...]:
            results, spec = pytree.tree_flatten(branch(*operands_spec.unflatten(given)))
            specs.append(spec)
            return tuple(results)

        return _closed(run)

    results = torch.ops.higher_order.cond(claim, flat(if_true), flat(if_false), tuple(leaves))
    torch._check(len(set(specs)) == 1, lambda: "the branches return different containers")
    return specs[0].unflatten(results)


def _while_loop(test: _Branch, body: _Branch, *operands: Any) -> Any:
    return torch.ops.higher_order.while_loop(_closed(test), _closed(body), *operands)


CONTROL_FLOW: dict[object, Callable[..., Any]] = {
    torch.ops.higher_order.cond: _cond,
    torch.ops.higher_order.while_loop: _while_loop,
}


def _closed(branch: _Branch) -> _Branch:
    def checked(*operands: Any) -> Any:
        with _OnlyOperands(operands) as mode:
            return mode.checked(branch(*operands))

    return checked


class _OnlyOperands(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, operands: Sequence[Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._own = {id(x): x for x in operands}

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in FunctionalTensor.metadata_fns and func is not aten.lift_fresh.default:
            self.checked((args, kwargs))
        result = CONTROL_FLOW.get(func, func)(*args, **(kwargs or {}))
        self._own |= {id(x): x for x in pytree.tree_leaves(result)}
        return result

    def checked(self, tree: Any) -> Any:
        if pytree.tree_any_only(torch.Tensor, lambda x: id(x) not in self._own, tree):
            raise UnsupportedError(
                "a function that is given to torch.cond or torch.while_loop uses a tensor that is "
                f"not among its operands: pass it as one\n  at {here()}"
            )
        return tree
