"""A `torch.compile` that neither uses nor disturbs the user's own."""

import inspect
from collections.abc import Callable
from typing import Any

import torch


def compile_apart(
    fn: Callable[..., Any],
    backend: Callable[..., Any] | str,
    dynamic: bool | None,
    options: dict[str, Any] | None = None,
) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    # Dynamo keeps compiled code, and the shapes that it has seen, with each code object. A copy of
    # `call` keeps this compilation apart from the user's; after a graph break `fn` has frames of
    # its own, which only newer releases of PyTorch can isolate.
    call.__code__ = call.__code__.replace()
    apart: dict[str, Any] = {}
    if "isolate_recompiles" in inspect.signature(torch.compile).parameters:
        apart["isolate_recompiles"] = True
    return torch.compile(call, backend=backend, dynamic=dynamic, options=options, **apart)
