"""Comparing an exported file with the library's own answers."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fusewright import LoadedProgram
from fusewright._base.errors import UnsupportedError
from fusewright._base.heap import trim_heap
from fusewright._hub.recipe import Recipe, Reference, Tensors, Trial
from fusewright._hub.ties import has_experts, jittered
from fusewright._quantize.tensors import Activations

# Tolerances, relative to the largest output value. The check looks for a wrong graph, not for
# rounding. With quantized activations, a last-bit difference can move a value to the next code.
_TOLERANCES = {"highest": 1e-3, "high": 1e-2, "medium": 1e-1}
_TOLERANCE_OF_CODES = 1e-1
# A deep model magnifies such moves, and may differ by twice its own spread, up to this.
_MOST_SPREAD = 0.25
# Rounding also sends a few tokens of a mixture to another expert. A wrong graph harms them all.
_TOLERANCE_OF_ROUTES = 0.5
# The elements from which converting a layer's input and weight for oneDNN pays.
_LARGE_INPUT = 2**17

Comparison: TypeAlias = tuple[str, str, Tensor, Tensor]
"""The description of a call, the name of an output, a value of it, and the library's."""


def rounds_inputs(module: nn.Module) -> bool:
    return any(isinstance(part, Activations) for part in module.modules())


def tolerance(module: nn.Module, precision: str) -> float:
    return _TOLERANCE_OF_CODES if rounds_inputs(module) else _TOLERANCES[precision]


class _ProductsByOneDnn(TorchFunctionMode):
    """PyTorch's other float32 matmul. On Zen 5 it is 2.2 times as fast as the default, MKL."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is F.linear and not kwargs and torch.backends.mkldnn.is_available():
            are_plain = all(type(x) in (Tensor, nn.Parameter) for x in args if x is not None)
            if are_plain and args[0].dtype == torch.float32 and args[0].numel() >= _LARGE_INPUT:
                return func(*(x if x is None else x.to_mkldnn() for x in args)).to_dense()
        return func(*args, **kwargs or {})


def _answers(trial: Trial) -> Tensors:
    with _ProductsByOneDnn():
        return trial.expected()


def _answered(trials: Sequence[Trial]) -> list[Trial]:
    return [replace(each, expected=_answers(each).copy) for each in trials]


@torch.no_grad()
def with_own_spread(recipe: Recipe) -> Recipe:
    """Measure on one trial how far a last bit moves the library's own answers."""
    if not rounds_inputs(recipe.whole) or has_experts(recipe.whole):
        return recipe
    trials = _answered(recipe.reference.trials)
    answers = [trial.expected() for trial in trials]
    others, places = answers.copy(), [i for i, answer in enumerate(answers) if answer]
    with jittered(recipe.whole):
        others[places[0]] = _answers(recipe.reference.trials[places[0]])
    changes = _errors(("", x, others[i][x], answers[i][x]) for i in places for x in answers[i])
    spread = min(_MOST_SPREAD, 2 * max(change for _, _, change in changes))
    rounding = max(recipe.reference.rounding, spread)
    return replace(recipe, reference=replace(recipe.reference, trials=trials, rounding=rounding))


@torch.no_grad()
def without_weights(recipe: Recipe) -> Recipe:
    """Compute the answers now, and free the model, so that the file is not mapped beside it."""
    trials = _answered(recipe.reference.trials)
    recipe.whole.to("meta")
    gc.collect()
    trim_heap()
    return replace(recipe, reference=replace(recipe.reference, trials=trials))


def _errors(comparisons: Iterable[Comparison]) -> list[tuple[str, str, float]]:
    """The scale is taken over all trials, because a lone logit may be near zero by chance."""
    scales: dict[str, float] = defaultdict(lambda: torch.finfo(torch.float32).tiny)
    differences = []
    for call, name, actual, expected in comparisons:
        scales[name] = max(scales[name], float(expected.abs().max()))
        differences.append((call, name, float((actual - expected).abs_().max())))
    return [(call, name, difference / scales[name]) for call, name, difference in differences]


@torch.no_grad()
def compare(program: LoadedProgram, recipe: Recipe, precision: str) -> float:
    """The largest error, relative to the largest output value. Raises if it is too large."""
    reference = recipe.reference
    allowed = max(tolerance(recipe.whole, precision), reference.rounding)
    errors = _errors(_results(program, reference))
    may_reroute = allowed > _TOLERANCES["highest"] and has_experts(recipe.whole)
    if may_reroute and 2 * sum(error > allowed for _, _, error in errors) <= len(errors):
        allowed = _TOLERANCE_OF_ROUTES
    for call, name, error in errors:
        if not error <= allowed:
            raise UnsupportedError(
                f"{call}, {name} differs from PyTorch's by {error:.2g} of its largest "
                f"value, in {reference.name}"
            )
    return max(error for _, _, error in errors)


def _results(program: LoadedProgram, reference: Reference) -> Iterator[Comparison]:
    for trial in reference.trials:
        call = f"for inputs of shape {list(next(iter(trial.inputs.values())).shape)}"
        answers, results = _answers(trial), trial.call(program, trial.inputs)
        for name, expected in answers.items():
            actual = results[name]
            if actual.shape != expected.shape:
                raise UnsupportedError(
                    f"{call}, {name} is {list(actual.shape)}, but {reference.name} gives "
                    f"{list(expected.shape)}"
                )
            mask = trial.inputs.get("attention_mask")
            if reference.per_token and mask is not None and actual.shape[:2] == mask.shape:
                actual, expected = actual[mask.bool()], expected[mask.bool()]
            if not expected.isfinite().all():
                raise UnsupportedError(f"{call}, {reference.name} gives NaN or infinity in {name}")
            yield call, name, actual, expected
