"""An imported graph, compiled, and the path that every call of it takes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from torch.fx import GraphModule

from fusewright import _native
from fusewright._base.disk_cache import disk_cache
from fusewright._base.errors import OverlapError
from fusewright._base.fallback import Fallback, Warner, forbid
from fusewright._base.options import Options
from fusewright._base.stats import count_compile
from fusewright._engine.constants import narrowest_dtypes
from fusewright._engine.executable import load
from fusewright._engine.freezing import FrozenProgram
from fusewright._fx.importer import ImportedGraph, Role
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.cuda import native_target
from fusewright._torch.shared_memory import find_overlap

# AOTAutograd's calling convention: one list of arguments, and a true attribute `_boxed_call`.
Boxed: TypeAlias = Callable[[list[Any]], Sequence[Any]]
# Wraps each compiled graph, as `verify` does to compare its calls with eager's.
Watch: TypeAlias = Callable[[Boxed, GraphModule, Role], Boxed]


@with_compile_lock
def compile_graph(
    imported: ImportedGraph,
    options: Options,
    *,
    describe: bool = False,
    for_file: _native.Target | None = None,
    frozen: Mapping[int, str] | None = None,
) -> tuple[_native.Compilation, list[Fallback]]:
    """Compile, and list the fallbacks. In a file, a rule's call to a custom op is one too.

    `frozen` has the narrowest dtype of each input that never changes, by its number.
    """
    if not options.fallback:
        forbid(imported.fallbacks)
    rules = _matchable(imported, options)
    compilation = _native.compile(
        imported.graph,
        for_file or native_target(options.target, imported.device.torch_device),
        options.disable,
        [rule.parts for rule in rules],
        options.streams,
        imported.sizes.example() if describe else None,
        disk_cache(),
        frozen or {},
        ignores_padding=options.padding == "ignore" and imported.role is Role.INFERENCE,
        hides_source=for_file is not None,
        example=imported.sizes.example(),
        precision=options.precision,
    )
    calls = [call for rule in rules for call in rule.calls]
    from_rules = [call for call in calls if for_file or call.source.op.startswith("aten.")]
    if not options.fallback:
        forbid(from_rules)
    return compilation, imported.fallbacks + from_rules


def _matchable(imported: ImportedGraph, options: Options) -> list[Any]:
    if not options.rules:
        return []
    from fusewright._rules.matching import Matchable  # it imports sympy

    return [Matchable(r, imported.callees) for r in options.rules if r.name not in options.disable]


def describe_graph(
    imported: ImportedGraph, options: Options, arguments: Sequence[Any]
) -> tuple[_native.Compilation, list[Fallback]]:
    """Compile with the whole report. Only the parameters and buffers of `arguments` are read."""
    numbers = imported.freezable if options.freeze else []
    weights = {number: arguments[imported.inputs.positions[number]] for number in numbers}
    frozen = narrowest_dtypes(weights, numbers)
    return compile_graph(imported, options, describe=True, frozen=frozen)


def _compile_and_load(
    imported: ImportedGraph,
    options: Options,
    warner: Warner,
    size_names: Sequence[str],
    frozen: Mapping[int, str] | None = None,
) -> tuple[_native.Compilation, _native.Executable]:
    compilation, fallbacks = compile_graph(imported, options, frozen=frozen)
    for fallback in fallbacks:
        warner.warn(fallback)
    report = compilation.report
    count_compile(report.kernels_compiled, report.cache_hits, len(fallbacks))
    return compilation, load(compilation, size_names, imported.device.torch_device)


class CompiledGraph:
    """A graph with frozen inputs is compiled at its first call, since their values matter."""

    def __init__(
        self,
        imported: ImportedGraph,
        options: Options,
        warner: Warner,
        size_names: Sequence[str] = (),
    ) -> None:
        compile_ = partial(_compile_and_load, imported, options, warner, size_names)
        frozen = imported.freezable if options.freeze else []
        self.executable = FrozenProgram(frozen, compile_) if frozen else compile_()[1]

        # On the instance, because AOTAutograd's wrappers copy only its __dict__.
        self._boxed_call = True
        self._inputs = imported.inputs
        self._callees = imported.callees
        self._epilogue = imported.epilogue
        self._may_overlap = imported.may_overlap

    def native_call(self) -> Callable[..., Sequence[Any]] | None:
        """A call with unboxed arguments that runs no Python, if the graph needs none."""
        inputs, executable = self._inputs, self.executable
        needs_python = self._callees or self._epilogue or self._may_overlap or inputs.converts
        if needs_python or isinstance(executable, FrozenProgram):
            return None
        positions = _native.Positions(inputs.positions, inputs.size_positions)
        return partial(executable.run_guarded, positions)

    def __call__(self, arguments: list[Any]) -> Sequence[Any]:
        if self._may_overlap and find_overlap(arguments, self._may_overlap):
            raise OverlapError("it changes an input whose memory overlaps that of another")
        tensors, sizes = self._inputs(arguments)
        kept = self._epilogue.keep(arguments) if self._epilogue else []
        arguments.clear()  # so that a saved tensor is freed when the Program lets go of it
        outputs = self.executable.run(tensors, sizes, self._callees)
        return self._epilogue(kept, outputs) if self._epilogue else outputs
