"""`explain`: compile a function only to report on it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from fusewright._options import parse_options
from fusewright._report import Report

if TYPE_CHECKING:
    from torch.fx import GraphModule


def explain(
    fn: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: bool | None = None,
    **options: Any,
) -> Report:
    """Report what fusewright makes of `fn(*args, **kwargs)` under `torch.no_grad`.

    The call is made once, with its side effects, but in PyTorch: so `target` may name one that
    this CPU cannot run. `dynamic` and the options are those of `torch.compile`.
    """
    import torch
    from torch._functorch._aot_autograd.utils import make_boxed_func

    from fusewright import _aot
    from fusewright._compiled_graph import compile_graph
    from fusewright._importer.importer import import_guarded

    checked = parse_options(options)
    report = Report()

    def describe(module: GraphModule, training: bool) -> _aot.Boxed:
        imported = import_guarded(module, training=training)
        report._add(compile_graph(imported, checked, describe=True).report, imported.fallbacks)
        in_pytorch: _aot.Boxed = make_boxed_func(module.forward)
        return in_pytorch

    def backend(module: GraphModule, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        return _aot.trace(module, example_inputs, describe)

    def call() -> Any:
        return fn(*args, **(kwargs or {}))

    # Dynamo keeps compiled code, and the shapes that it has seen, with each code object. A copy of
    # `call` keeps this compilation apart from the user's; after a graph break `fn` has frames of
    # its own, which only newer releases of PyTorch can isolate.
    call.__code__ = call.__code__.replace()
    apart: dict[str, Any] = {}
    if "isolate_recompiles" in inspect.signature(torch.compile).parameters:
        apart["isolate_recompiles"] = True
    with torch.no_grad(), torch._dynamo.config.patch(automatic_dynamic_shapes=False):
        torch.compile(call, backend=backend, dynamic=dynamic, **apart)()
    return report
