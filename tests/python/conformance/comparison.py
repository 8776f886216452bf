"""What a caller sees of one call, and whether two such views agree."""

from typing import Any

import torch
from torch.testing._comparison import default_tolerances
from torch.utils._pytree import tree_map

from conformance.samples import own_tolerance
from support.harness import Record, leaves, snapshot

UNINITIALIZED = {
    *("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}

# PyTorch does not say which of several equal elements these point at. The position of `dim`:
ANY_OF_EQUALS = {
    "argsort": 1,
    "sort": 1,
    "median": 1,
    "nanmedian": 1,
    "mode": 1,
    "kthvalue": 2,
    "topk": 2,
}


def _pointed_at(name: str, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
    """The result, with the elements in the place of their indices."""
    x, position = args[0], ANY_OF_EQUALS[name]
    if name == "argsort":
        result = None, result
    if isinstance(result, torch.Tensor) or not x.dim() or not x.numel() or kwargs.get("stable"):
        return result
    values, indices = result
    dim = args[position] if position < len(args) else kwargs.get("dim", -1)
    kept = indices if indices.dim() == x.dim() else indices.unsqueeze(dim)
    repeats = kept.sort(dim).values.diff(dim=dim).eq(0).any()
    return values, x.gather(dim, kept), repeats, torch.zeros_like(indices)


def record(name: str, call: tuple[tuple[Any, ...], dict[str, Any]], result: Any) -> Record:
    def dense(x: Any) -> Any:
        return x.to_dense() if isinstance(x, torch.Tensor) and x.layout != torch.strided else x

    if name in ANY_OF_EQUALS:
        result = _pointed_at(name, *call, result)
    call, result = tree_map(dense, (call, result))
    inputs = {k: x for k, x in leaves("input", call).items() if isinstance(x, torch.Tensor)}
    return snapshot(inputs | leaves("output", result))


def _close(name: str, actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    if not (actual.is_floating_point() or actual.is_complex()):
        return actual == expected
    rtol, atol = map(max, default_tolerances(actual), own_tolerance(name, actual.dtype))
    wide = torch.complex128 if actual.is_complex() else torch.float64
    rounded = expected.to(actual.dtype).to(wide)
    return torch.isclose(actual.to(wide), rounded, rtol, atol, equal_nan=True)


def _no_further(actual: torch.Tensor, expected: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """Whether each element is as near to the exact one as the furthest of the expected ones."""
    errors = (expected.double() - exact).abs().nan_to_num(nan=0, posinf=0)
    return (actual.double() - exact).abs() <= errors.max()


def layout_difference(actual: Record, expected: Record) -> str | None:
    if actual.keys() != expected.keys():
        return f"it has {list(actual)}, in eager {list(expected)}"
    for label, (want, _) in expected.items():
        for fact, got in actual[label][0].items():
            if got != want.get(fact):
                return f"{label} has the {fact} {got}, in eager {want.get(fact)}"
    return None


def value_difference(name: str, actual: Record, expected: Record, precise: Record) -> str | None:
    """Where an element is not close to eager's, `precise` decides: eager has errors of its own."""
    for label, (_, want) in expected.items():
        got, exact = actual[label][1], precise.get(label, ({}, None))[1]
        if isinstance(want, float):
            got, want = torch.tensor(got), torch.tensor(want)
        if not isinstance(want, torch.Tensor):
            if got != want:
                return f"{label} is {got}, in eager {want}"
            continue
        close = _close(name, got, want)
        if isinstance(exact, torch.Tensor) and exact.shape == got.shape:
            close |= _close(name, got, exact)
            if got.is_floating_point() and not close.all():
                close |= _no_further(got, want, exact)
        if not close.all():
            at = tuple((~close).nonzero()[0].tolist())
            count = f"{int((~close).sum())} of {close.numel()} differ"
            return f"{label}{list(at)} is {got[at].item()}, in eager {want[at].item()}; {count}"
    return None
