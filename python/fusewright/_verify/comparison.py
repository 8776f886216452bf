"""Comparing an outcome with eager's, and telling rounding from real mismatches.

An error is a distance from the float64 run. A trial is a float64 run with perturbed roundings, and
an element's sensitivity is the furthest that any trial moves it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from fusewright._torch.private import default_tolerances
from fusewright._verify.float64 import Float64Mode, Methods, widened
from fusewright._verify.values import Outcome, Values, is_plain

# Our error may be this many times eager's.
_FACTOR = 4

# Our error may also be this many times the element's sensitivity: rounding may cross a
# discontinuity in our run, and not in eager's.
_SENSITIVITY_FACTOR = 2

# Eager may be exact in one element by luck, so its worst error in the tensor counts too. Where
# magnitudes differ, or a discontinuity was crossed, that would excuse anything, so it is capped at
# this many times the element's sensitivity.
_SENSITIVITY_CAP = 16

_TRIALS = 16

# Later trials decide only a few elements, so a mostly wrong tensor stops early.
_TRIALS_FOR_MOST = 4
_FEW_ELEMENTS = 16


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    equal_nan: bool = True
    methods: Methods = field(default_factory=Methods)


@dataclass(frozen=True)
class Differences:
    """Each dict maps a value's label to a description of how it differs."""

    faults: dict[str, str] = field(default_factory=dict)
    rounding: dict[str, str] = field(default_factory=dict)


