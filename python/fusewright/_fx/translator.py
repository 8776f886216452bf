"""Translates the ops of an FX graph into primitives and host calls."""

from __future__ import annotations

import contextlib
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fusewright._base.errors import InvalidInputError
from fusewright._base.fallback import Fallback
from fusewright._fx import nodes
from fusewright._fx.collectives import communicates
from fusewright._fx.control_flow import CONTROL_FLOW
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.host_calls import Callee, HostCalls
from fusewright._fx.inputs import Inputs
from fusewright._fx.nodes import traced
from fusewright._fx.numbers import lower_arithmetic
from fusewright._fx.replay import attribute
from fusewright._fx.scope import Scope
from fusewright._fx.source import source_line
from fusewright._fx.strided import STRIDED
from fusewright._lowerings.assertions import ASSERTIONS, assume
from fusewright._lowerings.aten import COMPLEX_LOWERINGS, LOWERINGS
from fusewright._lowerings.aten.sampling import RANDOM_OPS
from fusewright._lowerings.complex import Complex, PartResult
from fusewright._lowerings.registry import Item, Result, aten
from fusewright._lowerings.shapes import product
from fusewright._lowerings.tensor import Operand, Tensor
from fusewright._native import Condition, equal, indicator
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import DTYPE_NAMES, is_complex, to_pairs, why_opaque

# A `getitem` gets its value when its operand is imported, and tracing has checked the metadata.
_NOTHING_TO_DO = {operator.getitem, aten._assert_tensor_metadata.default}

_DIVISIONS = {operator.floordiv, operator.mod, operator.truediv}

# AOTAutograd writes Python's `/` on floats as this op. The user's own become `aten.div`.
_TENSORIFIED_DIVISION = aten.true_divide.Tensor

_INTEGER_LIMIT = 2.0**63

_COLLECTIVE = "it communicates with other processes"
_EAGER_RANDOM = "eager_random leaves it to PyTorch's generator"
_UNREADABLE = "only PyTorch can read one of its operands"
_ARITHMETIC = "there is no kernel for it on Python numbers"


# What functionalization makes of an assignment to a view.
_VIEW_SCATTERS = aten.slice_scatter.default, aten.select_scatter.default


@dataclass
class Shared:
    """What a graph and its regions have in common."""

    types_every_result: bool
    """Whether a host call's result gets its traced layout even if no kernel reads it."""
    eager_random: bool = False
    callees: list[Callee] = field(default_factory=list)
    fallbacks: list[Fallback] = field(default_factory=list)
    left_to_pytorch: list[Fallback] = field(default_factory=list)
    """The other host calls. They deserve no warning, but a file cannot hold them."""


