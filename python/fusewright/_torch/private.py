"""Every private name of PyTorch that fusewright uses: the list to read against a new release.

The one exception is `_loaded/pytorch.py`.

The imports at the top cost nothing beyond `import torch`. Dynamo, Inductor, AOTAutograd and sympy
take seconds to load, and a saved program needs none of them, so functions import those.
"""

import abc
import contextlib
import copy
import functools
import importlib
import re
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch
from torch import _C
from torch._C import DispatchKey
from torch._decomp import decomposition_table, get_decompositions, meta_table
from torch._ops import HigherOrderOperator, OperatorBase, OpOverload
from torch._prims_common import clone_preserve_strides, suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch._tensor_str import printoptions
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node
from torch.fx._lazy_graph_module import _LazyGraphModule
from torch.testing._comparison import default_tolerances
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from fusewright._loaded.pytorch import disable_current_modes

__all__ = [
    "DispatchKey",
    "FakeTensor",
    "FakeTensorMode",
    "FunctionalTensor",
    "FunctionalTensorMode",
    "HigherOrderOperator",
    "OpOverload",
    "OperatorBase",
    "TorchDispatchMode",
    "clone_preserve_strides",
    "default_tolerances",
    "disable_current_modes",
    "get_decompositions",
    "printoptions",
    "pytree",
    "suggest_memory_format",
]

# Ops, and what the dispatcher knows of them.

assert_async = torch._assert_async
int_mm = torch._int_mm
neg_view = torch._neg_view
sym_sqrt = torch._sym_sqrt  # type: ignore[attr-defined]
tensor_of_symbols = torch._refs.tensor  # `torch.tensor` would ask for their values


def schema(op: OpOverload) -> _C.FunctionSchema:
    return op._schema


def has_kernel(op: OpOverload, key: DispatchKey) -> bool:
    """Whether the op has a C++ kernel. Those registered from Python serve only tracers."""
    name = op.name()
    return _C._dispatch_has_kernel(name) and _C._dispatch_has_kernel_for_dispatch_key(name, key)


def python_rule(op: OpOverload) -> Callable[..., Any] | None:
    """The Python function by which a fake tensor would find the types of the op's results."""
    custom = torch._library.simple_registry.singleton.find(op.name()).fake_impl.kernel
    found: Callable[..., Any] | None = (
        custom
        or meta_table.get(op)
        or getattr(op, "prim_meta_impl", None)
        or decomposition_table.get(op)
    )
    return found


def empty_on_current_gpu() -> Callable[..., torch.Tensor]:
    """Inductor's allocator, which goes past the argument parser and the dispatcher."""
    return _C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined, no-any-return]


def new_wrapper(kind: type[torch.Tensor], tensor_type: Any) -> Any:
    """A tensor with no data, which is asked in Python for its sizes and strides."""
    x = torch.Tensor._make_wrapper_subclass(
        kind,
        (1,),
        dtype=tensor_type.dtype,
        device=tensor_type.device,
        dispatch_sizes_strides_policy="sizes",
    )
    if tensor_type.is_conj or tensor_type.is_neg:
        _C._set_conj(x, tensor_type.is_conj)
        _C._set_neg(x, tensor_type.is_neg)
    return x


def become(x: torch.Tensor, value: torch.Tensor) -> None:
    """Turn a wrapper into a plain tensor, for whatever holds it."""
    with in_plain_eager():
        _C._swap_tensor_impl(x, value.detach())
    x.__class__, x.__dict__ = torch.Tensor, {}


disabled_torch_function = _C._disabled_torch_function_impl


def define_quantized_decomposed_ops() -> None:
    """Register the `quantized_decomposed` ops. Their module is deprecated, and may be absent."""
    with contextlib.suppress(ImportError):
        importlib.import_module("torch.ao.quantization.fx._decomposed")


base_getter = torch.Tensor._base.__get__  # type: ignore[union-attr]
"""What `__torch_function__` is handed for `x._base`."""


def base_of(x: torch.Tensor) -> torch.Tensor | None:
    """The tensor that `x` is a view of."""
    return x._base


VERSION_ATTRIBUTE = "_version"
"""For the bindings, which read the version counters of frozen weights on each call."""


def version_of(x: torch.Tensor) -> int:
    """The version counter. It misses writes through `.data`, and those in inference mode."""
    try:
        return x._version
    except RuntimeError:
        return 0


# Modules.

MODULE_TABLES = ("_parameters", "_buffers", "_modules", "_forward_pre_hooks", "_forward_hooks")


def global_forward_hooks() -> list[dict[int, Any]]:
    return [
        torch.nn.modules.module._global_forward_pre_hooks,
        torch.nn.modules.module._global_forward_hooks,
    ]


