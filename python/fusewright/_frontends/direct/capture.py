"""Tracing one call of a function that declares nothing. Its example answers every question."""

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from fusewright import _native
from fusewright._frontends.direct.impurity import call_if_pure, guarded_next
from fusewright._frontends.direct.outcome import Outcome, OutcomeBuilder
from fusewright._frontends.direct.side_effects import Baseline, Change, line_naming
from fusewright._frontends.direct.sources import functional_of
from fusewright._frontends.direct.trees import Mirror
from fusewright._loaded.pytorch import native_torch
from fusewright._lowerings.shapes import Size
from fusewright._program.functional import Functional
from fusewright._program.places import Place
from fusewright._program.reach import Reach
from fusewright._torch.caller_modes import Modes
from fusewright._tracer import layouts
from fusewright._tracer.layouts import TensorType
from fusewright._tracer.lines import line_of
from fusewright._tracer.refusals import Failed, RecordsGradients, Untraceable
from fusewright._tracer.session import Session
from fusewright._tracer.symbols import GuardedSymbols

_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    volatile: list[Any]
    """The values in the places that the function, or its caller, keeps rebinding."""


class Stores(Untraceable):
    """The function rebinds these places. It can be traced once their values are inputs."""

    def __init__(self, changes: Sequence[Change], reach: Reach) -> None:
        first = next((x for x in changes if not x.place), changes[0])
        names = [name for name in first.path.split(".") if name.isidentifier()] or [""]
        super().__init__(f"it changes {first.path}", line_naming(reach, names[-1]))
        self.places = [x.place for x in changes if x.place]
        self.resized = [id(x.holder) for x in changes if not x.place]
        """The ids of the lists and sets that grew or shrank. No trace can repeat that."""


@dataclass(frozen=True)
class Capture:
    functional: Functional
    symbols: GuardedSymbols
    fields: list[list[Size]]
    """The formulas of each leaf's sizes and strides, or of an int's value."""
    floats: list[float | None]
    positions: list[int]
    """The leaves that are the graph's inputs. The others are constants of the trace."""
    outcome: Outcome
    has_checks: bool
    shapes: Call
    """The arguments, with its placeholder for each input."""
    containers: list[Any]
    """Those within `shapes`."""

    def size_guards(self) -> _native.SizeGuards:
        substitutes = self.symbols.substitutes()
        claims = (x.claim.substitute(substitutes) for x in self.symbols.assumptions)
        fields = [[*map(self.symbols.settle, sizes)] for sizes in self.fields]
        return _native.SizeGuards(native_torch(), fields, self.floats, [*dict.fromkeys(claims)])


@dataclass(frozen=True)
class Attempt:
    """One way to trace a call."""

    function: Callable[..., Any]
    call: Call
    places: Sequence[Place]
    reach: Reach
    varying: Collection[int]
    """The leaves that are numbers and have been seen to change."""
    least_symbolic: float
    """Sizes below this are fixed."""

    def run(self) -> Capture:
        session = Session(GuardedSymbols())
        try:
            capture, refusal = self._traced(session), None
        except Untraceable as error:
            capture, refusal = None, _without_frames(error)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            capture, refusal = None, Failed(f"tracing raised {reason}", line_of(error))
        if not session.close() and not refusal:
            refusal = Untraceable("it keeps a tensor where no trace can follow, as in a cache")
        if refusal:
            raise refusal
        assert capture
        return capture

    def _traced(self, session: Session) -> Capture:
        inputs = _Inputs(
            session, self.varying, self.least_symbolic, positional_names(self.function)
        )
        mirror = Mirror(inputs.declare)
        call = Call(
            *(
                mirror.copy(path, x)
                for path, x in zip(("args", "", "state"), self.call, strict=True)
            )
        )
        builder = OutcomeBuilder(mirror, self.reach.paths.keys())

        for place, value in zip(self.places, call.volatile, strict=True):
            place.write(value)
        baseline, modes = Baseline(self.reach), Modes.current()
        try:
            returned = session.run(
                lambda: call_if_pure(lambda: self.function(*call.args, **call.kwargs), self.reach),
                self.reach.global_names,
                {next: guarded_next(self.reach)},
            )
        finally:
            stored, changes = [place.read() for place in self.places], baseline.take_back()
            for place, value in zip(self.places, self.call.volatile, strict=True):
                place.write(value)
            has_set_modes = Modes.current() != modes
            modes.restore()
        known = {place.identity for place in self.places}
        if changes := [x for x in changes if not (x.place and x.place.identity in known)]:
            raise Stores(changes, self.reach)
        if has_set_modes:
            raise Untraceable("it sets the grad mode, autocast or the default dtype")

        for place, before, after in zip(self.places, call.volatile, stored, strict=True):
            if after is not before:
                builder.store(place, after)
        builder.finish(returned, unseen=[*map(id, call)])
        state = [x.tensor for x in session.state]
        module, changed = session.finish(builder.outputs)
        shapes = Mirror(lambda number, path, x: inputs.nodes.get(number, x))
        return Capture(
            functional_of(module, state, changed, self.reach),
            session.symbols,  # type: ignore[arg-type]
            inputs.fields,
            inputs.floats,
            list(inputs.nodes),
            builder.outcome,
            session.recorder.has_checks,
            Call(*(shapes.copy("", x) for x in self.call)),
            shapes.containers,
        )


def positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        declared = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [x.name for x in declared if x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD)]


def _without_frames(refusal: Untraceable) -> Untraceable:
    """Its traceback would keep the traced tensors alive."""
    refusal.__cause__ = refusal.__context__ = None
    return refusal.with_traceback(None)


class _Inputs:
    """Gives each leaf of the arguments its stand-in."""

    def __init__(
        self,
        session: Session,
        varying: Collection[int],
        least_symbolic: float,
        names: Sequence[str],
    ) -> None:
        self.fields: list[list[Size]] = []
        self.floats: list[float | None] = []
        self.nodes: dict[int, torch.fx.Node] = {}
        self._session, self._symbols = session, session.symbols
        self._varying, self._least = varying, least_symbolic
        self._positional = {f"args_{i}": name for i, name in enumerate(names)}
        self._taken: set[str] = set()

    def declare(self, number: int, path: str, x: Any) -> Any:
        name, session = self._name(path, number), self._session
        is_symbolic = number in self._varying and self._least < float("inf")
        fields: list[Size] = []
        if isinstance(x, torch.Tensor):
            tensor_type = self._type(name, x)
            value = session.memory.input(name, tensor_type, x)
            vars(value).update(vars(x) | {"_is_param": isinstance(x, torch.nn.Parameter)})
            fields = [*tensor_type.shape, *tensor_type.strides]
        elif isinstance(x, float):
            value = session.real(name, x) if is_symbolic else x
        elif x.bit_length() > 62:
            raise Untraceable(f"{name} does not fit in 64 bits")
        else:
            fields = [self._symbols.new_input(name, None, None, x) if is_symbolic else x]
            value = session.integer(name, fields[0], x) if is_symbolic else x
        self.fields.append(fields)
        self.floats.append(x if isinstance(x, float) and not is_symbolic else None)
        if value is not x:
            self.nodes[number] = session.memory.last_input
        return value

    def _name(self, path: str, number: int) -> str:
        name = re.sub(r"^args_\d+", lambda found: self._positional.get(found[0], found[0]), path)
        name = re.sub(r"\W|^(?=[\d_])", "x", name, flags=re.ASCII)
        self._taken.add(name := f"{name}_{number}" if name in self._taken else name)
        return name

    def _type(self, name: str, x: torch.Tensor) -> TensorType:
        if x.requires_grad and torch.is_grad_enabled():
            raise RecordsGradients(x)
        is_plain = type(x) in _PLAIN_TENSORS and native_torch().signature(x) is not None
        if not is_plain or x.is_meta:
            raise Untraceable(f"{name} is no plain, dense tensor")
        least = float("inf") if isinstance(x, torch.nn.Parameter) else self._least
        shape: list[Size] = [
            self._symbols.new_input(f"{name}_size{axis}", int(least), None, size)
            if size >= least
            else size
            for axis, size in enumerate(x.shape)
        ]
        strides: list[Size] = [0] * x.dim()
        dense: Size = 1
        for axis in reversed(_memory_order(x)):
            step = x.stride(axis)
            if x.shape[axis] <= 1 or not x.numel() or step == self._symbols.hint(dense):
                strides[axis] = dense
            elif step:
                strides[axis] = self._symbols.new_stride(f"{name}_stride{axis}", step, dense)
                for claim in (strides[axis] > dense, strides[axis] < dense):
                    self._symbols.choose(claim)  # other layouts get traces of their own
            if strides[axis] != 0:
                dense = strides[axis] * shape[axis]
        return layouts.dense(x.dtype, shape, x.device)._replace(strides=tuple(strides))


def _memory_order(x: torch.Tensor) -> Sequence[int]:
    """The usual orders come first, since strides do not tell where an axis of size 1 lies."""
    if x.is_contiguous():
        return range(x.dim())
    if x.dim() == 4 and x.is_contiguous(memory_format=torch.channels_last):
        return layouts.order_of(torch.channels_last, 4)
    return sorted(range(x.dim()), key=lambda axis: -x.stride(axis))
