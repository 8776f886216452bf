"""The dispatch mode that takes each op of the traced code, and records it or breaks it down."""

import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch.fx import Node

from fusewright._lowerings.aten import COMPLEX_LOWERINGS, LOWERINGS, lower_ops_defined_since
from fusewright._lowerings.registry import aten
from fusewright._torch import private
from fusewright._torch.ops.unwritten import CHECK_UNWRITTEN, refuse_write
from fusewright._torch.private import DispatchKey, OpOverload, TorchDispatchMode, schema
from fusewright._tracer import layouts, mutation
from fusewright._tracer.composites import COMPOSITES
from fusewright._tracer.foreign import ForeignRules
from fusewright._tracer.layouts import TensorType
from fusewright._tracer.memory import Memory
from fusewright._tracer.numbers import SYMBOLIC
from fusewright._tracer.recorder import Recorder, is_random
from fusewright._tracer.refusals import Failed, RecordsGradients, Untraceable
from fusewright._tracer.symbols import GuardedSymbols, Symbols
from fusewright._tracer.tensors import QUERIES, Traced, Typed, View
from fusewright._tracer.types import Call, rule_for

_PLAIN = (torch.Tensor, torch.nn.Parameter, Traced)
_OPERANDS = (Traced, *SYMBOLIC)


def _mapped(x: Any, kind: Any, function: Callable[[Any], Any], sequence: type = list) -> Any:
    """An op's arguments nest only in lists."""
    if isinstance(x, kind):
        return function(x)
    if isinstance(x, list | tuple) and type(x) is not TensorType:
        return sequence([_mapped(part, kind, function, sequence) for part in x])
    return x


