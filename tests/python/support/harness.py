"""Compares everything that a caller can see of a compiled function with eager PyTorch."""

import copy
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

import fusewright as fw

Function = Callable[..., Any]
Builder = Callable[[], tuple[Function, Iterable[tuple[Any, ...]]]]
Tolerance = tuple[float, float]
Record = dict[str, tuple[dict[str, Any], Any]]  # label -> (exact properties, value)

INF = float("inf")
NAN = float("nan")
EXACT = (0, 0)
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8]


def runnable(target: str) -> str:
    """The target, emulated if this CPU cannot run it."""
    return target if fw._native.runs_on_host(target) else f"emulated:{target}"


@dataclass(frozen=True)
class Case:
    """`build` returns a function or a module, and the arguments of each call to it.

    The calls may be a generator, when something (a weight, say) must change between two of them.
    `raises`: at least one call raises this in eager, and exactly those must when compiled.
    `tol` is (rtol, atol); (0, 0) also compares the sign of zero.
    `fallback`: some op has to run in PyTorch. Otherwise none may.
    `direct`: through `fw.compile`, and not `torch.compile`.
    """

    build: Builder
    dynamic: bool | None = None
    raises: type[Exception] | tuple[type[Exception], ...] = ()
    tol: Tolerance | None = None
    grad: bool = False
    fallback: bool = False
    target: str = "host"
    direct: bool = False


class Wrap(torch.nn.Module):
    """A function of one argument, as export wants it."""

    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def forward(self, x):
        return self.fn(x)


def leaves(prefix: str, tree: Any) -> dict[str, Any]:
    return {prefix + keystr(path): leaf for path, leaf in tree_flatten_with_path(tree)[0]}


def snapshot(values: dict[str, Any]) -> Record:
    """Copy each value, noting its layout and the first earlier tensor it shares memory with."""
    record: Record = {}
    owners: dict[int, tuple[str, int]] = {}
    for label, value in values.items():
        if not isinstance(value, torch.Tensor):
            record[label] = {"type": type(value)}, value
            continue
        facts = {"type": torch.Tensor, "dtype": value.dtype, "shape": tuple(value.shape)}
        if value.numel():
            address = value.data_ptr()
            owner, start = owners.setdefault(value.untyped_storage().data_ptr(), (label, address))
            facts["strides"] = [
                s if n > 1 else None for n, s in zip(value.shape, value.stride(), strict=True)
            ]
            facts["alias"] = None if owner == label else f"{owner} at byte {address - start}"
        record[label] = facts, value.detach().clone()
    return record


def gradients(outputs: dict[str, Any], inputs: dict[str, Any]) -> dict[str, Any]:
    """Backpropagate fixed pseudo-random cotangents to every input that requires grad."""
    roots = [t for t in outputs.values() if getattr(t, "requires_grad", False)]
    wanted = {k: t for k, t in inputs.items() if getattr(t, "requires_grad", False)}
    rng = torch.Generator().manual_seed(1)
    cotangents = [torch.randn(t.shape, generator=rng, device="cpu").to(t) for t in roots]
    grads = torch.autograd.grad(roots, list(wanted.values()), cotangents, materialize_grads=True)
    # Autograd promises no layout for gradients, so only dtype, shape and values count.
    return {
        f"grad of {label}": grad.clone(memory_format=torch.contiguous_format)
        for label, grad in zip(wanted, grads, strict=True)
    }


def observe(spec: Case, wrap: Callable[[Function], Function]) -> Record:
    """Build the case afresh, make its calls through `wrap(fn)` and record what a caller sees."""
    torch.manual_seed(0)
    fn, calls = spec.build()
    run = wrap(fn)
    record: Record = {}
    kept: dict[str, Any] = {}
    for number, args in enumerate(calls):
        call = f"call {number}"
        with torch.set_grad_enabled(spec.grad):
            try:
                result = run(*args)
            except spec.raises as error:
                record[call] = {"raised": True}, error
                continue
        inputs, outputs = leaves(f"{call} input", args), leaves(f"{call} output", result)
        if isinstance(fn, torch.nn.Module):
            inputs |= leaves(f"{call} state", fn.state_dict(keep_vars=True))
        record[call] = {"raised": False, "outputs": list(outputs)}, None
        record |= snapshot(inputs | outputs)
        if spec.grad:
            record |= snapshot(gradients(outputs, inputs))
        kept |= outputs
    # A later call must not reuse the memory of a result the caller still holds.
    return record | snapshot({f"{label} at the end": value for label, value in kept.items()})


