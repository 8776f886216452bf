"""One overload of a typed function as a functional ATen graph."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.overrides import TorchFunctionMode

from fusewright._base.errors import Error, InvalidInputError, UnsupportedError
from fusewright._base.targets import is_cuda
from fusewright._frontends.direct.arguments import TypedArguments
from fusewright._frontends.direct.indexing import SymbolicIndexing
from fusewright._frontends.direct.lines import line_of
from fusewright._frontends.direct.parameters import DTypes, Parameters
from fusewright._frontends.direct.reachable import Reachable
from fusewright._frontends.direct.recorder import Captured, Recorder
from fusewright._frontends.direct.signature import Formula, Tensor
from fusewright._frontends.direct.slicing import fake_mode_for
from fusewright._frontends.direct.symbols import Symbols
from fusewright._fx.decompositions import DECOMPOSITIONS
from fusewright._lowerings.registry import aten
from fusewright._program.functional import Functional, rebased
from fusewright._program.source import Source
from fusewright._torch import cuda
from fusewright._torch.device import CPU
from fusewright._torch.private import (
    FakeTensorMode,
    FunctionalTensor,
    below_autograd,
    claiming_to_compile,
    functionalizing,
    has_changed_data,
    has_changed_layout,
    pytree,
    rename,
)

_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)
_RETURNABLE = (torch.Tensor, *_NUMBERS, str, torch.dtype, torch.device, type(None))
_DATA: Any = torch.Tensor.data


@dataclass(frozen=True)
class Overload:
    function: Callable[..., Any]
    parameters: Parameters
    dtypes: DTypes
    target: str

    def trace(self) -> Source:
        return _trace(self.function, self.parameters, self.dtypes, self.target)

    def __deepcopy__(self, memo: dict[int, Any]) -> Overload:
        return replace(self, function=copy.deepcopy(self.function, memo))


def _trace(
    function: Callable[..., Any], parameters: Parameters, overload: DTypes, target: str
) -> Source:
    device = cuda.current_device() if is_cuda(target) else CPU.torch_device
    reachable, run = Reachable(function), _Run(function, parameters, device)
    try:
        with _as_a_compiler(), _without_logged_errors():
            tracer = make_fx(lambda *inputs: run(inputs), DECOMPOSITIONS, "symbolic")
            module = tracer(*run.examples(overload))
    finally:
        assigned = reachable.take_back_traced_values()
    if assigned:
        raise UnsupportedError(
            f"the function assigns to {', '.join(assigned)}, which a Program cannot repeat: "
            "return the value, or change an existing tensor in place"
        )

    _write_back(module, run.mutated)
    run.symbols.settle(module)
    module.graph.eliminate_dead_code()
    state_names = _state_names(run.state, reachable)
    for x, name in zip(run.state, state_names, strict=True):
        if name != x.node.name:
            rename(x.node, name)  # run-time errors quote this name
    module.recompile()
    user_inputs = module.graph.find_nodes(op="placeholder")[len(run.state) :]
    functional = Functional(
        module,
        [x.tensor for x in run.state],
        state_names,
        user_inputs,
        run.mutated,
    )
    arguments = TypedArguments(parameters, user_inputs)
    return Source(functional, arguments, run.out_spec, run.symbols.declare)


class _Run:
    """The functionalized function: it returns its results, then the mutated inputs' new values."""

    def __init__(
        self, function: Callable[..., Any], parameters: Parameters, device: torch.device
    ) -> None:
        self._function, self._parameters, self._device = function, parameters, device
        self.symbols = Symbols()
        self._fake_mode = fake_mode_for(self.symbols)
        self.state: list[Captured] = []
        self.mutated: list[int] = []
        self.out_spec: Any = None

    def examples(self, overload: DTypes) -> Iterator[Any]:
        dtypes = self._parameters.dtypes_in(overload)
        for name, kind in self._parameters.inputs.items():
            if isinstance(kind, Tensor):
                yield self._empty([*map(self.symbols.size, kind.shape)], dtypes[name], self._device)
            elif isinstance(kind, Formula):
                size = self.symbols.size(kind)
                yield self.symbols.integer(name, size, size) if isinstance(size, int) else size
            elif kind is float:
                yield self._empty([], torch.float64, CPU.torch_device)
            else:
                yield self.symbols.integer(name)

    def _empty(
        self, shape: Sequence[Any], dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        with self._fake_mode:
            return torch.empty(shape, dtype=dtype, device=device)

    def __call__(self, examples: Sequence[Any]) -> list[Any]:
        recorder = Recorder(self._fake_mode, self.symbols)
        with functionalizing():
            inputs = pytree.tree_map_only(torch.Tensor, FunctionalTensor.to_functional, examples)
            with self._explaining(recorder), below_autograd(), recorder:
                returned = self._run_traced(inputs)
            for check in recorder.write_checks:
                check()
            results, self.out_spec = _flatten(returned)
            results = pytree.tree_map_only(torch.Tensor, recorder.traced, results)
            self.state = list(recorder.captured.values())
            inputs = [*(x.traced for x in self.state), *inputs]
            self.mutated = [i for i, x in enumerate(inputs) if _is_mutated(x)]
            return [*map(_unwrapped, [*results, *(inputs[i] for i in self.mutated)])]

    def _run_traced(self, inputs: Sequence[Any]) -> Any:
        values = dict(zip(self._parameters.inputs, inputs, strict=True))
        for name, kind in self._parameters.inputs.items():
            if kind is float:
                values[name] = values[name].item()
                self.symbols.name(values[name], name)
            elif isinstance(kind, Formula) and kind.dim.min == kind.dim.max:
                values[name] = self.symbols.size(kind)
        with SymbolicIndexing(), _NoAssignedData():
            return self._parameters.call(self._function, values)

    @contextmanager
    def _explaining(self, recorder: Recorder) -> Iterator[None]:
        """Reword PyTorch's errors in the signature's terms. The user's own errors pass through."""
        try:
            yield
        except GuardOnDataDependentSymNode as error:
            raise self.symbols.undecided(error) from None
        except Exception as error:
            failure, op = recorder.failed_op or (None, None)
            if error is not failure or isinstance(error, Error):
                raise
            reason = self.symbols.spelled(error).partition("\n")[0]
            raise InvalidInputError(f"{op}: {reason}\n  at {line_of(error)}") from error


class _NoAssignedData(TorchFunctionMode):
    """An assignment to `.data` runs no op, so the trace would miss it.

    `x.data += y` is allowed, since it assigns what it has just read and changed in place.
    """

    def __init__(self) -> None:
        super().__init__()
        self._reads: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __torch_function__(
        self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None
    ) -> Any:
        if func == _DATA.__get__:
            self._reads.append((args[0], data := func(*args)))
            return data
        if (
            func == _DATA.__set__
            and isinstance(args[0], FunctionalTensor)
            and not self._keeps(*args)
        ):
            raise UnsupportedError(
                "the function assigns to a tensor's .data, which cannot be traced: use copy_"
            )
        return func(*args, **(kwargs or {}))

    def _keeps(self, x: torch.Tensor, value: torch.Tensor) -> bool:
        return value is x or any(x is owner and value is data for owner, data in self._reads)


@contextmanager
def _as_a_compiler() -> Iterator[None]:
    """Make `is_compiling` true, so that libraries skip their data-dependent branches.

    Dynamo stays disabled, because it would permanently skip any function that it met here, such as
    the one behind `torch.cond`.
    """
    with claiming_to_compile(), torch.compiler.set_stance("force_eager"):
        yield


@contextmanager
def _without_logged_errors() -> Iterator[None]:
    """Suppress the traceback that PyTorch logs before it raises an op's error."""
    log = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


def _flatten(returned: Any) -> tuple[list[Any], Any]:
    leaves, spec = pytree.tree_flatten(pytree.tree_map_only(torch.Size, tuple, returned))
    for leaf in leaves:
        if not isinstance(leaf, _RETURNABLE):
            raise UnsupportedError(
                f"the function returns a {type(leaf).__name__}, expected tensors and numbers, "
                "or containers of them that are registered as pytrees"
            )
    return leaves, spec


def _is_mutated(x: object) -> bool:
    if not isinstance(x, FunctionalTensor):
        return False
    if has_changed_layout(x):
        raise UnsupportedError(
            "the function changes the shape or the strides of an input in place: "
            "use the op that returns a view"
        )
    return has_changed_data(x)


def _unwrapped(x: object) -> object:
    return x.from_functional() if isinstance(x, FunctionalTensor) else x


def _write_back(module: GraphModule, mutated: Sequence[int]) -> None:
    """Turn the last outputs into copies to the inputs at these positions."""
    graph = module.graph
    inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
    returned: Any = output.args[0]
    count = len(returned) - len(mutated)
    copies: dict[Node, Node] = {}
    with graph.inserting_before(output):
        for position, value in zip(mutated, returned[count:], strict=True):
            copies[value] = graph.call_function(aten.copy_.default, (inputs[position], value))
            copies[value].meta["val"] = inputs[position].meta["val"]
        output.args = (tuple(rebased(result, copies) for result in returned[:count]),)


def _state_names(state: Sequence[Captured], reachable: Reachable) -> list[str]:
    names: dict[str, None] = {}
    for x in state:
        name = reachable.name(x.tensor)
        names[name if name and name not in names else x.node.name] = None
    return list(names)
