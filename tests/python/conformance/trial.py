"""One op in one dtype: its samples are run in eager, compiled as one graph, and judged."""

import contextlib
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from sympy import sympify
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

import fusewright as fw
from conformance import comparison
from conformance.outcome import Outcome
from conformance.samples import OPS, Sample
from support.harness import Record, leaves

# Tracing has a high fixed cost. Beyond this many samples a graph gains nothing more.
_SAMPLES_PER_GRAPH = 16

_CAPTURE = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}


@dataclass(frozen=True)
class Reference:
    sample: Sample
    seen: Record
    has_values: bool


def in_eager(name: str, sample: Sample) -> Reference | None:
    args, kwargs = call = sample.fresh()
    state = torch.get_rng_state()
    try:
        result = OPS[name].op(*args, **kwargs)
    except Exception:
        return None
    is_random = not torch.equal(state, torch.get_rng_state())
    has_values = not is_random and name not in comparison.UNINITIALIZED
    return Reference(sample, comparison.record(name, call, result), has_values)


def _compiled(name: str, samples: Sequence[Sample], backend: str, dynamic: bool) -> list[Record]:
    op, calls = OPS[name].op, [sample.fresh() for sample in samples]

    def call_each(calls: list[Any]) -> list[Any]:
        return [op(*args, **kwargs) for args, kwargs in calls]

    if dynamic:
        for x in leaves("", calls).values():
            if isinstance(x, torch.Tensor):
                torch._dynamo.maybe_mark_dynamic(x, list(range(x.dim())))
    torch.compiler.reset()
    with torch._dynamo.config.patch(_CAPTURE):
        results = torch.compile(call_each, backend=backend, fullgraph=True, dynamic=False)(calls)
    return [comparison.record(name, *pair) for pair in zip(calls, results, strict=True)]


def _value_difference(name: str, actual: Record, reference: Reference) -> str | None:
    if not reference.has_values or not comparison.value_difference(
        name, actual, reference.seen, {}
    ):
        return None
    precise = in_eager(name, reference.sample.in_float64())
    return comparison.value_difference(
        name, actual, reference.seen, precise.seen if precise else {}
    )


def difference_from(name: str, actual: Record, reference: Reference) -> str | None:
    return comparison.layout_difference(actual, reference.seen) or _value_difference(
        name, actual, reference
    )


def _strides_at(fake: torch.Tensor, shape: Sequence[int]) -> list[int | None]:
    """A traced size may depend on data."""
    sizes = {sympify(size): n for size, n in zip(fake.shape, shape, strict=True)}
    sizes = {size: n for size, n in sizes.items() if size.is_Symbol}
    steps = (int(sympify(step).subs(sizes)) for step in fake.stride())
    return [step if n > 1 else None for step, n in zip(steps, shape, strict=True)]


def with_traced_layout(name: str, reference: Reference) -> Reference:
    """With the strides of PyTorch's fake tensors, which bind every compiler."""
    seen = dict(reference.seen)
    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    with contextlib.suppress(Exception), torch._dispatch.python.enable_python_dispatcher(), mode:
        args, kwargs = tree_map_only(torch.Tensor, mode.from_tensor, reference.sample.fresh())
        for label, x in leaves("output", OPS[name].op(*args, **kwargs)).items():
            facts, value = seen[label]
            if "strides" in facts:
                strides = _strides_at(x, facts["shape"])
                seen[label] = facts | {"strides": strides}, value
    return Reference(reference.sample, seen, reference.has_values)


def first_line(error: Exception) -> str:
    cause = getattr(error, "inner_exception", error)
    return f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]}"


class _Trial:
    def __init__(self, name: str, dynamic: bool) -> None:
        self.name, self.dynamic = name, dynamic
        self.outcome = Outcome()

    def run(self, references: Sequence[Reference]) -> None:
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                seen = self._compile(references, "fusewright")
        except Exception as error:
            if len(references) == 1:
                self._blame(references[0], None, first_line(error))
            else:
                for reference in references:
                    self.run([reference])
            return
        for warning in caught:
            if warning.category is fw.FallbackWarning:
                self.outcome.note_fallback(re.findall(r" for (\S+):", str(warning.message))[0])
        for actual, reference in zip(seen, references, strict=True):
            if difference := difference_from(self.name, actual, reference):
                self._blame(reference, actual, difference)
            else:
                self.outcome.samples += 1
                self.outcome.without_values += not reference.has_values

    def _compile(self, references: Sequence[Reference], backend: str) -> list[Record]:
        return _compiled(self.name, [r.sample for r in references], backend, self.dynamic)

    def _blame(self, reference: Reference, actual: Record | None, difference: str) -> None:
        """A difference is PyTorch's only if we give just what its tracing does."""
        try:
            (theirs,) = self._compile([reference], "aot_eager")
        except Exception:
            if actual is None:
                self.outcome.untraceable += 1
                return
            theirs = reference.seen
        self.outcome.samples += 1
        traced = (
            Reference(reference.sample, theirs, reference.has_values),
            with_traced_layout(self.name, reference),
        )
        inherited = actual and any(
            not difference_from(self.name, actual, other) for other in traced
        )
        notes = self.outcome.inherited if inherited else self.outcome.wrong
        notes.append(f"{reference.sample}: {difference}")


def run(name: str, samples: Sequence[Sample], dynamic: bool) -> Outcome:
    trial = _Trial(name, dynamic)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        references = [reference for sample in samples if (reference := in_eager(name, sample))]
        for first in range(0, len(references), _SAMPLES_PER_GRAPH):
            trial.run(references[first : first + _SAMPLES_PER_GRAPH])
    return trial.outcome