def assert_same_value(actual: Any, expected: Any, tol: Tolerance | None) -> None:
    if isinstance(expected, float):
        actual, expected = torch.tensor([actual, expected], dtype=torch.float64)
        tol = tol or (1.3e-6, 1e-5)  # item() usually widens a float32
    if not isinstance(expected, torch.Tensor):
        assert isinstance(expected, Exception) or actual == expected, f"{actual} != {expected}"
        return
    if not (expected.is_floating_point() or expected.is_complex()):
        tol = (0, 0)
    elif expected.element_size() == 1:  # FP8 has no arithmetic of its own
        actual, expected, tol = actual.float(), expected.float(), tol or (0, 0)
    rtol, atol = tol or (None, None)
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=atol, equal_nan=True)
    if tol == (0, 0) and expected.is_floating_point():
        flipped = (actual.signbit() != expected.signbit()) & ~expected.isnan()
        assert not flipped.any(), "the sign of a zero differs"


def check(spec: Case) -> None:
    def compiled(fn: Function) -> Function:
        options = {"fallback": spec.fallback, "target": spec.target}
        if spec.direct:
            return fw.compile(fn, **options)
        return torch.compile(
            fn, backend="fusewright", fullgraph=True, dynamic=spec.dynamic, options=options
        )

    expected = observe(spec, lambda fn: fn)
    assert expected, "the case makes no call"
    raised = any(facts.get("raised") for facts, _ in expected.values())
    assert raised == bool(spec.raises), "eager did not raise"

    before = fw.stats()
    capture = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}
    with torch._dynamo.config.patch(capture), warnings.catch_warnings():
        warnings.simplefilter("ignore", fw.FallbackWarning)
        actual = observe(spec, compiled)
    assert fw.stats().compiles > before.compiles, "nothing was compiled"
    assert (fw.stats().fallbacks > before.fallbacks) == spec.fallback, "nothing fell back"

    problems = []
    for label, (want_facts, want) in expected.items():
        got_facts, got = actual.get(label, ({}, None))
        try:
            assert got_facts == want_facts, f"{got_facts}, in eager {want_facts}: {got}"
            assert_same_value(got, want, spec.tol)
        except AssertionError as error:
            problems.append(f"{label}: {error}")
    assert not problems, "\n".join(problems[:10])


def assert_matches_eager(fn: Function, *calls: tuple[Any, ...], **how: Any) -> None:
    """Check `fn` on copies of each call's arguments. `how` sets the fields of `Case`."""
    torch.compiler.reset()
    check(Case(lambda: (fn, copy.deepcopy(calls)), **how))


def each(ops: dict[str, Function]) -> Function:
    """Many ops as one function, which is much quicker to trace. A failure names the op."""
    return lambda *args: {name: op(*args) for name, op in ops.items()}


def examples_in(page: str, section: str = "") -> list[str]:
    """The Python blocks of a Markdown file, or of one of its sections."""
    text = (Path(__file__).parents[3] / page).read_text()
    if section:
        text = text.split(f"\n## {section}\n")[1].split("\n## ")[0]
    return re.findall(r"```python\n(.*?)```", text, re.S)


def sample(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64).to(dtype)
    return torch.randint(-9 if dtype.is_signed else 0, 10, shape, dtype=dtype)


def edge_values(dtype: torch.dtype) -> torch.Tensor:
    """The values at which implementations differ, and a few ordinary ones."""
    if dtype == torch.bool:
        return torch.tensor([False, True, True])
    if dtype.is_floating_point:
        magnitudes = [0.0, 1e-3, 0.1, 0.5, 1.0, 1.5, 2.5, 7.0, 30.0, 200.0, INF]
        return torch.tensor([NAN, *magnitudes, *(-x for x in magnitudes)], dtype=dtype)
    limits = torch.iinfo(dtype)
    values = [
        limits.min,
        limits.min + 1,
        -70,
        -7,
        -2,
        0,
        1,
        2,
        3,
        7,
        70,
        limits.max - 1,
        limits.max,
    ]
    return torch.tensor([x for x in values if x >= limits.min], dtype=dtype)


def edge_pairs(dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    a, b = torch.cartesian_prod(edge_values(dtype), edge_values(dtype)).T.contiguous()
    return a, b
