"""A function or a module with no typed signature, as `compile` returns it."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any

import torch
from torch import get_default_dtype, is_grad_enabled
from torch.compiler import is_dynamo_compiling

from fusewright._base.errors import InvalidInputError, OverlapError
from fusewright._base.fallback import Warner
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import Watch
from fusewright._frontends.direct.capture import Call
from fusewright._frontends.direct.capture_saving import source_of_trace
from fusewright._frontends.direct.trace_cache import TraceCache
from fusewright._frontends.direct.traces import Trace
from fusewright._frontends.direct.trees import ROLES
from fusewright._loaded.pytorch import native_torch
from fusewright._native import MAIN_ENTRY, flatten
from fusewright._program.numpy_calls import call_on_arrays, has_arrays
from fusewright._program.saving import Savable, save
from fusewright._torch.caller_modes import Modes
from fusewright._torch.private import (
    count_dispatch_modes,
    count_function_modes,
    function_modes,
    is_any_autocast_enabled,
    is_jit_tracing,
)

_flatten = functools.partial(flatten, native_torch(), ROLES)


class CapturedFunction:
    """Call it as you would the original, from any number of threads.

    It is traced at its first call, and again for a call that no trace so far can serve.
    """

    _takes_arrays = True

    def __init__(
        self,
        function: Callable[..., Any],
        options: Options,
        watch: Watch | None,
        warner: Warner | None = None,
    ) -> None:
        if not isinstance(function, torch.nn.Module):
            functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._options, self._watch = function, options, watch
        self._cache = TraceCache(function, options, watch, warner or Warner())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """All in one function, because each further Python frame adds 3% to a small call."""
        if is_dynamo_compiling() or count_dispatch_modes() or is_jit_tracing():
            return self.__wrapped__(*args, **kwargs)  # another tracer must see the ops
        cache = self._cache
        places = cache.places
        volatile = [place.read() for place in places] if places else []
        structure, leaves, containers = _flatten(args, kwargs, volatile)
        is_usual = not (is_any_autocast_enabled() or count_function_modes())
        unusual = None if is_usual else (Modes.current(), *function_modes())  # type: ignore[no-untyped-call]
        key = structure, is_grad_enabled(), get_default_dtype(), unusual
        tried = cache.traces.get(key, ())
        for trace in tried:
            if not trace.admits(leaves) or ((has_changed := trace.has_changed) and has_changed()):
                continue
            if type(trace) is not Trace:
                return trace.run(*args, **kwargs)  # type: ignore[union-attr]
            if trace is not cache.latest:
                cache.prefer(key, trace)
            cache.hits += 1
            try:
                return trace(leaves, containers)
            except InvalidInputError as error:
                if not trace.may_be_stale(error):
                    raise
            except OverlapError as error:
                return cache.after_overlap(error, args, kwargs)

        if self._takes_arrays and has_arrays(args, kwargs):
            return call_on_arrays(self, args, kwargs)
        finish = cache.extend(key, Call(args, kwargs, volatile), leaves, containers, tried, places)
        return finish() if finish else self(*args, **kwargs)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        targets: Sequence[str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Write the trace that served the latest call, as `Program.save` does.

        The file takes every size that the trace does, and refuses those of another branch.
        """
        save({MAIN_ENTRY: self._savable()}, path, targets, metadata)

    def _savable(self) -> Savable:
        if self._cache.latest is None:
            raise InvalidInputError(
                "there is no trace to save: call it first, under torch.no_grad()"
            )
        return Savable(source_of_trace(self.__wrapped__, self._cache.latest), self._options)

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        """It may decorate a method."""
        is_function = isinstance(self.__wrapped__, FunctionType)
        return MethodType(self, owner) if is_function and owner is not None else self

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it is a global, as a function is. Any other copy is traced for itself."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (type(self), (self.__wrapped__, self._options, self._watch))
