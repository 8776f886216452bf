"""A captured call, compiled, with the guards that say which other calls it serves."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, TypeAlias

import torch

from fusewright._base.errors import BrokenAssumptionError, InvalidInputError
from fusewright._base.fallback import Warner
from fusewright._base.options import Options, as_run
from fusewright._engine.compiled_graph import Boxed, CompiledGraph, Watch
from fusewright._frontends.direct.capture import Capture
from fusewright._frontends.direct.outcome import OUTPUT
from fusewright._fx.importer import Role, import_guarded
from fusewright._fx.state import mark_state
from fusewright._program.snapshot import Snapshot
from fusewright._torch.caller_modes import plain_inference

_REQUIRES_GRAD = attrgetter("requires_grad")


class Compiled:
    """A graph's code. Traces that record equal graphs share it, whatever their guards."""

    @plain_inference()
    def __init__(
        self, capture: Capture, options: Options, warner: Warner, watch: Watch | None
    ) -> None:
        functional, options = capture.functional, as_run(options)
        mark_state(functional.module.graph, range(len(functional.state)))
        imported = import_guarded(
            functional.module,
            role=Role.INFERENCE,
            eager_random=options.eager_random,
            target=options.target,
            may_fall_back=options.fallback,
        )
        if capture.has_checks or imported.callees:  # another trace may have to start the call again
            options = replace(options, disable=[*options.disable, "update_in_place"])
        graph = CompiledGraph(imported, options, warner)
        self.typed_positions = frozenset(imported.inputs.positions)
        self._mutated = functional.mutated
        self._boxed: Boxed = watch(graph, functional.module, Role.INFERENCE) if watch else graph
        native = None if watch or functional.mutated else graph.native_call()
        self.run: Callable[..., Sequence[Any]] = native or self._run_boxed

    def _run_boxed(self, *inputs: Any) -> Sequence[Any]:
        with torch.no_grad():
            outputs = self._boxed([*inputs])
        if self._mutated:
            torch.autograd.graph.increment_version([inputs[i] for i in self._mutated])
        return outputs


class Trace:
    """Call it with the leaves and the containers of arguments that it `admits`."""

    def __init__(
        self, capture: Capture, compiled: Compiled, snapshot: Snapshot, leaves: Sequence[Any]
    ) -> None:
        self.capture, self.snapshot = capture, snapshot
        self.admits: Callable[[list[Any]], bool] = capture.size_guards().admit
        if attributes_hold := _attributes_guard(leaves, snapshot):
            sizes_hold = self.admits
            self.admits = lambda leaves: sizes_hold(leaves) and attributes_hold(leaves)
        self._run, self._state = compiled.run, capture.functional.state
        self._outcome, self._positions = capture.outcome, capture.positions
        self._takes_all = len(self._positions) == len(leaves) and float not in map(type, leaves)
        self._is_one_output = not capture.outcome.steps and capture.outcome.result == (OUTPUT, 0)

        snapshot.watch_types(x for i, x in enumerate(self._state) if i in compiled.typed_positions)
        is_learning = torch.is_grad_enabled()
        self.has_changed = _either(
            snapshot.has_changed,
            _gradients_guard([x for x in self._state if is_learning and not x.requires_grad]),
        )

    def __call__(self, leaves: list[Any], containers: list[Any]) -> Any:
        inputs = leaves if self._takes_all else [_as_input(leaves[i]) for i in self._positions]
        outputs = self._run(*self._state, *inputs)
        return outputs[0] if self._is_one_output else self._outcome(outputs, leaves, containers)

    def may_be_stale(self, error: InvalidInputError) -> bool:
        """Whether another trace might serve a call that raised this."""
        is_broken = isinstance(error, BrokenAssumptionError)
        return is_broken or self.capture.has_checks or self.snapshot.has_retyped_tensors()


class Detour:
    """In a trace's place, for calls that run in PyTorch."""

    def __init__(
        self, run: Callable[..., Any], snapshot: Snapshot, learner: torch.Tensor | None = None
    ) -> None:
        """It holds while the snapshot does, and `learner` requires grad."""
        self.run, self.snapshot = run, snapshot
        has_stopped = None if learner is None else lambda: not learner.requires_grad
        self.has_changed = _either(snapshot.has_changed, has_stopped)

    def admits(self, leaves: list[Any]) -> bool:
        return True


_Guard: TypeAlias = Callable[[], bool] | None


def _either(first: _Guard, *others: _Guard) -> _Guard:
    rest = _either(*others) if others else None
    return (lambda: first() or rest()) if first and rest else first or rest


def _gradients_guard(frozen: list[torch.Tensor]) -> _Guard:
    return (lambda: any(map(_REQUIRES_GRAD, frozen))) if frozen else None


def _attributes_guard(
    examples: Sequence[Any], snapshot: Snapshot
) -> Callable[[Sequence[Any]], bool] | None:
    """For what Python code has set on the arguments' tensors, if the function may look."""
    positions = [i for i, x in enumerate(examples) if isinstance(x, torch.Tensor)]
    names = snapshot.names

    def named(leaves: Sequence[Any]) -> list[tuple[int, str, Any]]:
        return [
            (i, key, x) for i in positions for key, x in vars(leaves[i]).items() if key in names
        ]

    def hold(leaves: Sequence[Any]) -> bool:
        now = named(leaves)
        pairs = zip(now, before, strict=True)
        return len(now) == len(before) and all(a[:2] == b[:2] and a[2] is b[2] for a, b in pairs)

    before = named(examples)
    return hold if before or not snapshot.local_names.isdisjoint(("getattr", "hasattr")) else None


def _as_input(leaf: Any) -> Any:
    is_float = type(leaf) is float
    return torch.scalar_tensor(leaf, dtype=torch.float64, device="cpu") if is_float else leaf
