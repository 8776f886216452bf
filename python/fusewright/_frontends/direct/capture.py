"""Tracing one call of a function that declares nothing. Its example answers every question."""

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from fusewright import _native
from fusewright._frontends.direct.computed_names import naming_stand_ins
from fusewright._frontends.direct.fingerprint import fingerprint
from fusewright._frontends.direct.impurity import call_if_pure, guarded_next
from fusewright._frontends.direct.inputs import Inputs, positional_names
from fusewright._frontends.direct.outcome import Outcome, OutcomeBuilder
from fusewright._frontends.direct.side_effects import Baseline, Change, line_naming
from fusewright._frontends.direct.sources import functional_of
from fusewright._frontends.direct.trees import Mirror, has_traced_values
from fusewright._loaded.pytorch import native_torch
from fusewright._lowerings.shapes import Size
from fusewright._program.functional import Functional
from fusewright._program.noticed import Noticed
from fusewright._program.places import Place
from fusewright._program.reach import PLAIN, Reach
from fusewright._torch.caller_modes import Modes
from fusewright._tracer.lines import line_of
from fusewright._tracer.refusals import Failed, Untraceable
from fusewright._tracer.session import Session
from fusewright._tracer.symbols import GuardedSymbols, Symbols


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
        """The ids of the containers that were resized or reordered. No trace can repeat that."""


@dataclass(frozen=True)
class Capture:
    functional: Functional
    symbols: Symbols
    fields: list[list[Size]]
    """The formulas of each leaf's sizes and strides, or of an int's value."""
    floats: list[float | None]
    named: set[int]
    """The ids of the tensors that the function reaches, and can tell from any other."""
    own: list[int]
    """For each leaf, its id if it is one of those, or else 0."""
    positions: list[int]
    """The leaves that are the graph's inputs. The others are constants of the trace."""
    outcome: Outcome
    has_checks: bool
    shapes: Call
    """The arguments, with its placeholder for each input."""
    containers: list[Any]
    """Those within `shapes`."""

    def code(self) -> Hashable:
        """Equal for two captures that one compilation can serve."""
        return fingerprint(self.functional.module), self.has_checks

    def meaning(self) -> object:
        """Equal for two captures of a call that give it the same results."""
        outcome = self.outcome
        constants = [repr(x) if isinstance(x, PLAIN) else id(x) for x in outcome.constants]
        return (
            self.code(),
            [*map(id, self.functional.state)],
            outcome.steps,
            outcome.result,
            constants,
        )

    def size_guards(self) -> _native.SizeGuards:
        substitutes = self.symbols.substitutes()
        claims = (x.claim.substitute(substitutes) for x in self.symbols.assumptions)
        fields = [[*map(self.symbols.settle, sizes)] for sizes in self.fields]
        conditions = [*dict.fromkeys(claims)]
        return _native.SizeGuards(
            native_torch(), fields, self.floats, conditions, self.named, self.own
        )


