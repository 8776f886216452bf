"""Trying a rule in eager PyTorch, on random inputs."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError
from fusewright._rules.rule import Function, Rule, call_with_tail
from fusewright._torch.private import printoptions

_SIDE = 8
_GUESSES = [
    *((torch.float32, rank) for rank in (2, 1, 3, 4)),
    *((dtype, rank) for dtype in (torch.int64, torch.bool) for rank in (2, 1)),
]
_MOST_GUESSES = 5000
_SCALES = 1, 0.1, 8, 1000

# Reordering a sum changes it by about this fraction of the largest element.
_RELATIVE_ERROR = {
    torch.float64: 1e-9,
    torch.float32: 1e-5,
    torch.float16: 4e-3,
    torch.bfloat16: 3e-2,
}


def find_example(rule: Rule) -> Sequence[Tensor]:
    """The simplest inputs that the pattern accepts, and if possible the replacement too."""
    if rule._example is not None:
        guesses: Iterator[Sequence[Tensor]] = iter([rule._example])
    else:
        tensors = [torch.ones((_SIDE,) * rank, dtype=dtype) for dtype, rank in _GUESSES]
        uniform = ([x] * rule._arity for x in tensors[:4])
        guesses = itertools.chain(uniform, itertools.product(tensors, repeat=rule._arity))
    errors, accepted = [], []
    for guess in itertools.islice(guesses, _MOST_GUESSES):
        try:
            result = rule._pattern(*(x.clone() for x in guess))
        except Exception as error:
            errors.append(error)
            continue
        if not isinstance(result, Tensor):
            raise InvalidInputError(f"the pattern of the rule {rule.name} must return one tensor")
        accepted.append(guess)
        with contextlib.suppress(Exception):
            rule._replacement(*(x.clone() for x in guess))
            return guess
    if accepted:
        return accepted[0]
    raise InvalidInputError(
        f"the pattern of the rule {rule.name} accepts none of the inputs that were tried, "
        f"so give it an example=. The first raised {errors[0]!r}"
    ) from errors[0]


def check(rule: Rule, examples: Sequence[Tensor]) -> None:
    """Raise unless the two sides agree on random tensors of these dtypes and shapes."""
    if not rule._checked:
        return
    generator = torch.Generator().manual_seed(0)
    compared = False
    can_widen = all(x.dtype != torch.float64 for x in examples)  # see _is_accurate
    for scale in _SCALES if can_widen else _SCALES[:-1]:
        inputs = [_random(x, scale, generator) for x in examples]
        for meaning in _TAILS if _has_tail(rule, inputs) else [_identity]:
            expected = _try(meaning, rule._pattern, inputs)
            if expected is not None:
                counted = _is_accurate(rule, meaning, inputs, expected) if scale > 1 else None
                _compare(rule, meaning, inputs, expected, counted)
                compared = True
    if not compared:
        raise InvalidInputError(
            f"the rule {rule.name} cannot be checked, because its pattern raises on random inputs; "
            "check=False takes it on trust"
        )


def _identity(x: Tensor) -> Tensor:
    return x


# Stand-ins for `tail`. Only pure data movement commutes with all of them.
_TAILS: list[Function] = [
    _identity,
    lambda x: ~x if x.dtype == torch.bool else 1 - x,
    lambda x: x if x.dtype == torch.bool else x * x,
]


def _try(meaning: Function, function: Function, inputs: Sequence[Tensor]) -> Tensor | None:
    with contextlib.suppress(Exception):  # an index out of range, say
        return call_with_tail(meaning, function, *(x.clone() for x in inputs))
    return None


def _has_tail(rule: Rule, inputs: Sequence[Tensor]) -> bool:
    seen: list[Tensor] = []

    def note(x: Tensor) -> Tensor:
        seen.append(x)
        return x

    _try(note, rule._pattern, inputs)
    return bool(seen)


def _is_accurate(rule: Rule, meaning: Function, inputs: Sequence[Tensor], result: Tensor) -> Tensor:
    """The elements at which the pattern itself is accurate on large inputs, against float64.

    The others are not compared, since the rule's purpose may be to avoid an overflow.
    """
    wide = _try(
        meaning, rule._pattern, [x.double() if x.is_floating_point() else x for x in inputs]
    )
    if wide is None or not result.is_floating_point():
        return result.isfinite()
    rtol, atol = _default_tolerance(result)
    return result.isfinite() & result.double().isclose(wide.double(), rtol / 4, atol / 4)


def _random(example: Tensor, scale: float, generator: torch.Generator) -> Tensor:
    values = torch.randn(example.shape, generator=generator)
    if example.dtype == torch.bool:
        return values > 0
    if example.dtype.is_floating_point:
        return (values * scale).to(example.dtype)
    # Small integers are valid as indices and divisors, and larger ones exercise everything else.
    whole = values * scale * 4 if scale > 1 else (values > 0) + (scale < 1) * 1
    return whole.long().to(example.dtype)


def _compare(
    rule: Rule,
    meaning: Function,
    inputs: Sequence[Tensor],
    expected: Tensor,
    counted: Tensor | None,
) -> None:
    rtol, atol = map(max, rule._tolerance or (0, 0), _default_tolerance(expected))
    try:
        actual = call_with_tail(meaning, rule._replacement, *(x.clone() for x in inputs))
        if counted is not None and (actual.dtype, actual.shape) == (expected.dtype, expected.shape):
            actual = actual.where(counted, expected)
        torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    except Exception as error:
        with printoptions(threshold=64, edgeitems=2):
            shown = "\n".join(f"input {i}: {x}" for i, x in enumerate(inputs))
            raise InvalidInputError(
                f"the rule {rule.name} is refused, because its replacement disagrees with its "
                f"pattern: {error}\nA counter-example:\n{shown}\nThe pattern gives {expected}\n"
                "example= gives other shapes, rtol= and atol= state a tolerance, and check=False "
                "takes the rule on trust."
            ) from error


def _default_tolerance(expected: Tensor) -> tuple[float, float]:
    error = _RELATIVE_ERROR.get(expected.dtype, 0.0)
    if not error or not expected.numel():
        return 0.0, 0.0
    return error, error * expected.nan_to_num(0, 0, 0).abs().max().item()