# The calling thread's state.

as_on_entry = _C._RestorePythonTLSSnapshot  # type: ignore[attr-defined]
"""Within a dispatch mode: the dispatcher's state as it was when the op was called."""
without_autocast = _C._DisableAutocast


def below_autograd() -> AbstractContextManager[None]:
    keys = _C.DispatchKeySet(DispatchKey.ADInplaceOrView)
    for key in (DispatchKey.AutogradFunctionality, DispatchKey.AutogradOther):
        keys = keys.add(key)
    guard: AbstractContextManager[None] = _C._ExcludeDispatchKeyGuard(keys)
    return guard


@contextlib.contextmanager
def in_plain_eager() -> Iterator[None]:
    """For real ops in the middle of a trace: no modes, no autocast and no gradients."""
    included, excluded = (
        _C.DispatchKeySet(x) for x in (DispatchKey.BackendSelect, DispatchKey.Python)
    )
    for key in (DispatchKey.PythonTLSSnapshot, DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA):
        excluded = excluded.add(key)
    with _C._ForceDispatchKeyGuard(included, excluded), _C.DisableTorchFunction(), torch.no_grad():
        yield


@contextlib.contextmanager
def pushed(mode: TorchDispatchMode) -> Iterator[None]:
    """Enter a mode again from within its own handler, at a tenth of the cost of `with mode`."""
    _C._push_on_torch_dispatch_stack(mode)
    try:
        yield
    finally:
        _C._pop_torch_dispatch_stack(None)


@contextlib.contextmanager
def without_autocast_cache() -> Iterator[None]:
    """A weight's cached cast would be taken for a constant, or a traced one be cached."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


is_any_autocast_enabled = _C._is_any_autocast_enabled
count_dispatch_modes = _C._len_torch_dispatch_stack
count_function_modes = _C._len_torch_function_stack
function_modes = torch.overrides._get_current_function_mode_stack
is_jit_tracing = _C._is_tracing


_ACCESSOR = re.compile(r"(^|_)(get|is|set)_|_enabled$")
# A trace sets these itself, and each call looks at them in any case.
_MODE = re.compile("_grad_enabled|default_dtype|autocast|tracing|torch_function|dispatch")


@functools.cache
def flag_getters() -> dict[Any, Callable[[], Any]]:
    """For each C++ function that may read or write a setting, the one that reads it."""
    named = {
        name: x
        for name, x in vars(_C).items()
        if isinstance(x, BuiltinFunctionType) and _ACCESSOR.search(name) and not _MODE.search(name)
    }
    pairs = ((x, named.get(name.replace("set_", "get_"))) for name, x in named.items())
    return {function: getter for function, getter in pairs if getter} | {
        _C._get_fp32_precision_getter: _fp32_precisions,
        _C._set_fp32_precision_setter: _fp32_precisions,
        torch.default_generator.initial_seed: torch.default_generator.initial_seed,
    }


def _fp32_precisions() -> tuple[str, ...]:
    ops = ("all", "matmul", "conv", "rnn")
    settings = [("generic", "all"), *((x, op) for x in ("cuda", "mkldnn") for op in ops)]
    return tuple(_C._get_fp32_precision_getter(*setting) for setting in settings)


def is_in_backward() -> bool:
    return _C._current_autograd_node() is not None


def claiming_to_compile() -> AbstractContextManager[None]:
    """Make `torch.compiler.is_compiling` true. Older releases have only a flag for that."""
    return getattr(torch.compiler, "_compile_session_context", _with_compiling_flag)()


@contextlib.contextmanager
def _with_compiling_flag() -> Iterator[None]:
    before, torch.compiler._is_compiling_flag = torch.compiler._is_compiling_flag, True
    try:
        yield
    finally:
        torch.compiler._is_compiling_flag = before


@contextlib.contextmanager
def claiming_to_export() -> Iterator[None]:
    before, torch.compiler._is_exporting_flag = torch.compiler._is_exporting_flag, True
    try:
        yield
    finally:
        torch.compiler._is_exporting_flag = before


# Functionalization.


def has_changed_data(x: FunctionalTensor) -> bool:
    from torch._functorch._aot_autograd import functional_utils

    functional_utils.sync_functional_tensor(x)  # a write through a view may still be pending
    return functional_utils.has_data_mutation(x)


# Symbolic sizes.

SIZE_VALIDATORS = {"_verify_batch_size", "_verify_spatial_size"}
"""Functions of `torch.nn.functional` that ask about a size only in order to raise an error."""

SIZE_OPERATORS = {"binary_magic_impl", "rbinary_magic_impl"}
"""The functions behind a SymInt's binary operators."""


