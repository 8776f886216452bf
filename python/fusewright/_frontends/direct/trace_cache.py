"""A captured function's traces, and what becomes of a call that none of them serves."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import fields
from functools import cached_property, partial
from typing import Any

import torch

from fusewright._base.errors import InvalidInputError, OverlapError, UnsupportedError
from fusewright._base.fallback import Fallback, Warner
from fusewright._base.heap import tidying_afterwards
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import Watch
from fusewright._engine.options import check_runs_here
from fusewright._frontends.direct.capture import Call, Capture, Capturer, Stores
from fusewright._frontends.direct.computed_names import Unforeseen
from fusewright._frontends.direct.fingerprint import covers
from fusewright._frontends.direct.traces import Compiled, Detour, Trace
from fusewright._native import SourceLine
from fusewright._program.noticed import Noticed
from fusewright._program.places import Place
from fusewright._program.reach import Reach
from fusewright._program.snapshot import Snapshot
from fusewright._torch.compile_lock import with_compile_lock
from fusewright._torch.isolation import compile_apart
from fusewright._tracer.lines import line_of_definition
from fusewright._tracer.refusals import Failed, RecordsGradients, Untraceable

# Traces that differ only in their sizes and branches, and traces of any kind. Each so many calls
# that needed no new trace earn one more of the latter.
_MOST_SIBLINGS, _MOST_TRACES, _CALLS_PER_TRACE = 8, 48, 20
_MOST_VOLATILE = 4096


class TraceCache:
    def __init__(
        self, function: Callable[..., Any], options: Options, watch: Watch | None, warner: Warner
    ) -> None:
        self.traces: dict[Hashable, tuple[Trace | Detour, ...]] = {}
        """By the arguments' structure and the modes. Calls read it without a lock."""
        self.places: tuple[Place, ...] = ()
        """Where state keeps being rebound. Their values count as arguments."""
        self.latest: Trace | None = None
        self.hits = 0
        self._function, self._options, self._watch, self._warner = function, options, watch, warner
        self._compiled: deque[tuple[Hashable, Compiled]] = deque(maxlen=_MOST_TRACES)
        self._varying: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._rebindings: Counter[Hashable] = Counter()
        self._noticed = Noticed()
        self._made = 0
        self._has_given_up = False

    def prefer(self, key: Hashable, trace: Trace) -> None:
        """A race between threads may lose a trace, which is then made again."""
        self.latest = trace
        if (known := self.traces.get(key)) and known[0] is not trace and trace in known:
            self.traces[key] = (trace, *(other for other in known if other is not trace))

    def extend(
        self,
        key: Hashable,
        call: Call,
        leaves: list[Any],
        containers: list[Any],
        tried: Sequence[Trace | Detour],
        places: Sequence[Place],
    ) -> Callable[[], Any] | None:
        """The way to finish a call that none of `tried` serves. None if it must start again."""
        eager = partial(self._function, *call.args, **call.kwargs)
        if self._has_given_up:
            return eager
        check_runs_here(self._options.target)
        return self._extend(key, call, leaves, containers, tried, places, eager)

    @with_compile_lock
    @tidying_afterwards()
    def _extend(
        self,
        key: Hashable,
        call: Call,
        leaves: list[Any],
        containers: list[Any],
        tried: Sequence[Trace | Detour],
        places: Sequence[Place],
        eager: Callable[[], Any],
    ) -> Callable[[], Any] | None:
        known = self.traces.get(key, ())
        is_current = all(x.read() is value for x, value in zip(places, call.volatile, strict=True))
        if places is not self.places or not is_current or set(known) - set(tried):
            return None  # another thread was first
        if self._has_given_up:
            return eager
        if self._adopt_rebound_places(known):
            return None
        self._note_varying(key, known, leaves)
        capturer = Capturer(
            self._function, call, places, self._varying[key], containers, self._noticed
        )
        reach = capturer.reach()
        try:
            capture, reach = capturer.capture(reach)
            snapshot = Snapshot(reach)
            self._refuse_multiplying(capture, known, snapshot)
        except Unforeseen:
            return None
        except RecordsGradients as reason:  # Dynamo has guards of its own
            self._add(key, Detour(self._differentiable, Snapshot(Reach()), reason.learner))
            return partial(self._differentiable, *call.args, **call.kwargs)
        except Stores as refusal:
            if not refusal.resized and len(places) + len(refusal.places) <= _MOST_VOLATILE:
                self._make_volatile(refusal.places)
                return None
            reach = capturer.reach(refusal.places, refusal.resized)
            return partial(self._in_eager, key, Snapshot(reach), refusal, eager)
        except Untraceable as refusal:
            return partial(self._in_eager, key, Snapshot(reach), refusal, eager)

        compiled = self._compile(capture)
        trace = self.latest = Trace(capture, compiled, snapshot, leaves)
        self._add(key, trace)
        return partial(self._first_run, key, trace, leaves, containers, eager)

    def _compile(self, capture: Capture) -> Compiled:
        code = capture.code()
        for other, compiled in self._compiled:
            if covers(other, code, capture.symbols.settle):
                return compiled
        compiled = Compiled(capture, self._options, self._warner, self._watch)
        self._compiled.append((code, compiled))
        return compiled

    def _add(self, key: Hashable, new: Trace | Detour) -> None:
        """A trace that has other tensors would keep a model's former weights in memory."""
        alive = set(map(id, new.snapshot.tensors))

        def is_kept(trace: Trace | Detour) -> bool:
            is_stale = trace.has_changed and trace.has_changed()
            return not is_stale or alive.issuperset(map(id, trace.snapshot.tensors))

        traces = {other: tuple(filter(is_kept, known)) for other, known in [*self.traces.items()]}
        traces[key] = (new, *traces.get(key, ()))[:_MOST_TRACES]
        self.traces = dict([item for item in traces.items() if item[1]][-_MOST_TRACES:])
        self._made += 1

    def _first_run(
        self, key: Hashable, trace: Trace, leaves: list[Any], containers: list[Any], eager: Any
    ) -> Any:
        try:
            return trace(leaves, containers)
        except OverlapError as error:
            return self.after_overlap(error, eager.args, eager.keywords)
        except InvalidInputError as error:
            if not trace.may_be_stale(error):
                raise
            reason, _, _ = str(error).partition("\n")
        self.traces[key] = tuple(x for x in self.traces.get(key, ()) if x is not trace)
        result = eager()  # which raises, if the input is at fault
        self._report(Untraceable(f"its own trace refused the call: {reason}", self._line))
        return result

    # What varies from call to call.

    def _note_varying(
        self, key: Hashable, known: Sequence[Trace | Detour], leaves: list[Any]
    ) -> None:
        """A number is a constant of the trace until it is seen to change."""
        for capture in (trace.capture for trace in known if isinstance(trace, Trace)):
            for i, x in enumerate(leaves):
                before = capture.floats[i] if type(x) is float else capture.fields[i][:1]
                if type(x) in (int, float) and repr(before) != repr(x if type(x) is float else [x]):
                    self._varying[key].add(i)

    def _adopt_rebound_places(self, known: Sequence[Trace | Detour]) -> bool:
        """A number or a tensor that the caller has twice replaced becomes an argument."""
        places = known[0].snapshot.rebound_places() if known else []
        places = [x for x in places if type(x.read()) in (int, float, torch.Tensor)]
        self._rebindings.update(place.identity for place in places)
        if restless := [x for x in places if self._rebindings[x.identity] > 1]:
            self._make_volatile(restless)
        return bool(restless)

    def _make_volatile(self, places: Sequence[Place]) -> None:
        self.traces, self.places = {}, (*self.places, *places)
        self._varying.clear()
        self._made += 1
        if self._is_over_budget():
            self._give_up(Untraceable("it keeps storing to new places", self._line))

    # Leaving calls to PyTorch.

    def _is_over_budget(self) -> bool:
        return self._made - self.hits // _CALLS_PER_TRACE > _MOST_TRACES

    def _refuse_multiplying(
        self, capture: Capture, known: Sequence[Trace | Detour], now: Snapshot
    ) -> None:
        siblings = [
            x.capture
            for x in known
            if isinstance(x, Trace)
            and (x.snapshot.fingerprint, x.capture.own) == (now.fingerprint, capture.own)
        ]
        if len(siblings) >= _MOST_SIBLINGS:
            theirs = {choice.answer for choice in siblings[0].symbols.choices}
            lines = (x.line for x in capture.symbols.choices if x.answer not in theirs)
            reason = f"it has {len(siblings)} traces already, and needs one for each size or value"
            self._give_up(refusal := Untraceable(reason, next(lines, self._line)))
            raise refusal
        if self._is_over_budget():
            reason = "its arguments or the values that it reads keep changing, and need new traces"
            self._give_up(refusal := Untraceable(reason, self._line))
            raise refusal

    def _give_up(self, refusal: Untraceable) -> None:
        self._report(refusal)
        self._has_given_up, self.traces = True, {}

    def _in_eager(self, key: Hashable, snapshot: Snapshot, refusal: Untraceable, eager: Any) -> Any:
        """After an error, eager goes first: if it raises too, the fault is not the tracer's."""
        if not isinstance(refusal, Failed):
            self._report(refusal)
        result = eager()
        self._report(refusal)
        if not self._has_given_up:
            with_compile_lock(self._add)(key, Detour(self._function, snapshot))
            if self._is_over_budget():
                self._has_given_up, self.traces = True, {}
        return result

    def after_overlap(
        self, error: OverlapError, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        self._report(Untraceable(str(error), self._line))
        return self._function(*args, **kwargs)

    def _report(self, refusal: Untraceable) -> None:
        line = refusal.line if refusal.line.file else self._line
        fallback = Fallback(line.of_op(self._name), refusal.reason)
        if not self._options.fallback:
            raise UnsupportedError(f"fallback=False, but fusewright cannot trace {fallback}")
        self._warner.warn(fallback)

    @property
    def _name(self) -> str:
        return getattr(self._function, "__qualname__", type(self._function).__name__)

    @property
    def _line(self) -> SourceLine:
        return line_of_definition(self._function)

    @cached_property
    def _differentiable(self) -> Callable[..., Any]:
        given = {field.name: getattr(self._options, field.name) for field in fields(Options)}
        return compile_apart(self._function, "fusewright", None, given)
