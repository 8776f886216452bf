"""A rule as the compiler's matcher wants it: see src/passes/user_rules.h."""

import contextlib
import functools
import itertools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._base.fallback import Fallback
from fusewright._fx.host_calls import Callee
from fusewright._fx.translator import Shared
from fusewright._rules.checking import check, find_example
from fusewright._rules.rule import Function, Rule, call_with_tail
from fusewright._rules.tracing import Types, Variables, mark_tail
from fusewright._torch.declined import Declined
from fusewright._torch.dtypes import DTYPE_NAMES
from fusewright._torch.private import FakeTensorMode

T = TypeVar("T")

_DTYPES = "f32", "f64", "f16", "bf16", "i64", "i32"

_sketches: WeakKeyDictionary[Rule, list[_native.Graph]] = WeakKeyDictionary()


def _apart(work: Callable[..., T], *args: object) -> T:
    """Run the function in a new thread, which has none of this thread's active tracing modes."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work, *args).result()


@contextlib.contextmanager
def _no_log_of_failed_ops() -> Iterator[None]:
    log, thread = logging.getLogger(FakeTensorMode.__module__), threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    log.addFilter(is_from_elsewhere)
    try:
        yield
    finally:
        log.removeFilter(is_from_elsewhere)


class Matchable:
    """A rule's state while it is matched against one graph."""

    def __init__(self, rule: Rule, callees: list[Callee]) -> None:
        self._rule = rule
        self._shared = Shared(types_every_result=True, callees=callees)
        if rule not in _sketches:
            _sketches[rule] = _apart(self._sketch)
        self.parts = (
            rule.name,
            _sketches[rule],
            functools.partial(_apart, self._pattern),
            functools.partial(_apart, self._replacement),
        )

    @property
    def calls(self) -> list[Fallback]:
        """The ops of the replacements so far that run in PyTorch, the user's own among them."""
        return self._shared.fallbacks

    def _sketch(self) -> list[_native.Graph]:
        """Check the rule, and trace its pattern in each dtype and two ranks for loose matching."""
        rule, example = self._rule, find_example(self._rule)
        types = [(DTYPE_NAMES[x.dtype], tuple(x.shape)) for x in example]
        tried = [types]
        self._check_tail(example)
        try:
            sketches = [self._trace_pattern(Variables(types))]
        except Declined as refusal:
            message = f"the pattern of the rule {rule.name} cannot be matched: {refusal}"
            raise InvalidInputError(message) from None
        if self._guard_holds(types):
            check(rule, example)

        # Some ops, such as attention, lower differently when their inputs have batch and head axes.
        batched = [(name, (2,) * (4 - len(shape)) + tuple(shape)) for name, shape in types]
        for shaped, dtype in itertools.product((types, batched), _DTYPES):
            other = [(dtype if name == "f32" else name, shape) for name, shape in shaped]
            if other not in tried and (graph := self._pattern(other)):
                sketches.append(graph)
            tried.append(other)
        return sketches

    def _check_tail(self, example: Sequence[torch.Tensor]) -> None:
        marked: list[torch.Tensor] = []

        def mark(x: torch.Tensor) -> torch.Tensor:
            marked.append(x.clone())
            return marked[-1]

        result = call_with_tail(mark, self._rule._pattern, *(x.clone() for x in example))
        if marked and (len(marked) > 1 or marked[0] is not result):
            raise InvalidInputError(
                f"the pattern of the rule {self._rule.name} may use tail() only once, at its end"
            )

    def _trace_pattern(self, variables: Variables) -> _native.Graph:
        aside = Shared(types_every_result=True)
        graph = variables.trace(_positional(self._rule._pattern), aside)
        if aside.fallbacks:
            raise Declined(f"{aside.fallbacks[0].source.op} has no kernel")
        return graph

    def _pattern(self, types: Types) -> _native.Graph | None:
        with contextlib.suppress(Exception), _no_log_of_failed_ops():  # the types are only a guess
            variables = Variables(types)
            graph = self._trace_pattern(variables)
            return graph if variables.guards_hold() else None
        return None

    def _guard_holds(self, types: Types) -> bool:
        if self._rule._guard is None:
            return True
        variables = Variables(types, may_be_small=True)
        try:
            return bool(self._rule._guard(*variables.fakes)) and variables.guards_hold()
        except IndexError:
            return False  # it expects another rank
        except Exception as error:
            message = f"the guard of the rule {self._rule.name} raised {error!r}"
            raise InvalidInputError(message) from error

    def _replacement(self, types: Types) -> _native.Graph | None:
        if not self._guard_holds(types):
            return None
        rule, variables = self._rule, Variables(types)
        check(rule, variables.examples)
        function = functools.partial(call_with_tail, mark_tail, rule._replacement)
        try:
            graph = variables.trace(_positional(function), self._shared)
            theirs, ours = (f(*variables.fakes) for f in (rule._pattern, rule._replacement))
        except Exception as error:
            message = f"the replacement of the rule {rule.name} cannot be compiled for {types}"
            raise InvalidInputError(f"{message}: {error}") from error
        if (theirs.dtype, theirs.shape) != (ours.dtype, ours.shape):
            raise InvalidInputError(
                f"the rule {rule.name} replaces {theirs.dtype} {list(theirs.shape)} "
                f"with {ours.dtype} {list(ours.shape)}"
            )
        return graph if variables.guards_hold() else None


def _positional(function: Function) -> Function:
    """Hide the function's signature: tracing wants a value for every parameter that it sees."""
    return lambda *args: function(*args)