def size_functions() -> ModuleType:
    """The sympy functions in PyTorch's sizes: FloorDiv, Mod, Max and so on."""
    from torch.utils._sympy import functions

    return functions


def symbolic_math() -> dict[str, Callable[..., Any]]:
    """The functions of `math` that have a version for symbolic floats, by name."""
    names = ("acos", "asin", "atan", "cos", "cosh", "log2", "sin", "sinh", "tan", "tanh")
    return {name: getattr(torch, f"_sym_{name}") for name in names}


def constant_source(name: str) -> Any:
    """A ShapeEnv wants to be told where each new symbol comes from."""
    from torch._dynamo.source import ConstantSource

    return ConstantSource(name)


# Dynamo.


def dynamo_lock() -> "threading.RLock | None":
    """None until Dynamo is imported."""
    return getattr(sys.modules.get("torch._dynamo.convert_frame"), "compile_lock", None)


def without_dynamo() -> AbstractContextManager[None]:
    """It would skip, for good, each function that it met under a dispatch mode."""
    return torch.compiler.set_stance("force_eager") if dynamo_lock() else contextlib.nullcontext()


def between_graphs(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `torch.compiler.disable`, but it imports Dynamo only when it is called."""
    disabled: Callable[..., Any] = torch._disable_dynamo(function)  # type: ignore[attr-defined]
    return disabled


def dynamo_settings(**settings: object) -> AbstractContextManager[None]:
    from torch._dynamo import config

    patch: AbstractContextManager[None] = config.patch(settings)
    return patch


def _current_frame() -> Any:
    """None if a back end is called by something other than Dynamo."""
    from torch._dynamo.symbolic_convert import tls

    return getattr(tls, "current_tx", None)


def guard_on(setting: Callable[[], str]) -> None:
    """Have the frame that is being compiled ask a global function for the same answer each time."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource, CallFunctionNoArgsSource

    if frame := _current_frame():
        getter = AttrSource(frame.import_source(setting.__module__), setting.__name__)
        install_guard(CallFunctionNoArgsSource(getter).make_guard(GuardBuilder.EQUALS_MATCH))


def omit_profiler_markers() -> None:
    """Keep the frame that is being compiled from timing its own preamble for the profiler.

    Those two calls run whether or not a profiler does, and take a quarter of a small call.
    """
    if frame := _current_frame():
        stack = contextlib.ExitStack()
        stack.enter_context(dynamo_settings(record_runtime_overhead=False))
        frame.output.add_cleanup_hook(stack.close)


def is_dynamo_error(error: object) -> bool:
    from torch._dynamo.exc import TorchDynamoException

    return isinstance(error, TorchDynamoException)


# `aot_compile`.


def is_precompiling() -> bool:
    """Whether AOTAutograd is told to cache the result, which works only for Inductor."""
    from torch._functorch import config

    return bool(config.bundled_autograd_cache)


def without_autograd_cache() -> AbstractContextManager[None]:
    from torch._functorch import config

    settings = ("bundled_autograd_cache", "force_autograd_cache", "strict_autograd_cache")
    patch: AbstractContextManager[None] = config.patch(dict.fromkeys(settings, False))
    return patch


def serializable_callable() -> abc.ABCMeta:
    from torch._dynamo.aot_compile_types import SerializableCallable

    return SerializableCallable


def pickled_graph(module: GraphModule) -> bytes:
    """Dynamo's graph, with its inputs' fake tensors and the source lines."""
    from torch.fx._graph_pickler import GraphPickler, Options

    examples = [node.meta["example_value"] for node in module.graph.find_nodes(op="placeholder")]
    # A Python float comes in a tensor, which pickles without the float's symbol.
    floats = [getattr(x, "item_memo", None) for x in examples]
    module = copy.deepcopy(module)
    for part in module.modules():
        for node in part.graph.nodes if isinstance(part, GraphModule) else ():
            node.meta = {"stack_trace": node.stack_trace}
    return GraphPickler.dumps((module, examples, floats), Options(ops_filter=None))


@contextlib.contextmanager
def tracing_unpickled_graph(data: bytes) -> Iterator[tuple[GraphModule, list[Any]]]:
    """The graph and its example inputs, in the context in which Dynamo calls a back end."""
    from torch._guards import TracingContext, tracing
    from torch.fx._graph_pickler import GraphPickler
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    mode = FakeTensorMode(shape_env=ShapeEnv())
    loaded: Any = GraphPickler.loads(data, mode)
    module, examples, floats = loaded
    module.recompile()
    for x, number in zip(examples, floats, strict=True):
        if number is not None:
            x.item_memo = number
    with without_autograd_cache(), tracing(TracingContext(mode)):
        yield module, examples


# AOTAutograd. It calls a function with one list of arguments if its `_boxed_call` is true.


def aot_autograd(**settings: Any) -> Callable[..., Callable[..., Any]]:
    from torch._dynamo.backends import common

    return common.aot_autograd(**settings)


def _forward_metadata() -> Any:
    from torch._guards import TracingContext

    return TracingContext.get().fw_metadata


def state_positions() -> list[int]:
    """The positions of the parameters and buffers among the inputs of the graph being compiled."""
    return list(_forward_metadata().static_input_indices)


def forward_results() -> tuple[dict[int, int], int]:
    """What comes ahead of the saved tensors, among the results of the graph being compiled.

    For each result that AOTAutograd will copy into an input, that input's position; and the count.
    """
    metadata = _forward_metadata()
    tokens = len(metadata.tokens)  # they lead both the inputs and the results
    copied = [tokens + position for position in metadata.mutated_inp_runtime_indices]
    return dict(enumerate(copied, tokens)), tokens + metadata.num_forward_returns


def is_unwrapped(graph: GraphModule, examples: Sequence[Any]) -> bool:
    """Whether AOTAutograd will do no more than pass on this graph's arguments and results."""
    from torch._functorch._aot_autograd.descriptors import PlainAOTInput, PlainAOTOutput

    metadata = _forward_metadata()
    inputs = [node.meta.get("desc") for node in graph.graph.find_nodes(op="placeholder")]
    outputs = graph.graph.output_node().meta.get("desc")
    return (
        inputs == [PlainAOTInput(i) for i in range(len(examples))]
        and outputs == [PlainAOTOutput(i) for i in range(metadata.num_outputs)]
        and not metadata.num_outputs_aliased
        and not metadata.dynamic_outputs
        and not getattr(metadata, "act_input_indices", None)  # collectives to wait for
        and metadata.grad_enabled_mutation is None
    )


def stands_for_several_inputs(placeholder: Node) -> bool:
    """Inputs that overlap, one of which is changed, reach the graph as one base tensor."""
    from torch._functorch._aot_autograd import descriptors

    bases = descriptors.SyntheticBaseAOTInput, descriptors.ViewBaseAOTInput
    return isinstance(placeholder.meta.get("desc"), bases)


def min_cut_partition(
    joint: GraphModule, inputs: Any, merges_duplicates: bool, **how: Any
) -> tuple[GraphModule, GraphModule]:
    from torch._functorch import config, partitioners

    with config.patch(cse=config.cse and merges_duplicates):
        return partitioners.min_cut_rematerialization_partition(joint, inputs, **how)


def may_be_merged(node: Node) -> bool:
    """Whether the partitioner may merge equal calls: it does unless it lists the op as random."""
    from torch._functorch import compile_utils

    return compile_utils.get_aten_target(node) not in compile_utils.rand_ops


def must_recompute(node: Node) -> bool:
    from torch._functorch import partitioners

    return partitioners.must_recompute(node)


# Export and FX.


def is_composite_for_export(op: OperatorBase) -> bool:
    """Whether the op has a CompositeImplicitAutograd kernel, in C++ or in Python."""
    from torch._export.utils import _is_cia_op

    return _is_cia_op(op)


def exported_programs_in(archive: str | Path) -> dict[str, ExportedProgram]:
    """`torch.export.load` only logs the cause of a failure, whereas this raises it."""
    from torch.export.pt2_archive._package import load_pt2

    return load_pt2(str(archive)).exported_programs


def guards_as_text(exported: ExportedProgram) -> list[str]:
    return exported._guards_code


def with_copied_graph(exported: ExportedProgram) -> ExportedProgram:
    other = copy.copy(exported)
    other._graph_module = copy.deepcopy(exported.graph_module)
    other._constants = dict(exported.constants)
    return other


def with_copied_state(exported: ExportedProgram, memo: dict[int, Any]) -> ExportedProgram:
    """An exported program with the same graph and deep copies of its tensors."""
    other = copy.copy(exported)
    other._state_dict = copy.deepcopy(exported.state_dict, memo)
    other._constants = copy.deepcopy(exported.constants, memo)
    return other


def lazy_graph_module(attributes: dict[str, Any], graph: Graph) -> GraphModule:
    """Its Python code is generated only if it is needed."""
    root = torch.nn.Module()
    for name, value in attributes.items():
        setattr(root, name, value)
    return _LazyGraphModule(root, graph)


def rename(node: Node, name: str) -> None:
    """Unlike an assignment, this keeps the graph's names distinct and valid."""
    node._rename(name)