class Tracer(TorchDispatchMode):
    """Autograd must be off: it would break composite ops down before they reached this mode."""

    records_ops = True
    """For `is_being_recorded`."""

    def __init__(self, symbols: Symbols) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.symbols = symbols
        self.recorder = Recorder(symbols)
        self.memory = Memory(self.recorder)
        self._foreign = ForeignRules(self.memory)
        self._types: dict[Any, Any] = {}
        self._depth = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """True would import it."""
        return False

    def __torch_dispatch__(
        self, op: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if op in QUERIES and isinstance(args[0], Typed):
            return QUERIES[op](*args, **(kwargs or {}))
        if not all(kind in _PLAIN for kind in types):
            return NotImplemented  # the subclass dispatches again, on its inner tensors
        if op is aten.lift_fresh.default and not isinstance(args[0], Traced):
            return self._constant(args[0])
        self._depth += 1
        try:
            if self._depth == 1 and torch.is_grad_enabled() and op is not aten.detach.default:
                _mapped((args, [*(kwargs or {}).values()]), torch.Tensor, _refuse_gradient)
            with private.pushed(self):
                return self.call(op, *args, **(kwargs or {}))
        except Exception as error:
            if self._depth > 1:
                raise
            raise Failed(f"{op}: {str(error).partition(chr(10))[0]}") from error
        finally:
            self._depth -= 1

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(op, OpOverload | mutation.OnCopies):
            return op(*args, **kwargs)
        if isinstance(op, OpOverload) and schema(op).is_mutable and not _is_composite(op):
            return mutation.mutate(self, op, args, kwargs)
        given = args[0] if args else None
        args = _mapped(args, torch.Tensor, self.memory.traced)
        kwargs = {name: _mapped(x, torch.Tensor, self.memory.traced) for name, x in kwargs.items()}
        result = self._run(op, args, kwargs)
        return given if args and result is args[0] else result  # as `x.contiguous() is x`

    def _run(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(op, mutation.OnCopies):
            return self._record(op, args, kwargs)
        composite = COMPOSITES.get(op)
        if composite and (result := composite(*args, **kwargs)) is not NotImplemented:
            return result
        if op is aten._local_scalar_dense.default:
            return self._item(*args)
        if op is CHECK_UNWRITTEN:
            args[0]._storage.refuse_write = refuse_write
            return None
        if _is_composite(op):
            return self._decompose(op, args, kwargs)
        return self._record(op, args, kwargs)

    def _decompose(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """An op with no rule for autocast is cast in its parts, as in eager."""
        is_cast = private.has_kernel(op, DispatchKey.AutocastCPU)
        try:
            with (
                nullcontext() if is_cast else private.as_on_entry(),
                self.symbols.taking_for_nonzero(),
            ):
                return op.decompose(*args, **kwargs)
        except Exception:
            is_pure = not (schema(op).is_mutable or op.is_view)
            if not (is_pure and isinstance(self.symbols, GuardedSymbols)):
                raise
        return self._record(op, args, kwargs)  # its C++ may read a tensor's data

    def _constant(self, data: torch.Tensor) -> Any:
        x = self.memory.new(self.recorder.attribute(data), layouts.type_of(data))
        return self._record(aten.lift_fresh_copy.default, (x,), {})

    def _item(self, x: Traced) -> Any:
        if x.is_complex():
            raise Untraceable("it takes a complex number out of a tensor")
        if self.memory.is_constant(x):
            value = self.recorder.example(self.memory.read(x))
            with private.in_plain_eager():
                return value.item()
        is_bool = x.dtype == torch.bool
        operand = self.memory.read(x.long() if is_bool else x)  # type: ignore[arg-type]
        node = self.recorder.emit(aten._local_scalar_dense.default, (operand,), {}, None)
        if x.is_floating_point():
            return self.recorder.number_from(float, node)
        number = self.recorder.number_from(int, node, (0, 1) if is_bool else (None,))
        return number == 1 if is_bool else number

    def _record(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if any(isinstance(x, torch.Generator) for x in (*args, *kwargs.values())):
            raise Untraceable("it draws from a torch.Generator of its own")
        is_placed = op is aten.as_strided.default and len(args) > 3 and args[3] is not None
        if is_placed and self._depth > 1:
            args[0].require_own_storage()  # PyTorch's C++ took its offset for 0
        found = self._type(op, args, kwargs)
        if isinstance(op, OpOverload) and op.is_view:
            if not (isinstance(found, TensorType) and rule_for(op)):
                raise Untraceable(f"there is no rule for the view {op}")
            return self.memory.view(args[0], View(op, tuple(args[1:]), found))

        named = {name: _mapped(x, Traced, self.memory.read) for name, x in kwargs.items()}
        node = self.recorder.emit(op, _mapped(args, Traced, self.memory.read), named, None)
        if found is NotImplemented:
            found = self._foreign.types_by_running(node)
        is_aten = isinstance(op, OpOverload) and op.namespace in ("aten", "prims", "fusewright")
        if (is_random(node) or found is None or not is_aten) and not self._foreign.is_asking:
            self.recorder.keep(node)
        return self.results_of(node, found)

    def results_of(self, node: Node, found: Any) -> Any:
        """The traced values of a node that has these types."""
        if isinstance(found, TensorType):
            node.meta["val"] = self.recorder.typed(found)
            self.recorder.define_sizes(node, found)
            return self.memory.new(node, found)
        if found in (int, float, bool):
            return self.recorder.number_from(found, node)
        if not isinstance(found, list | tuple):
            return found
        items = [
            self.recorder.emit(operator.getitem, (node, i), {}, None) for i in range(len(found))
        ]
        results = [*map(self.results_of, items, found)]
        node.meta["val"] = tuple(item.meta["val"] for item in items)
        has_several = isinstance(node.target, OpOverload) and len(schema(node.target).returns) > 1
        return tuple(results) if has_several else results

    def _type(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Equal calls have equal types, so only a model's first layer costs any time."""
        operands = _mapped((args, [*kwargs.values()]), _OPERANDS, self._described, tuple)
        kinds = _mapped(operands, int | float | complex, type, tuple)  # since 1 == 1.0 == True
        key = op, *kwargs, operands, kinds, torch.get_default_dtype()
        if key in self._types:
            return self._types[key]
        call = Call(op, operands[0], dict(zip(kwargs, operands[1], strict=True)), self.symbols)
        rule = rule_for(op) if isinstance(op, OpOverload) else None
        symbols_before = self.symbols.computed
        found = rule(call, *call.args, **call.kwargs) if rule else None
        if found is None:
            found = self._foreign.types(op, args, kwargs)
        if self.symbols.computed == symbols_before:  # or else its sizes depend on data
            self._types[key] = found
        return found

    def _described(self, x: Any) -> Any:
        """An operand as the type rules take it."""
        if not isinstance(x, Traced):
            return self.symbols.simplify(x.node.value) if isinstance(x, torch.SymInt) else type(x)
        cache = self.symbols.simplified
        if x._type not in cache:
            cache[x._type] = layouts.simplified(x._type, self.symbols.simplify)
        return cache[x._type]


def _refuse_gradient(x: torch.Tensor) -> None:
    if x.requires_grad:
        raise RecordsGradients(None if isinstance(x, Traced) else x)


@functools.cache
def _is_composite(op: OpOverload) -> bool:
    """Whether the op is better recorded in parts."""
    lower_ops_defined_since()
    if op in LOWERINGS or op in COMPLEX_LOWERINGS:
        return False
    key = DispatchKey.CompositeImplicitAutograd
    return key in op.py_kernels or private.has_kernel(op, key)
