"""Compares a program with eager, run in three ways, and captured directly."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

import fusewright as fw
from fusewright import _native, sym
from fusewright._base.fallback import Warner
from fusewright._base.options import Options
from fusewright._engine.compiled_graph import CompiledGraph
from fusewright._frontends.dynamo import aot
from fusewright._fx.importer import ImportedGraph, Role, import_guarded
from fusewright._fx.nodes import is_view, mutates_input
from fuzz.guarded import guarded_like, guarding
from fuzz.program import EAGER, TRACED, Program, Sizes
from fuzz.recording import NeedsTracing, record
from support.harness import leaves, snapshot

_TARGETS = list(filter(_native.runs_on_host, ["host", *_native.target_names()]))
_CAPTURE = {"capture_scalar_outputs": True, "capture_dynamic_output_shape_ops": True}

# Of the programs that could be recorded.
_DYNAMO_EVERY = 23
# Beside what shaking each line by a unit does to an output.
_SLACK = 8

Judge = Callable[[Program, int], list[str]]
"""The faults of a program, given its seed."""


class Untraceable(Exception):
    """PyTorch gave up before it had a graph for us."""


def _target(seed: int) -> str:
    return _TARGETS[seed // 4 % len(_TARGETS)]


class _Ways:
    """A back end whose graphs run as `way` says."""

    def __init__(self, seed: int) -> None:
        self.way, self.is_compiling = "compiled", False
        self.at_end = seed % 4 != 0
        self._options = Options(target=_target(seed))

    def __call__(self, module, example_inputs):
        return aot.trace(module, example_inputs, self._compile, self._options)

    def compile(self, program: Program, prefers_dynamo: bool):
        if not (prefers_dynamo or program.dynamic or "cond(" in str(program)):
            with suppress(NeedsTracing):
                module = record(
                    program.function(EAGER), partial(program.arguments, program.calls[0])
                )
                compiled = cache(lambda: self._compile(module, Role.INFERENCE))
                return lambda *arguments: tuple(compiled()(list(arguments)))
        torch.compiler.reset()
        function = program.function(TRACED)
        return torch.compile(function, backend=self, dynamic=program.dynamic, fullgraph=True)

    def _compile(self, module, role):
        self.is_compiling = True
        imported = import_guarded(module, role=role, eager_random=False)
        ways = {"compiled": CompiledGraph(imported, self._options, Warner())}
        with guarding(self.at_end):
            apart = replace(self._options, disable=["reuse_memory"])
            ways["guarded"] = CompiledGraph(imported, apart, Warner())
        ways["interpreted"] = (
            ways["compiled"] if imported.callees else lambda x: _interpret(imported, x)
        )
        ways["traced"] = lambda arguments: _as_traced(module, arguments)

        def run(arguments):
            return ways[self.way](arguments)

        run._boxed_call, self.is_compiling = True, False
        return run


def _as_traced(module, arguments: list[Any]) -> Sequence[Any]:
    """By PyTorch, but in the layouts that tracing reported, which are not always eager's."""

    class AsTraced(torch.fx.Interpreter):
        def run_node(self, node):
            y, fake = super().run_node(node), node.meta.get("val")
            if node.op != "call_function" or not isinstance(y, torch.Tensor):
                return y
            if is_view(node) or mutates_input(node):
                return y
            steps = [n if isinstance(n, int) else n.node.hint or 2**40 for n in fake.stride()]
            order = sorted(range(y.dim()), key=steps.__getitem__, reverse=True)
            return torch.empty_permuted(y.shape, order, dtype=y.dtype).copy_(y)

    return AsTraced(module).run(*arguments, enable_io_processing=False)


def _interpret(imported: ImportedGraph, arguments: list[Any]) -> Sequence[Any]:
    native, graph = imported.graph, sym.Graph._wrap(imported.graph)
    tensors, sizes = imported.inputs(arguments)
    walk = sym.Interpreter(
        graph, tensors, dict(zip(map(repr, native.size_inputs), sizes, strict=True))
    )
    outputs = walk.run()
    for node, x in zip(graph.inputs, tensors, strict=True):
        if node.index in native.writes():
            x.copy_(walk[native.writes()[node.index]])
    values = {
        symbol: walk.symbols[name] for name, symbol in (graph.backed | graph.unbacked).items()
    }

    def evaluate(sizes):
        return [size if isinstance(size, int) else size.substitute(values) for size in sizes]

    outputs = [
        x.new_empty_strided(x.shape, evaluate(strides)).copy_(x)
        for x, strides in zip(outputs, native.output_strides(), strict=True)
    ] + evaluate(native.size_outputs)
    epilogue = imported.epilogue
    return epilogue(epilogue.keep(arguments), outputs) if epilogue else outputs


def _observe(function, arguments) -> dict[str, Any]:
    outputs = function(*arguments)
    return snapshot(leaves("input", arguments) | leaves("output", outputs))