class Comparator:
    """`rerun` repeats the eager call under the given mode, and returns its float64 values."""

    def __init__(
        self, expected: Outcome, rerun: Callable[[Float64Mode], Outcome], tolerance: Tolerance
    ) -> None:
        self._expected, self._rerun, self._tolerance = expected, rerun, tolerance
        self._exact: Values | None = None
        self._sensitivity: dict[str, Tensor] = {}
        self._mean_sensitivity: dict[str, float] = {}
        """The furthest that one trial moves the elements on average."""
        self._trials = 0

    def __call__(self, actual: Outcome) -> Differences:
        expected = self._expected
        if isinstance(actual, Exception) or isinstance(expected, Exception):
            if isinstance(actual, Exception) and isinstance(expected, Exception):
                return Differences()
            return Differences(
                {"the call": f"fusewright {_describe(actual)}\neager {_describe(expected)}"}
            )
        differences = Differences()
        for label in expected | actual:
            if label not in actual or label not in expected:
                owner = "eager" if label in expected else "fusewright"
                differences.faults[label] = f"only {owner} has it"
            elif difference := self._difference(actual[label], expected[label]):
                is_rounding, distances = self._explain_by_rounding(
                    label, actual[label], expected[label]
                )
                (differences.rounding if is_rounding else differences.faults)[label] = (
                    difference + distances
                )
        return differences

    def _limits(self, expected: Any) -> tuple[float, float]:
        rtol, atol = self._tolerance.rtol, self._tolerance.atol
        if rtol is not None and atol is not None:
            return rtol, atol
        # A Python float is mostly the item() of a float32.
        return default_tolerances(torch.float32 if isinstance(expected, float) else expected)

    def _difference(self, actual: Any, expected: Any) -> str | None:
        if not isinstance(expected, Tensor | float):
            is_same = type(actual) is type(expected) and actual == expected
            return None if is_same else f"it is {actual!r}, and in eager {expected!r}"
        if actual is expected and isinstance(actual, Tensor):  # both left it alone
            return None
        rtol, atol = self._limits(expected)
        if _are_alike(actual, expected) and _is_8_bit_float(expected):
            actual, expected = actual.float(), torch.as_tensor(expected).float()
        try:
            torch.testing.assert_close(
                actual, expected, rtol=rtol, atol=atol, equal_nan=self._tolerance.equal_nan
            )
        except (AssertionError, TypeError) as error:
            return str(error).partition("\n\n")[2] or str(error)
        return None

    def _explain_by_rounding(self, label: str, actual: Any, expected: Any) -> tuple[bool, str]:
        """Whether the difference is rounding, and a line that gives the distances."""
        if not _are_alike(actual, expected):
            return False, ""
        if self._exact is None:
            self._exact = self._run_in_float64(None)
        ours, eager = _wide(actual), _wide(expected)
        if label not in self._exact or (exact := _wide(self._exact[label])).shape != eager.shape:
            return False, "\nThere is no float64 run to compare it with."

        rtol, atol = self._limits(expected)
        suspect = ~ours.isclose(eager, rtol, atol, self._tolerance.equal_nan)
        if not suspect.any():  # integers too large for float64 to tell apart
            return False, ""
        is_float = isinstance(expected, Tensor) and expected.is_floating_point()
        nearest = _wide(exact.to(expected.dtype)) if is_float else exact
        suspect &= ~ours.isclose(nearest, rtol, atol, self._tolerance.equal_nan)

        error, eagers_error = (ours - exact).abs(), _distance(eager, exact)
        distances = (
            f"\nGreatest distance from float64: {_greatest_distance(ours, exact):.3g}, "
            f"and eager's {_greatest_distance(eager, exact):.3g}"
        )
        mean_error = float(_distance(ours, exact).where(suspect, 0).mean())
        suspect &= ~(error <= _FACTOR * eagers_error)
        while True:
            sensitivity = self._sensitivity.get(label, torch.zeros(()))
            allowed = (_FACTOR * eagers_error.max()).clamp(
                _SENSITIVITY_FACTOR * sensitivity, _SENSITIVITY_CAP * sensitivity
            )
            left = int((suspect & ~(error <= allowed)).sum())
            # Each element may be unlucky, but not all of them at once.
            mean_sensitivity = self._mean_sensitivity.get(label, 0)
            usual = max(
                _FACTOR * float(eagers_error.mean()), _SENSITIVITY_FACTOR * mean_sensitivity
            )
            if not left and mean_error <= usual:
                return True, distances
            is_hopeless = left > max(_FEW_ELEMENTS, error.numel() // 4)
            if self._trials >= (_TRIALS_FOR_MOST if is_hopeless else _TRIALS):
                return False, distances
            self._add_trial(self._exact)

    def _add_trial(self, exact: Values) -> None:
        for label, moved in self._run_in_float64(self._trials).items():
            if _are_alike(moved, exact.get(label)) and moved is not exact[label]:
                distance = _distance(_wide(moved), _wide(exact[label]))
                self._sensitivity[label] = distance.maximum(self._sensitivity.get(label, distance))
                self._mean_sensitivity[label] = max(
                    self._mean_sensitivity.get(label, 0), float(distance.mean())
                )
        self._trials += 1

    def _run_in_float64(self, trial: int | None) -> Values:
        outcome = self._rerun(Float64Mode(trial, self._tolerance.methods))
        return {} if isinstance(outcome, Exception) else outcome


def _describe(outcome: Outcome) -> str:
    if not isinstance(outcome, Exception):
        return "raised nothing"
    cause = getattr(outcome, "inner_exception", outcome)  # torch.compile wraps a back end's
    return f"raised {type(cause).__name__}: {str(cause).strip()}"


def _are_alike(a: Any, b: Any) -> bool:
    if is_plain(a) and is_plain(b):
        return (a.dtype, a.shape) == (b.dtype, b.shape)
    return isinstance(a, float) and isinstance(b, float)


def _is_8_bit_float(x: Any) -> bool:
    return isinstance(x, Tensor) and x.is_floating_point() and x.element_size() == 1


def _wide(x: Tensor | float) -> Tensor:
    is_complex = isinstance(x, Tensor) and x.is_complex()
    return torch.as_tensor(x, dtype=widened(torch.complex64 if is_complex else torch.float32))


def _greatest_distance(a: Tensor, b: Tensor) -> float:
    """The largest difference, for the report. It is not finite if only one side is not."""
    agree = (a == b) | (a.isnan() & b.isnan())
    return float((a - b).abs().masked_fill(agree, 0).max())


def _distance(a: Tensor, b: Tensor) -> Tensor:
    """The absolute difference, but 0 where either is not finite, which must excuse no error."""
    return (a - b).abs().nan_to_num(0, 0, 0)