class Translator:
    """Imports ops in order, but views, numbers and constants only when something needs them.

    For its own ops and for the outputs PyTorch replays those, so they need no lowering.
    """

    def __init__(self, emitter: FxEmitter, shared: Shared) -> None:
        self.emitter = emitter
        self.scope = Scope(emitter.sizes)
        self.inputs: Inputs | None = None
        """Those of a whole graph. A region cannot ask for more."""
        self._shared = shared
        self._host = HostCalls(emitter, self.scope, shared.callees, shared.types_every_result)

    def nested(self) -> Translator:
        return Translator(self.emitter.nested(), self._shared)

    def walk(self, graph: Graph) -> list[Node]:
        """Return the mutations of inputs that are left for PyTorch to make."""
        late_mutations = []
        for node in graph.nodes:
            if node.target in _DIVISIONS:
                self._check_divisor(node)
            elif node.target is _TENSORIFIED_DIVISION:
                self._check_tensorified_divisor(node)
            if nodes.mutates_input(node):
                if not self._write(node):
                    late_mutations.append(node)
            elif node.op == "call_function" and not nodes.is_replayable(node):
                self._import(node)
            elif nodes.is_symbolic_int(node) and node.op == "call_function":
                self._number(node)  # a later shape may be made of it
            elif nodes.has_lowering(node) and not self._has_guarded_sizes(node):
                with contextlib.suppress(Declined, InvalidInputError):
                    self._lower(node)
        return late_mutations

    def _check_divisor(self, division: Node) -> None:
        """The compiler's formulas give 0 where Python raises."""
        divisor = division.args[1]
        if not isinstance(divisor, Node) or not nodes.is_symbolic_int(divisor):
            return
        low, high = self.emitter.sizes.bounds(traced(divisor))
        if not self.emitter.guarded or low <= 0 <= high:
            is_nonzero = self.condition(divisor)
            self.locate(division)
            self.emitter.require(is_nonzero, "division by zero")

    def _check_tensorified_divisor(self, division: Node) -> None:
        """A divisor made of sizes alone needs no check, since Dynamo guards them against 0."""
        divisor = division.args[1]
        if isinstance(divisor, Node) and nodes.depends_on_data(divisor):
            with contextlib.suppress(Declined):
                is_nonzero = self.condition(divisor)
                self.locate(division)
                self.emitter.require(is_nonzero, "division by zero")

    def _has_guarded_sizes(self, view: Node) -> bool:
        """A view with any other size is lowered at once, to define or check that size."""
        shape = traced(nodes.first_operand(view)).shape
        results = [x for x in _fakes(view) if isinstance(x, torch.Tensor) and not x.is_nested]
        sizes = [*shape, *(size for x in results for size in x.shape)]
        symbolic = [size for size in sizes if isinstance(size, torch.SymInt)]
        return all(self.emitter.guarded and size.node.hint is not None for size in symbolic)

    def _import(self, node: Node) -> None:
        if node.target in _NOTHING_TO_DO:
            return
        if communicates(node) or (self._shared.eager_random and node.target in RANDOM_OPS):
            self._leave(node, _COLLECTIVE if communicates(node) else _EAGER_RANDOM)
            self._host.run(node)
            return
        if self._is_host_arithmetic(node):
            self._host.run(node)
            return
        try:
            self._lower(node)
        except (Declined, InvalidInputError) as refusal:
            reason = str(refusal).partition("\n")[0]
            self._shared.fallbacks.append(Fallback(source_line(node), reason))
            self._host.run(node)

    def _is_host_arithmetic(self, node: Node) -> bool:
        """Dynamo keeps Python's floats in tensors on the CPU. Ops on those stay on the CPU."""
        operands = [traced(x) for x in node.all_input_nodes if not nodes.is_number(x)]
        is_scalar = self.emitter.device.is_host_scalar
        return node.target in LOWERINGS and all(map(is_scalar, [traced(node), *operands]))

    def _leave(self, node: Node, reason: str) -> None:
        self._shared.left_to_pytorch.append(Fallback(source_line(node), reason))

    def _lower(self, node: Node) -> None:
        if node.target in CONTROL_FLOW:
            CONTROL_FLOW[node.target](self, node)
        elif node.target in ASSERTIONS:
            self._assert(node)
        elif node.target is aten._local_scalar_dense.default:
            self._item(node)
        elif node.target in STRIDED:
            self._require_readable(traced(node))
            self.scope.values[node] = self._conform(STRIDED[node.target](self, node), node)
        elif nodes.has_lowering(node):
            self._apply_lowering(node)
        elif node.target in LOWERINGS:
            raise Declined("there is no kernel for it on complex numbers")
        else:
            raise Declined("there is no kernel for it")

    def _apply_lowering(self, node: Node) -> None:
        fakes = _fakes(node)
        used = set(nodes.used_items(node).values()) or {0}
        unused = frozenset(range(len(fakes))) - used
        for number, fake in enumerate(fakes):
            if number in {0, *used} and fake is not None:  # None is a gradient nothing asked for
                self._require_readable(fake, as_pairs=True)
        out: Result
        if nodes.deals_in_complex(node):
            lowering, out = COMPLEX_LOWERINGS[node.target], PartResult(self.emitter, fakes, unused)
            args, kwargs = map_arg((node.args, node.kwargs), self._real_or_complex)
        else:
            lowering, out = LOWERINGS[node.target], Result(self.emitter, fakes, unused)
            args, kwargs = map_arg((node.args, node.kwargs), self.operand)
        self.locate(node)
        lowered = lowering(out, *args, **kwargs)
        if isinstance(lowered, Tensor | Complex):
            self.scope.values[node] = self._conform(lowered, node)
        else:
            items = nodes.used_items(node).items()
            self.scope.values |= {item: self._conform(lowered[i], item) for item, i in items}

    def _conform(self, x: Item | Complex, node: Node) -> Tensor | Complex:
        if isinstance(x, Complex):
            return x.map(lambda part: self._conform_real(part, node))
        return self._conform_real(x, node)

    def _conform_real(self, x: Item, node: Node) -> Tensor:
        """PyTorch knows more about sizes than we do, so its shape wins where it has one."""
        if x is None:
            raise Declined("the graph uses a result that its kernel does not keep")
        if callable(x):
            x = x()
        sizes, fake = self.emitter.sizes, traced(node)
        if x.rank == fake.dim():
            for theirs, ours in zip(fake.shape, x.shape, strict=True):
                if not sizes.knows(theirs) or sizes.depends_on_data(ours):
                    self.emitter.define(theirs, ours)
        return x.cast(fake.dtype.to_real()).reshape(sizes.shape(fake.shape))

    def _assert(self, node: Node) -> None:
        subject, *others = node.args
        value: Any
        if node.target in (aten._assert_scalar.default, assume):
            value = self.condition(subject)
        else:
            value = self.operand(subject) if isinstance(subject, Node) else subject
        self.locate(node)
        ASSERTIONS[node.target](self.emitter, value, *others, **node.kwargs)

    def _item(self, node: Node) -> None:
        x, number = self.tensor(nodes.first_operand(node)), traced(node)
        self.locate(node)
        if isinstance(number, torch.SymInt | int) and not isinstance(number, bool):
            self.emitter.define(number, x.item())
            if isinstance(number, torch.SymInt):
                return
        elif isinstance(number, torch.SymBool):
            for symbol in number.node.expr.free_symbols:  # it is `symbol == 1`
                self.emitter.require(self.emitter.sizes.define(symbol, x.item(0, 1)))
        if isinstance(number, torch.SymBool | torch.SymFloat) and self.emitter.sizes.is_known(
            number
        ):
            self._check_asserted_value(x, number)
        # The cast rounds what a kernel holds in a wider type.
        rounded = x.derived(x.builder.cast(x.value, DTYPE_NAMES[x.dtype])).reshape(())
        self.scope.values[node] = (
            rounded.cast(torch.float64) if x.dtype.is_floating_point else rounded
        )

    def _check_asserted_value(self, x: Tensor, number: torch.SymBool | torch.SymFloat) -> None:
        """After `torch._check(flag.item())` PyTorch takes the flag, and so the check, for True."""
        value = (bool if isinstance(number, torch.SymBool) else float)(number.node.expr)
        actual = x.cast(torch.float64) if x.dtype.is_floating_point else x
        self.emitter.require(actual.eq(value).truth(), f"expected {value}")

    def locate(self, node: Node) -> None:
        self.emitter.builder.locate(source_line(node))

    def operand(self, node: Node) -> Any:
        return self._number(node) if nodes.is_number(node) else self.tensor(node)

    def tensor(self, node: Node) -> Tensor:
        fake = attribute(node) if node.op == "get_attr" else traced(node)
        is_moved = self.emitter.device.is_host_scalar(fake) and not why_opaque(fake)
        if not is_moved:
            self._require_readable(fake)
        if node.op == "get_attr":
            return self.emitter.constant(fake)
        if is_moved:
            return self._host.scalar(node)
        value = self._value(node)
        if not isinstance(value, Tensor):
            raise Declined(_UNREADABLE)
        return value

    def _real_or_complex(self, node: Node) -> Any:
        fake = attribute(node) if node.op == "get_attr" else traced(node)
        if not is_complex(fake):
            return self.operand(node)
        self._require_readable(fake, as_pairs=True)
        if node.op == "get_attr":
            return Complex.of_pairs(self.emitter.constant(to_pairs(fake)))
        value = self._value(node)
        if not isinstance(value, Complex):
            raise Declined(_UNREADABLE)
        return value

    def _value(self, node: Node) -> object:
        # From the far end, since a chain of views may be deeper than Python's stack.
        for view in nodes.views_to(node, self.scope.values.__contains__)[:-1]:
            if isinstance(traced(view), torch.Tensor):
                with contextlib.suppress(Declined):
                    self._real_or_complex(view)
        if node not in self.scope.values:
            self._import(nodes.first_operand(node) if node.target is operator.getitem else node)
        return self.scope.values.get(node)

    def _require_readable(self, fake: object, *, as_pairs: bool = False) -> None:
        if not isinstance(fake, torch.Tensor):
            raise Declined("it deals in Python objects")
        if reason := why_opaque(fake, self.emitter.device.torch_device, as_pairs=as_pairs):
            raise Declined(reason)

    def condition(self, claim: object) -> Condition:
        """Whether a bool, a number or a tensor of one element is true."""
        if isinstance(claim, Node) and isinstance(traced(claim), torch.SymBool):
            with contextlib.suppress(Declined):
                return self.emitter.sizes.condition(traced(claim).node.expr)
        value: Any = self.operand(claim) if isinstance(claim, Node) else claim
        if isinstance(value, Tensor):
            return value.truth()
        return ~equal(int(value != 0) if isinstance(value, int | float) else value, 0)

    def _number(self, node: Node) -> Operand:
        number = traced(node)
        if isinstance(number, int | float):
            return number
        if isinstance(number, torch.SymInt):
            if not self.emitter.sizes.knows(number):
                self._compute_integer(node)
            return self.emitter.sizes.convert(number)
        dtype = torch.float64 if isinstance(number, torch.SymFloat) else torch.bool
        value = self.scope.values.get(node)
        if not isinstance(value, Tensor):
            try:
                value = self._compute_number(node)
            except Declined:
                self._leave(node, _ARITHMETIC)
                value = self._host.number(node, dtype)
        return Tensor(self.emitter, value.cast(dtype).value, dtype, is_number=True)

    def _compute_number(self, node: Node) -> Tensor:
        if isinstance(traced(node), torch.SymBool):
            with contextlib.suppress(Declined):
                holds = indicator(self.emitter.sizes.condition(traced(node).node.expr))
                return self.emitter.tensor(holds, torch.bool)
        return lower_arithmetic(self.emitter, node, self._number)

    def _compute_integer(self, node: Node) -> None:
        """An integer that has no formula: a rounded float, or arithmetic on one."""
        for operand in filter(nodes.is_symbolic_int, node.all_input_nodes):
            self._number(operand)
        if self.emitter.sizes.knows(traced(node)):
            return
        try:
            whole = lower_arithmetic(self.emitter, node, self._number)
        except Declined:
            self._leave(node, _ARITHMETIC)
            self._host.run(node)
            return
        self.locate(node)
        fits = abs(whole) < _INTEGER_LIMIT
        self.emitter.require(fits.truth(), "the float is NaN, or too large for an integer")
        self.emitter.define(traced(node), whole.item())

    def _write(self, node: Node) -> bool:
        """Turn a mutation of an input into a write, if kernels can make it."""
        target = nodes.first_operand(node)
        memory = self.scope.inputs[target]
        source = node.args[1] if node.target is aten.copy_.default else None
        if not isinstance(memory, Tensor) or not isinstance(source, Node):
            return False
        try:
            value = self.tensor(source).cast(memory.dtype).broadcast_to(memory.shape)
        except Declined:
            return False
        stored = -value if traced(target).is_neg() else value
        if self._copies_an_earlier_value(source, memory):
            stored = stored.copy("copy_")
        self.emitter.graph.add_write(memory.value, stored.value)
        self.scope.values[node] = value
        return True

    def _copies_an_earlier_value(self, source: Node, memory: Tensor) -> bool:
        """Whether the user's `copy_` overwrites all of the input, some ops after making the value.

        Fusion may then not build that value in the input's memory, since those ops may fail.
        """
        while source.target is not aten.copy.default:
            if source.target in _VIEW_SCATTERS:
                inner = source.args[1]
            else:
                inner = nodes.first_operand(source) if nodes.is_view(source) else None
            if not isinstance(inner, Node):
                return False
            source = inner
        is_whole = product(self.emitter.sizes.shape(traced(source).shape)) == product(memory.shape)
        return is_whole and source.prev is not source.args[1]


def _fakes(node: Node) -> list[Any]:
    return list(traced(node)) if isinstance(traced(node), list | tuple) else [traced(node)]
