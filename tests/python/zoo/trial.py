"""One architecture, compiled once and compared with eager at each shape."""

import copy
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch

import fusewright as fw
from conformance.outcome import Outcome
from fusewright._torch.private import claiming_to_compile
from zoo.specimens import specimen

TOLERANCE = 1e-4
"""Relative to a tensor's largest value."""


def _tensors(path: str, x: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Those in a KV cache too."""
    if isinstance(x, torch.Tensor):
        yield path, x
    elif isinstance(x, dict | list | tuple):
        for key, part in x.items() if isinstance(x, dict) else enumerate(x):
            yield from _tensors(f"{path}.{key}", part)
    elif "Cache" in type(x).__name__ or "Layer" in type(x).__name__:
        yield from _tensors(path, vars(x))


def _errors(actual: Any, expected: Any) -> dict[str, float]:
    ours, theirs = (dict(_tensors("result", x)) for x in (actual, expected))
    errors = dict.fromkeys(ours.keys() ^ theirs.keys(), torch.inf)
    for path in ours.keys() & theirs.keys():
        a, b = ours[path], theirs[path]
        if a.shape != b.shape:
            errors[path] = torch.inf
        elif b.numel():
            scale = b.double().nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30)
            is_same = (a == b) | (a.isnan() & b.isnan())
            difference = torch.where(is_same, 0, a.double() - b.double()).abs()
            errors[path] = float(difference.nan_to_num(torch.inf).max() / scale)
    return errors


def _rounding(model: torch.nn.Module, call: dict[str, Any], expected: Any) -> dict[str, float]:
    """How far eager moves if each weight moves by its last bit, as where a choice is near a tie."""
    other = copy.deepcopy(model)
    for x in other.parameters():
        x.mul_(1 + torch.randn_like(x) * 2**-23)
    return _errors(other(**call), expected)


@torch.no_grad()
def run(architecture: str) -> Outcome:
    torch.manual_seed(0)
    outcome = Outcome()
    with warnings.catch_warnings(record=True, action="always") as caught:
        if not (found := specimen(architecture)):
            return outcome
        model, calls = found
        compiled, before = fw.compile(model), fw.stats().compiles
        for call in calls:
            expected, actual = model(**call), compiled(**call)
            outcome.samples += 1
            far = {path: x for path, x in _errors(actual, expected).items() if x > TOLERANCE}
            rounding = _rounding(model, call, expected) if far else {}
            if unexplained := [x for x in sorted(far) if far[x] > 10 * rounding.get(x, 0)]:
                with claiming_to_compile():
                    is_inherited = max(_errors(actual, model(**call)).values()) <= TOLERANCE
                notes = outcome.inherited if is_inherited else outcome.wrong
                notes.append(f"{unexplained[0]} is off by {far[unexplained[0]]:.1g}")
            outcome.without_values += bool(far and not unexplained)
    outcome.compiles = fw.stats().compiles - before
    for warning in (x for x in caught if x.category is fw.FallbackWarning):
        what, why = re.findall(r" for (\S+): (.*)", str(warning.message))[0]
        outcome.note_fallback(f"eager, since {why}" if what == type(model).__name__ else what)
    return outcome