def _tolerances(program: Program, sizes: Sizes, expected: dict[str, Any]) -> dict[str, float]:
    found = dict.fromkeys(expected, 0.0)
    for seed in range(2 if any(line.rounds for line in program.lines) else 0):
        for number, y in enumerate(program.shaken(sizes, seed)):
            label = f"output[{number}]"
            change = (y.double() - expected[label][1].double()).nan_to_num(0, 0, 0).abs()
            found[label] = max(found[label], _SLACK * float(change.max()) if y.numel() else 0)
    return found


def _differences(actual, expected, tolerances) -> Iterator[str]:
    for label, (facts, value) in expected.items():
        if actual[label][0] != facts:
            yield f"{label} has {actual[label][0]}, expected {facts}"
            continue
        try:
            how = {"rtol": 0, "atol": tolerances[label], "equal_nan": True}
            torch.testing.assert_close(actual[label][1], value, **how)
        except AssertionError as error:
            yield f"{label}: {' '.join(str(error).split())}"


def faults(program: Program, seed: int) -> list[str]:
    """Where PyTorch's own run of the traced graph differs from eager, that run is the judge."""
    ways = _Ways(seed)
    with torch.no_grad(), torch._dynamo.config.patch(_CAPTURE), warnings.catch_warnings():
        warnings.simplefilter("ignore", fw.FallbackWarning)
        compiled = ways.compile(program, prefers_dynamo=seed % _DYNAMO_EVERY == 0)
        for sizes in program.calls:
            if found := list(_faults_of_call(program, sizes, compiled, ways)):
                return found
    return faults_when_captured(program, seed)


def faults_when_captured(program: Program, seed: int) -> list[str]:
    with torch.no_grad():
        return list(_faults_of_captured_calls(program, _target(seed)))


def _faults_of_captured_calls(program: Program, target: str) -> Iterator[str]:
    """One function serves all the calls, so that its traces are tried on other sizes."""
    function = program.function(EAGER)
    captured = fw.compile(function, target=target)
    for sizes in program.calls:
        expected = _observe(function, program.arguments(sizes))
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                actual = _observe(captured, program.arguments(sizes))
        except fw.Error as error:
            yield f"captured at {sizes}: {error!r}"
            continue
        for name in _unspecified(program, sizes):
            for facts, _ in (*actual.values(), *expected.values()):
                facts.pop(name, None)
        found = [*_differences(actual, expected, _tolerances(program, sizes, expected))]
        found += [str(x.message) for x in caught if function.__name__ + ":" in str(x.message)]
        yield from (f"captured at {sizes}: {text}" for text in found)


def _unspecified(program: Program, sizes: Sizes) -> list[str]:
    """What a trace for all sizes may get otherwise than eager, where an input has a size of 1."""
    if not any(1 in x.shape for x in program.arguments(sizes)):
        return []
    may_copy = any(f".{name}(" in str(program) for name in ("reshape", "flatten", "contiguous"))
    return ["strides", "alias"] if may_copy else ["strides"]


def _faults_of_call(program: Program, sizes: Sizes, compiled, ways: _Ways) -> Iterator[str]:
    def run(way):
        ways.way, arguments = way, program.arguments(sizes)
        if way == "guarded":
            arguments = [guarded_like(x, ways.at_end).copy_(x) for x in arguments]
        return _observe(compiled, arguments)

    try:
        traced = run("traced")
    except Exception as error:
        if not ways.is_compiling:
            raise Untraceable from error
        yield f"compiling: {error}"
        return
    expected = _observe(program.function(EAGER), program.arguments(sizes))
    tolerances = _tolerances(program, sizes, expected)
    for way in ("interpreted", "compiled", "guarded"):
        try:
            actual = run(way)
        except fw.Error as error:
            yield f"{way} at {sizes}: {error!r}"
            continue
        found = list(_differences(actual, expected, tolerances))
        if found and any(_differences(actual, traced, tolerances)):
            yield from (f"{way} at {sizes}: {text}" for text in found)


def shrink(program: Program, seed: int, judge: Judge) -> Program:
    """Drop the outputs and the lines that the fault does not need."""

    def candidates():
        yield from (
            replace(program, calls=(sizes,)) for sizes in program.calls if program.calls[1:]
        )
        for i, line in enumerate(program.lines):
            if i + 1 < len(program.lines) or program.outputs != (line.name,):
                yield replace(program, lines=program.lines[: i + 1], outputs=(line.name,))
        for i in range(len(program.lines)):
            yield replace(program, lines=program.lines[:i] + program.lines[i + 1 :])
        for name in program.outputs[len(program.outputs) == 1 :]:
            yield replace(program, outputs=tuple(x for x in program.outputs if x != name))

    def still_fails(candidate):
        try:
            for sizes in candidate.calls:
                candidate.function(EAGER)(*candidate.arguments(sizes))
        except Exception:
            return False
        try:
            return bool(judge(candidate, seed))
        except Untraceable:
            return False

    while smaller := next(filter(still_fails, candidates()), None):
        program = smaller
    return program
