"""Checks and times one row. The engines take turns in one process, and share its threads."""

import re
import time
import warnings
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

import fusewright as fw
from bench.timing import seconds_without_a_core, time_calls
from bench.wide import interfaces
from bench.wide.answers import answer_of, difference
from bench.wide.interfaces import RIVALS
from bench.wide.recipe import Row
from bench.wide.result import Result
from bench.wide.training import Step

TURN_SECONDS = 0.012
ROW_SECONDS = 0.6  # after which a row of slow calls gets no more than the least rounds
LEAST_ROUNDS = 3
MOST_WAITING = 0.1  # the share of a row's time for which its threads may be kept from the cores

Call = Callable[[], Any]


def measure(row: Row | Step, borrowed: dict[str, float], settings: Namespace) -> Result:
    torch.compiler.reset()
    torch.manual_seed(0)
    result = Result(row.name, row.family, borrowed=borrowed)
    is_step = isinstance(row, Step)
    trains = is_step or row.variant.backward
    ours = [engine for engine in settings.interfaces if engine == "compile" or not trains]
    engines = [*(() if borrowed else RIVALS), *ours]
    with torch.set_grad_enabled(trains), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", fw.FallbackWarning)
        subject = _StepSubject(row, settings) if is_step else _RowSubject(row, settings)
        calls = {e: call for e in engines if (call := _checked_call(subject, e, result))}
        start, waited = time.perf_counter(), seconds_without_a_core()
        result.turns = _take_turns(calls, settings.rounds)
        waited = seconds_without_a_core() - waited
        result.disturbed = waited > MOST_WAITING * (time.perf_counter() - start)
    found = (re.search(r"falls back to PyTorch for (\S+):", str(w.message)) for w in caught)
    result.fallbacks = sorted({match[1] for match in found if match})
    return result


class _RowSubject:
    def __init__(self, row: Row, settings: Namespace) -> None:
        self._row, self._target = row, settings.target
        self._inputs = row.recipe.inputs(row.variant)
        self._typed = cache(lambda: interfaces.typed(row, self._inputs, self._target))
        self._expected = answer_of(self.call("eager"))

    def call(self, engine: str) -> Call:
        row = self._row
        if engine == "direct":
            function = fw.compile(lambda *x: row.recipe.function(*x), target=self._target)
        elif engine == "typed":
            function = self._typed()
        elif engine == "saved":
            function = interfaces.saved(self._typed(), self._target)
        else:
            dynamic = row.variant.dynamic
            function = interfaces.compiled(engine, row.recipe.function, self._target, dynamic)
        return row.call(function, _copies(self._inputs) if row.recipe.mutates else self._inputs)

    def fault(self, call: Call) -> str | None:
        return difference(self._row.recipe, answer_of(call), self._expected, self._in_float64)

    def _in_float64(self) -> list[Tensor]:
        try:
            inputs = _copies(self._inputs, torch.float64)
            return answer_of(self._row.call(self._row.recipe.function, inputs))
        except (RuntimeError, AssertionError):  # the function takes no float64
            return self._expected


class _StepSubject:
    """The losses of the first steps depend on the gradients and on the optimizer."""

    def __init__(self, step: Step, settings: Namespace) -> None:
        self._step, self._target = step, settings.target
        self._expected = self._losses(self.call("eager"))

    def call(self, engine: str) -> Call:
        return self._step.call(lambda f: interfaces.compiled(engine, f, self._target))

    def fault(self, call: Call) -> str | None:
        losses = self._losses(call)
        if torch.allclose(losses, self._expected, rtol=1e-2):
            return None
        return f"the losses are {losses.tolist()}, expected {self._expected.tolist()}"

    @staticmethod
    def _losses(call: Call) -> Tensor:
        return torch.stack([call() for _ in range(3)])


def _copies(inputs: Sequence[Tensor], dtype: torch.dtype | None = None) -> list[Tensor]:
    def copy(x: Tensor) -> Tensor:
        values = x.detach().to(dtype if dtype and x.is_floating_point() else x.dtype, copy=True)
        if isinstance(x, torch.nn.Parameter):
            return torch.nn.Parameter(values, x.requires_grad)
        return values.requires_grad_(x.requires_grad)

    return [copy(x) for x in inputs]


def _checked_call(subject: _RowSubject | _StepSubject, engine: str, result: Result) -> Call | None:
    """None if the engine is not to be timed. `result` then says why."""
    call = None
    try:
        call = subject.call(engine)
        if engine in RIVALS:
            call()
        elif fault := subject.fault(call):
            result.failures[engine] = fault
            return None
    except Exception as error:
        is_declined = call is None and isinstance(error, fw.UnsupportedError | fw.InvalidInputError)
        reasons = result.skipped if is_declined or engine == "inductor" else result.failures
        reasons[engine] = described(error)
        return None
    return call


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def _take_turns(calls: dict[str, Call], rounds: int) -> dict[str, list[float]]:
    names = list(calls)
    turns: dict[str, list[float]] = {name: [] for name in names}
    deadline = time.perf_counter() + ROW_SECONDS
    for number in range(rounds if names else 0):
        if number >= LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        first = number % len(names)
        for name in names[first:] + names[:first]:
            turns[name].append(time_calls(calls[name], TURN_SECONDS).median)
    return turns
