"""A Program's compilations: one for each state of what tracing reads besides the arguments.

That is the default dtype, and for a typed function autocast and the values that it can reach.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import get_default_dtype
from torch.compiler import is_dynamo_compiling

from fusewright._base.errors import (
    BrokenAssumptionError,
    Error,
    InvalidInputError,
    UnsupportedError,
)
from fusewright._base.fallback import Warner
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import Watch, describe_graph
from fusewright._loaded.pytorch import is_being_recorded
from fusewright._program import saving
from fusewright._program.noticed import Noticed
from fusewright._program.numpy_calls import call_on_arrays, has_arrays
from fusewright._program.reach import Reach
from fusewright._program.runner import Runner
from fusewright._program.snapshot import Snapshot
from fusewright._program.source import Source
from fusewright._report.findings import Findings
from fusewright._report.text import render_kernels
from fusewright._torch.caller_modes import autocast_dtypes, plain_inference
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.private import between_graphs, is_any_autocast_enabled

_MOST_VERSIONS = 8


class Subject(Protocol):
    """What is compiled: an export or an overload. Its deep copy has weights of its own."""

    @property
    def function(self) -> Callable[..., Any] | None:
        """The Python code that tracing runs."""

    def trace(self, noticed: Noticed) -> Source: ...


@dataclass(frozen=True, slots=True)
class _Version:
    runner: Runner
    default_dtype: torch.dtype
    autocast: Hashable
    snapshot: Snapshot

    def __post_init__(self) -> None:
        self.snapshot.watch_types(self.runner.source.functional.state)

    def rebound(self, now: Snapshot) -> _Version | None:
        """This version on the tensors that replaced its own. None unless all were graph inputs."""
        pairs = zip(self.snapshot.tensors, now.tensors, strict=True)
        new = {id(before): after for before, after in pairs if before is not after}
        state = self.runner.source.functional.state
        if not new.keys() <= set(map(id, state)):
            return None
        runner = self.runner.with_state([new.get(id(x), x) for x in state]) if new else self.runner
        return _Version(runner, self.default_dtype, self.autocast, now)


class Versions:
    def __init__(self, subject: Subject, options: Options, watch: Watch | None) -> None:
        self._subject, self._options, self._watch = subject, options, watch
        self._warner, self._noticed = Warner(), Noticed()
        self._kept: dict[Hashable, _Version] = {}
        """The least recently used comes first."""
        self._latest: _Version | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Versions:
        """The copy compiles at its first call: a model that holds it is still being copied."""
        return Versions(copy.deepcopy(self._subject, memo), self._options, self._watch)

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], may_be_traced: bool) -> Any:
        """All in one function, because each further Python frame adds 3% to a small call."""
        if may_be_traced:
            if is_dynamo_compiling():
                return _call_between_graphs(self, args, kwargs, False)
            if is_being_recorded():
                raise UnsupportedError("PyTorch cannot trace through a Program")
        version = self._latest
        if (
            version is None
            or version.default_dtype is not get_default_dtype()
            or (
                (version.autocast or is_any_autocast_enabled())
                and version.autocast != self._autocast()
            )
            or ((has_changed := version.snapshot.has_changed) and has_changed())
        ):
            version = self._refresh()
        runner = version.runner
        shortcut, rebuild = runner.shortcut, runner.rebuild  # faster than calling them as methods
        try:
            if shortcut and not kwargs and (results := shortcut(args)) is not None:
                return rebuild(results)
        except BrokenAssumptionError:
            pass
        except InvalidInputError as refusal:
            return self._retyped(refusal, version).call(args, kwargs)
        try:
            return runner.call(args, kwargs)
        except InvalidInputError as refusal:
            if has_arrays(args, kwargs):
                return call_on_arrays(
                    lambda *given, **named: self.call(given, named, False), args, kwargs
                )
            return self._retyped(refusal, version).call(args, kwargs)

    def _retyped(self, refusal: InvalidInputError, version: _Version) -> Runner:
        """A runner for weights whose types have changed, or else `refusal` again.

        `Module.to` keeps each parameter's identity, so only the runtime's checks notice it.
        """
        if not version.snapshot.has_retyped_tensors():
            raise refusal
        try:
            return self.current()
        except Error as cause:
            raise refusal from cause

    def compiled(self) -> Versions:
        self._refresh()
        return self

    def current(self) -> Runner:
        return self._refresh().runner

    def kernels_as_text(self) -> str:
        runner, findings = self.current(), Findings()
        state = runner.source.functional.state
        compilation, fallbacks = describe_graph(runner.imported, runner.options, state)
        findings._add(compilation.report, fallbacks)
        return render_kernels(findings) or "no kernels"

    def savable(self) -> saving.Savable:
        return saving.Savable(self.current().source, self._options)

    @with_compile_lock
    def _refresh(self) -> _Version:
        now = self._snapshot()
        known = self._kept.get((get_default_dtype(), self._autocast(), now.fingerprint))
        version = (known and known.rebound(now)) or self._compile()
        key = version.default_dtype, version.autocast, version.snapshot.fingerprint
        alive = version.snapshot.tensors
        # A version that has other tensors would keep a model's former weights in memory.
        others = [
            (other, x)
            for other, x in self._kept.items()
            if other != key and set(map(id, x.snapshot.tensors)) <= set(map(id, alive))
        ]
        self._kept, self._latest = dict([*others, (key, version)][-_MOST_VERSIONS:]), version
        return version

    def _compile(self) -> _Version:
        with plain_inference(keeps_autocast=bool(self._autocast())):
            source = self._subject.trace(self._noticed)
        with plain_inference():
            runner = Runner(source, self._options, self._warner, self._watch)
        # After the trace, so that the function's own side effects do not count as changes.
        return _Version(runner, get_default_dtype(), self._autocast(), self._snapshot())

    def _snapshot(self) -> Snapshot:
        return Snapshot(Reach(self._subject.function, noticed=self._noticed))

    def _autocast(self) -> Hashable:
        """An export has its casts already."""
        is_cast = self._subject.function is not None and is_any_autocast_enabled()
        return autocast_dtypes() if is_cast else None


_call_between_graphs = between_graphs(Versions.call)
