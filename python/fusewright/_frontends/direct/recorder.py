"""The outermost dispatch mode while a typed function is traced."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, track_tensor_tree

from fusewright._frontends.direct.control_flow import CONTROL_FLOW
from fusewright._frontends.direct.lines import current_stack
from fusewright._frontends.direct.symbols import Symbols
from fusewright._frontends.direct.unbacked import stretch_single_elements
from fusewright._fx.decompositions import DECOMPOSITIONS
from fusewright._fx.substitutes import SUBSTITUTES, When
from fusewright._lowerings.registry import aten
from fusewright._torch.private import (
    DispatchKey,
    FakeTensor,
    FakeTensorMode,
    FunctionalTensor,
    HigherOrderOperator,
    TorchDispatchMode,
    disable_current_modes,
    has_kernel,
    pytree,
    schema,
)

_PLAIN = (torch.Tensor, torch.nn.Parameter, FunctionalTensor, FakeTensor)
_WRITE_CHECK = "fusewright.check_unwritten.default"

# Composite ops that branch on emptiness, though their general path handles empty tensors too.
_SAME_IF_EMPTY = {
    aten.adaptive_avg_pool1d.default,
    aten.adaptive_avg_pool2d.default,
    aten.adaptive_avg_pool3d.default,
    aten.batch_norm.default,
    aten.group_norm.default,
    aten.instance_norm.default,
}


@dataclass(frozen=True)
class Captured:
    """A tensor that the function captures, and the graph input that replaces it."""

    tensor: torch.Tensor
    node: Node
    traced: FunctionalTensor


class Recorder(TorchDispatchMode):
    """Lifts captured tensors to inputs, substitutes ops that would guard, and records lines.

    Autograd must be off: it would decompose composite ops before they reached this mode.
    """

    supports_higher_order_operators = True

    def __init__(self, fake_mode: FakeTensorMode, symbols: Symbols) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._symbols = symbols
        self.captured: dict[int, Captured] = {}
        self.failed_op: tuple[BaseException, object] | None = None
        """The last error from an op, with the outermost op that it came through."""
        self.write_checks: list[Callable[[], None]] = []
        """The checks of read-only tensors, to be run once the function has returned."""
        self._fake_mode = fake_mode
        proxy_mode: Any = get_proxy_mode()
        self._tracer = proxy_mode.tracer

    def __torch_dispatch__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if func in FunctionalTensor.metadata_fns or func is aten.lift_fresh.default:
            return func(*args, **(kwargs or {}))
        if not all(kind in _PLAIN for kind in types):
            return NotImplemented  # the subclass redispatches on its inner tensors
        args, kwargs = pytree.tree_map_only(torch.Tensor, self.traced, (args, kwargs or {}))
        try:
            result = self._run(func, args, kwargs)
        except Exception as error:
            self.failed_op = error, func
            raise
        self._note_line()
        return result

    def _run(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(op, HigherOrderOperator):
            return CONTROL_FLOW.get(op, op)(*args, **kwargs)
        if str(op) == _WRITE_CHECK:
            return self.write_checks.append(partial(op.decompose, *args))
        if substitute := SUBSTITUTES[When.UNBACKED].get(op):
            with self:
                return substitute(*args, **kwargs)
        if _is_composite(op):
            with self, self._for_any_size(op in _SAME_IF_EMPTY):
                return op.decompose(*args, **kwargs)
        if torch.Tag.pointwise in op.tags or op is aten.copy_.default:
            kept = int(schema(op).is_mutable)
            args = [*args[:kept], *stretch_single_elements(args)[kept:]]
        # An undecomposed op sees the real sizes at run time: only its result's type matters here.
        with self._for_any_size(op.namespace == "aten" and op not in DECOMPOSITIONS):
            return op(*args, **kwargs)

    def _for_any_size(self, is_same_if_empty: bool) -> AbstractContextManager[None]:
        return self._symbols.taking_for_nonempty() if is_same_if_empty else nullcontext()

    def traced(self, x: torch.Tensor) -> torch.Tensor:
        if isinstance(x, FunctionalTensor | FakeTensor):
            return x
        if id(x) not in self.captured:
            self.captured[id(x)] = self._capture(x)
        return self.captured[id(x)].traced

    def _capture(self, x: torch.Tensor) -> Captured:
        with disable_current_modes():
            fake = self._fake_mode.from_tensor(x.detach(), static_shapes=True)
        graph = self._tracer.graph
        last = next(reversed(self.captured.values()), None)
        with graph.inserting_after(last.node) if last else graph.inserting_before():
            proxy = self._tracer.create_proxy("placeholder", f"state{len(self.captured)}", (), {})
        track_tensor_tree(fake, proxy, constant=None, tracer=self._tracer)
        return Captured(x, proxy.node, FunctionalTensor.to_functional(fake))

    def _note_line(self) -> None:
        stack = None
        for node in reversed(self._tracer.graph.nodes):
            if node.op == "placeholder" or node.stack_trace:
                break
            node.stack_trace = stack = stack or current_stack()


def _is_composite(op: Any) -> bool:
    is_composite = has_kernel(op, DispatchKey.CompositeImplicitAutograd)
    return is_composite and not has_kernel(op, DispatchKey.CPU)
