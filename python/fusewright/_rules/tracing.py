"""One side of a rule as a graph, for variables of given types."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import sympy
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from fusewright import _native
from fusewright._fx.decompositions import DECOMPOSITIONS
from fusewright._fx.emitter import FxEmitter
from fusewright._fx.inputs import Argument, declare_inputs
from fusewright._fx.nodes import mutates_input
from fusewright._fx.sympy_sizes import SympySizes, only_rules_out_a_small_size, tensor_sizes
from fusewright._fx.translator import Shared, Translator
from fusewright._lowerings.registry import Result, lowers
from fusewright._lowerings.shapes import ALWAYS, Size, contiguous_strides
from fusewright._lowerings.tensor import Tensor
from fusewright._native import Expr
from fusewright._rules.rule import Function
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import DTYPES
from fusewright._torch.private import FakeTensorMode, constant_source

Types: TypeAlias = Sequence[tuple[str, Sequence[Size]]]

_FIRST_HINT = 11


@torch.library.custom_op("fusewright::_tail", mutates_args=())
def mark_tail(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


mark_tail.register_fake(torch.empty_like)


@lowers(torch.ops.fusewright._tail.default)
def _lower_tail(out: Result, x: Tensor) -> Tensor:
    return x.copy("tail")


class Variables:
    """A rule's variables as fake tensors, with a PyTorch symbol for each symbolic size.

    PyTorch decides a condition on a symbol from its example value, and records a guard. The trace
    is valid for the graph if those guards can be proved.
    """

    def __init__(self, types: Types, *, may_be_small: bool = False) -> None:
        open_sizes = dict.fromkeys(n for _, shape in types for n in shape if isinstance(n, Expr))
        self._symbols = list(dict.fromkeys(s for size in open_sizes for s in size.symbols))
        hints = {s: _within_bounds(s, _FIRST_HINT + 2 * i) for i, s in enumerate(self._symbols)}
        self._env = ShapeEnv()
        self._sizes = SympySizes()
        theirs: dict[Size, Any] = {}
        values: dict[Size, Any] = {}
        for size in open_sizes:
            hint: Any = size.substitute(hints)
            symbol = self._env.create_symbol(
                hint,
                constant_source(f"size{len(theirs)}"),
                DimDynamic.DYNAMIC,
                do_not_specialize_zero_one=may_be_small or hint < 2,
            )
            self._sizes.define(symbol, size)
            theirs[size], values[size] = self._env.create_symintnode(symbol, hint=hint), hint

        def tensors(sizes: dict[Size, Any], device: str) -> list[torch.Tensor]:
            shapes = ([sizes.get(n, n) for n in shape] for _, shape in types)
            pairs = zip(shapes, types, strict=True)
            return [torch.empty(n, dtype=DTYPES[name], device=device) for n, (name, _) in pairs]

        self.examples = tensors(values, "meta")
        with FakeTensorMode(shape_env=self._env, allow_non_fake_inputs=True):
            self.fakes = tensors(theirs, "cpu")
        self._settled = len(self._env.guards)
        self._never_small: set[sympy.Expr] = set()

    def guards_hold(self) -> bool:
        guards = [guard.expr for guard in self._env.guards[self._settled :]]
        guards = [g for g in guards if not only_rules_out_a_small_size(g, self._never_small)]
        try:
            return all(self._sizes.condition(guard) is ALWAYS for guard in guards)
        except Declined:
            return False

    def trace(self, function: Function, shared: Shared) -> _native.Graph:
        """Trace the function. Raises Declined, or whatever the function raises."""
        functional = torch.func.functionalize(function)
        tracer = make_fx(functional, DECOMPOSITIONS, "symbolic", _allow_non_fake_inputs=True)
        fx = tracer(*self.fakes).graph
        self._never_small = tensor_sizes(fx)
        if any(map(mutates_input, fx.nodes)):
            raise Declined("it changes its inputs")
        fx.eliminate_dead_code()
        _drop_final_tail(fx)

        translator = Translator(FxEmitter(self._sizes, guarded=True), shared)
        graph, inputs = translator.emitter.graph, fx.find_nodes(op="placeholder")
        for symbol in self._symbols:
            graph.add_size_input(symbol)
        dense = {node: Argument("", range(node.meta["val"].dim())) for node in inputs}
        declare_inputs(
            translator.emitter, translator.scope, inputs, dense, any_may_be_negative=False
        )
        translator.walk(fx)
        if graph.unbacked():
            raise Declined("it has a size or a branch that depends on data")

        x = translator.tensor(fx.output_node().all_input_nodes[0])
        graph.add_output(x.value, contiguous_strides(x.shape))
        return graph


def _drop_final_tail(fx: torch.fx.Graph) -> None:
    """Drop a tail that ends the replacement: the matched ops can stay where they are."""
    tails = [node for node in fx.nodes if node.target is torch.ops.fusewright._tail.default]
    if tails == fx.output_node().all_input_nodes:
        tails[0].replace_all_uses_with(tails[0].all_input_nodes[0])
        fx.erase_node(tails[0])


def _within_bounds(symbol: Expr, value: int) -> int:
    low, high = _native.Facts(0).range(symbol)
    value = value if low is None else max(value, low)
    return value if high is None else min(value, high)
