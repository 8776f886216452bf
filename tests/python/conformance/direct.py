"""One op's samples through `fw.compile`. Each trace is then offered other sizes."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import torch

import fusewright as fw
from conformance import comparison
from conformance.outcome import Outcome
from conformance.samples import OPS, Sample
from conformance.trial import Reference, difference_from, first_line, in_eager, with_traced_layout

_RESIZINGS = (lambda size: size + 1, lambda size: 1)
# Given sizes that do not fit, eager reads past the end of a tensor in these.
_UNCHECKED = (
    "batch_norm",
    "instance_norm",
    "segment_reduce",
    "embedding_bag",
    "unpool",
    "linalg.l",
)


def _judge(name: str, references: Sequence[Reference], outcome: Outcome) -> None:
    def call(args: Any, kwargs: Any) -> Any:
        return op(*args, **kwargs)

    op = OPS[name].op
    captured = fw.compile(call)
    for reference in references:
        outcome.samples += 1
        given = reference.sample.fresh()
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                actual = comparison.record(name, given, captured(*given))
        except Exception as error:
            outcome.wrong.append(f"{reference.sample}: {first_line(error)}")
            continue
        for warning in (x for x in caught if x.category is fw.FallbackWarning):
            what, why = re.findall(r" for (\S+): (.*)", str(warning.message))[0]
            outcome.note_fallback(why if what == call.__qualname__ else what)
        if difference := difference_from(name, actual, reference):
            is_inherited = not difference_from(name, actual, with_traced_layout(name, reference))
            notes = outcome.inherited if is_inherited else outcome.wrong
            notes.append(f"{reference.sample}: {difference}")


def run(name: str, samples: Sequence[Sample]) -> Outcome:
    outcome = Outcome()
    resizings = () if any(part in name for part in _UNCHECKED) else _RESIZINGS
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        for sample in samples:
            variants = [sample, *map(sample.resized, resizings)]
            _judge(name, [*filter(None, (in_eager(name, x) for x in variants))], outcome)
    return outcome
