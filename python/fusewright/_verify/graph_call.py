"""One call of an ATen graph, which can be repeated in eager, compiled or interpreted."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node

from fusewright import _native, sym
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import describe_graph
from fusewright._engine.constants import with_constants
from fusewright._engine.executable import load
from fusewright._fx.importer import ImportedGraph, Role, import_guarded
from fusewright._fx.nodes import first_operand, is_symbolic_int, mutates_input, traced
from fusewright._verify.comparison import Comparator, Tolerance
from fusewright._verify.float64 import Float64Mode
from fusewright._verify.ties import StableOrder
from fusewright._verify.values import Outcome, Values, copies

Run = Callable[[list[Any]], Sequence[Any]]


def changed_inputs(module: GraphModule) -> dict[int, Node]:
    """The graph's mutated inputs, by position."""
    changed = {first_operand(node) for node in module.graph.nodes if mutates_input(node)}
    inputs = module.graph.find_nodes(op="placeholder")
    return {position: node for position, node in enumerate(inputs) if node in changed}


def preserved(module: GraphModule, arguments: Sequence[Any]) -> list[Any]:
    """The arguments, with copies of those that the graph changes."""
    positions = list(changed_inputs(module))
    copied = dict(zip(positions, copies([arguments[i] for i in positions]), strict=True))
    return [copied.get(position, x) for position, x in enumerate(arguments)]


@dataclass(frozen=True, eq=False)
class GraphCall:
    """Repeating the call changes neither the arguments nor the RNG state."""

    module: GraphModule
    role: Role
    arguments: Sequence[Any]
    random_state: torch.Tensor
    options: Options
    tolerance: Tolerance

    @cached_property
    def compare(self) -> Comparator:
        return Comparator(
            self._observe(self._in_eager, StableOrder()), self._in_float64, self.tolerance
        )

    @property
    def results(self) -> Sequence[Any]:
        returned: Any = self.module.graph.output_node().args[0]
        return list(returned)

    def observed(self, arguments: Sequence[Any], outputs: Sequence[Any]) -> Values:
        """A call's outputs and mutated inputs, keyed by node name."""
        pairs = zip(self.results, outputs, strict=True)
        returned = {node.name: x for node, x in pairs if isinstance(node, Node)}
        changed = changed_inputs(self.module).items()
        return returned | {node.name: arguments[position] for position, node in changed}

    def intermediates(self) -> dict[Node, Any]:
        """Eager's value of each node up to any error, with the inputs as they were before."""
        interpreter = _Unchanging(self.module, garbage_collect_values=False)
        self._observe(
            lambda arguments: interpreter.run(*arguments, enable_io_processing=False), StableOrder()
        )
        return interpreter.env

    def compile(self, *disabled: str) -> tuple[ImportedGraph, _native.Compilation]:
        options = replace(self.options, disable=[*self.options.disable, *disabled], fallback=True)
        imported = import_guarded(
            self.module, role=self.role, eager_random=True, may_fall_back=options.fallback
        )
        return imported, describe_graph(imported, options, self.arguments)[0]

    def compiled(self, *disabled: str) -> Outcome:
        def run(arguments: list[Any]) -> Sequence[Any]:
            imported, compilation = self.compile(*disabled)
            tensors, sizes = imported.inputs(arguments)
            outputs = load(compilation).run(
                with_constants(compilation, tensors), sizes, imported.callees
            )
            return _finished(imported, arguments, outputs)

        return self._observe(run)

    def interpreted(self, imported: ImportedGraph, graph: sym.Graph) -> Outcome:
        """Run in the reference interpreter, which makes no host calls and mutates no inputs."""

        def run(arguments: list[Any]) -> Sequence[Any]:
            pairs = zip(self.module.graph.find_nodes(op="placeholder"), arguments, strict=True)
            sizes = {
                repr(imported.sizes.convert(traced(node))): size
                for node, size in pairs
                if is_symbolic_int(node)
            }
            symbols = {name: size for name, size in sizes.items() if name in graph.backed}
            outputs = sym.Interpreter(graph, imported.inputs(arguments)[0], symbols).run()
            return _finished(imported, arguments, outputs)

        return self._observe(run)

    def _in_eager(self, arguments: list[Any]) -> Any:
        interpreter = Interpreter(self.module)
        interpreter.extra_traceback = False
        return interpreter.run(*arguments, enable_io_processing=False)

    def _in_float64(self, mode: Float64Mode) -> Outcome:
        def run(arguments: list[Any]) -> Any:
            with mode:
                return self._in_eager(arguments)

        outcome = self._observe(run, StableOrder())
        if isinstance(outcome, Exception):
            return outcome
        return {label: mode.read(x) for label, x in outcome.items()}

    def _observe(self, run: Run, mode: StableOrder | None = None) -> Outcome:
        arguments = preserved(self.module, self.arguments)
        try:
            with _as_recorded(self.random_state), mode or contextlib.nullcontext():
                return self.observed(arguments, run(list(arguments)))
        except Exception as error:
            return error


class _Unchanging(Interpreter):
    def run_node(self, node: Node) -> Any:
        return self.env[first_operand(node)] if mutates_input(node) else super().run_node(node)


def _finished(imported: ImportedGraph, arguments: list[Any], outputs: list[Any]) -> Sequence[Any]:
    epilogue = imported.epilogue
    return epilogue(epilogue.keep(arguments), outputs) if epilogue else outputs


@contextlib.contextmanager
def _as_recorded(random_state: torch.Tensor) -> Iterator[None]:
    """Use the recorded RNG state. Autocast and autograd are off: the graph includes their work."""
    with torch.random.fork_rng(devices=[]), torch.no_grad(), torch.autocast("cpu", enabled=False):
        torch.set_rng_state(random_state)
        yield