@dataclass(frozen=True)
class Capturer:
    function: Callable[..., Any]
    call: Call
    places: Sequence[Place]
    """Those of `call.volatile`."""
    varying: Collection[int]
    """The leaves that are numbers and have been seen to change."""
    containers: Sequence[Any]
    """Those within `call`."""
    noticed: Noticed

    def reach(self, volatile: Sequence[Place] = (), closed: Collection[int] | None = ()) -> Reach:
        """Unless `closed` is None it stays out of the arguments, which have their own guards."""
        mirror = Mirror(lambda number, path, x: x)
        mirror.copy("", [*self.call])
        return Reach(
            self.function,
            *mirror.others,
            volatile=[*self.places, *volatile],
            closed=() if closed is None else {*map(id, self.containers), *closed},
            noticed=self.noticed,
        )

    def capture(self, reach: Reach) -> tuple[Capture, Reach]:
        """Also returns what the function can reach afterwards.

        A function may set itself up in its first call, with a flag or a hook. Those stores stay, if
        a second trace makes no more of them and computes the same.
        """
        first, setup = self._climb(reach)
        if not setup:
            return first, reach
        for change in setup:
            change.redo()
        after = self.reach()
        with suppress(Untraceable):
            second, more = self._climb(after)
            if not more and second.meaning() == first.meaning():
                return second, after
        for change in setup:
            change.undo()
        raise Stores(setup, reach)

    def _climb(self, reach: Reach) -> tuple[Capture, list[Change]]:
        """First every size is symbolic, then all but 0 and 1, and then none."""
        for least_symbolic in (0, 2):
            with suppress(Failed):
                return self._attempt(reach, least_symbolic)
        return self._attempt(reach, math.inf)

    def _attempt(self, reach: Reach, least_symbolic: float) -> tuple[Capture, list[Change]]:
        session = Session(GuardedSymbols())
        found: tuple[Capture, list[Change]] | Untraceable
        try:
            found = self._trace(session, reach, least_symbolic)
        except Untraceable as refusal:
            refusal.__cause__ = refusal.__context__ = None
            found = refusal.with_traceback(None)  # its frames hold traced tensors
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            found = Failed(f"tracing raised {reason}", line_of(error))
        is_contained = session.close()
        if isinstance(found, Untraceable):
            raise found
        if not is_contained:
            raise Untraceable("it keeps a tensor where no trace can follow, as in a cache")
        return found

    def _trace(
        self, session: Session, reach: Reach, least_symbolic: float
    ) -> tuple[Capture, list[Change]]:
        named, names = reach.distinguished_tensors(), positional_names(self.function)
        inputs = Inputs(session, self.varying, named, least_symbolic, names)
        mirror = Mirror(inputs.declare)
        call = Call(*map(mirror.copy, ("args", "", "state"), self.call))
        builder = OutcomeBuilder(mirror, reach.paths.keys())
        returned, stored, changes = self._run(session, reach, call)

        for place, before, after in zip(self.places, call.volatile, stored, strict=True):
            if after is not before:
                builder.store(place, after)
        builder.finish(returned, unseen=[*map(id, call)])
        state = [x.tensor for x in session.state]
        module, changed = session.finish(builder.outputs)
        shapes = Mirror(lambda number, path, x: inputs.nodes.get(number, x))
        capture = Capture(
            functional_of(module, state, changed, reach),
            session.symbols,
            inputs.fields,
            inputs.floats,
            named,
            inputs.own,
            list(inputs.nodes),
            builder.outcome,
            session.recorder.has_checks,
            Call(*(shapes.copy("", x) for x in self.call)),
            shapes.containers,
        )
        return capture, changes

    def _run(
        self, session: Session, reach: Reach, call: Call
    ) -> tuple[Any, list[Any], list[Change]]:
        """The result, the volatile places' new values, and the other stores. All are undone."""
        shared = [x for x in self.containers if id(x) in reach.paths and type(x) is not tuple]
        for place, value in zip(self.places, call.volatile, strict=True):
            place.write(value)
        whole = self.reach(closed=None) if shared else reach
        baseline, modes = Baseline(whole), Modes.current()
        try:
            returned = session.run(
                lambda: call_if_pure(lambda: self.function(*call.args, **call.kwargs), reach),
                reach.global_names,
                {next: guarded_next(reach), **naming_stand_ins(reach)},
            )
        finally:
            stored, changes = [place.read() for place in self.places], baseline.take_back()
            for place, value in zip(self.places, self.call.volatile, strict=True):
                place.write(value)
            has_set_modes = Modes.current() != modes
            modes.restore()

        if has_set_modes:
            raise Untraceable("it sets the grad mode, autocast or the default dtype")
        hidden = whole.paths.keys() - reach.paths.keys() | set(map(id, shared))
        touched = [x.holder for x in changes] + [x.tensor for x in session.state]
        if not hidden.isdisjoint(map(id, touched)):
            raise Untraceable(f"it uses {reach.paths[id(shared[0])]} as an argument and by name")
        known = {place.identity for place in self.places}
        changes = [x for x in changes if not (x.place and x.place.identity in known)]
        if has_traced_values([x.value for x in changes]):
            raise Stores(changes, reach)
        return returned, stored, changes
