"""The compiler's time and memory on graphs of 2,000 and of 20,000 nodes, without PyTorch's."""

import multiprocessing
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from bench.table import print_header, print_row, verdict
from bench.timing import peak_bytes
from fusewright import _native

SIZES = 2_000, 20_000
ROWS = "f32[n, 64]"


@dataclass(frozen=True)
class Family:
    name: str
    lines: Callable[[int], Iterator[str]]
    """The body of a graph of about so many nodes, whose first input is `%0`."""
    goal: float = 15

    def compile(self, nodes: int) -> _native.Compilation:
        graph = _native.Graph.parse("\n".join([f"graph(%0: {ROWS}) {{", *self.lines(nodes), "}"]))
        return _native.compile(graph, _native.Target("host"), [], [], True, None, None, {})


def _chain(nodes: int) -> Iterator[str]:
    yield from (f"%{i + 1} = {'tanh' if i % 2 else 'neg'} %{i} : {ROWS}" for i in range(nodes))
    yield f"return %{nodes}"


def _layers(nodes: int) -> Iterator[str]:
    for i in range(nodes // 4):
        yield f"%w{i} = input : f32[64, 64]"
        yield f"%m{i} = matmul %{i}, %w{i} : {ROWS}"
        yield f"%t{i} = tanh %m{i} : {ROWS}"
        yield f"%{i + 1} = add %t{i}, %{i} : {ROWS}"
    yield f"return %{nodes // 4}"


def _shuffles(nodes: int) -> Iterator[str]:
    yield "%r0 = reshape %0 : f32[n, 4, 16]"
    for i in range(nodes // 2):
        yield f"%p{i} = permute %r{i} axes=[0, 2, 1] : f32[n, 16, 4]"
        yield f"%r{i + 1} = reshape %p{i} : f32[n, 4, 16]"
    yield f"return %r{nodes // 2}"


def _branches(nodes: int) -> Iterator[str]:
    for i in range(nodes // 3):
        yield f"%x{i} = input : {ROWS}"
        yield f"%t{i} = mul %x{i}, %0 : {ROWS}"
        yield f"%s{i} = sum %t{i} axes=[1] : f32[n]"
    yield "return " + ", ".join(f"%s{i}" for i in range(nodes // 3))


def _pieces(nodes: int) -> Iterator[str]:
    count = nodes // 2
    for i in range(count):
        yield from (f"%x{i} = input : {ROWS}", f"%t{i} = tanh %x{i} : {ROWS}")
    yield f"%c = concat {', '.join(f'%t{i}' for i in range(count))} axes=[1] : f32[n, {64 * count}]"
    yield "return %c"


def _updates(nodes: int) -> Iterator[str]:
    for i in range(nodes // 2):
        yield from (f"%x{i} = input : {ROWS}", f"%s{i} = sub %x{i}, %0 : {ROWS}")
    yield from (f"write %x{i}, %s{i}" for i in range(nodes // 2))
    yield "return"


FAMILIES = [
    Family("scale-deep-chain", _chain),
    Family("scale-deep-layers", _layers),
    Family("scale-deep-shuffles", _shuffles),
    Family("scale-wide-branches", _branches),
    Family("scale-wide-concat", _pieces),
    Family("scale-wide-updates", _updates),
]


def growth(families: Sequence[Family], settings: Namespace) -> None:
    """Ten times the nodes should take about ten times as much. Each is a fresh process."""
    print_header("compile: CPU seconds, and MB", *(f"{n:,}" for n in SIZES), "growth", "goal")
    for family in families:
        small, large = (_in_a_process(family, nodes) for nodes in SIZES)
        for unit, a, b in zip(("s", "MB"), small, large, strict=True):
            goal = verdict(f"{family.goal}x", b / a <= family.goal)
            print_row(f"{family.name}, {unit}", f"{a:.2f}", f"{b:.2f}", f"{b / a:.1f}x", goal)


def _in_a_process(family: Family, nodes: int) -> tuple[float, float]:
    """Not a fork, which would reuse the memory that earlier rows have freed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_cost, family, nodes).result()


def _cost(family: Family, nodes: int) -> tuple[float, float]:
    def used() -> tuple[float, float]:
        return time.process_time(), peak_bytes() / 1e6

    family.compile(12)  # the first use of LLVM
    before = used()
    family.compile(nodes)
    after = used()
    return after[0] - before[0], after[1] - before[1]
