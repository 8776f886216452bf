"""One trace, from its inputs to its graph."""

import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from fusewright._lowerings.registry import aten
from fusewright._torch import private
from fusewright._tracer.layouts import dense
from fusewright._tracer.memory import Captured
from fusewright._tracer.methods import Methods
from fusewright._tracer.padded_encoder import zeroing_padding
from fusewright._tracer.stand_ins import standing_in
from fusewright._tracer.symbols import Symbols
from fusewright._tracer.tensors import Traced
from fusewright._tracer.tracer import Tracer


class Session:
    """Declare the inputs through `memory`, `run` the code, `finish` the graph, and then `close`."""

    def __init__(self, symbols: Symbols) -> None:
        self._tracer = Tracer(symbols)
        self.symbols, self.memory, self.recorder = (
            symbols,
            self._tracer.memory,
            self._tracer.recorder,
        )

    def integer(self, name: str, size: Any, example: int | None = None) -> Any:
        """An int among the inputs. `size` is its formula."""
        number = self.recorder.number(size)
        node = self.memory.placeholder(name, number, example)
        self.recorder.define_by(size, lambda: node)
        return number

    def real(self, name: str, example: float | None = None) -> Any:
        """A float among the inputs. It comes in a float64 tensor on the CPU."""
        holder = (
            None if example is None else torch.tensor(example, dtype=torch.float64, device="cpu")
        )
        x = self.memory.input(name, dense(torch.float64, (), torch.device("cpu")), holder)
        return self._tracer.call(aten._local_scalar_dense.default, x)

    def run(
        self,
        code: Callable[[], Any],
        names: Iterable[tuple[dict[str, Any], str]],
        replaced: Mapping[Any, Any],
    ) -> Any:
        """`is_compiling` is true meanwhile, so that libraries skip their branches on values."""
        with (
            private.claiming_to_compile(),
            private.without_dynamo(),
            private.without_autocast_cache(),
            private.below_autograd(),
            standing_in(self._tracer, names, replaced),
            zeroing_padding(),
            Methods(),
            self._tracer,
        ):
            return _run_traced(code)

    @property
    def state(self) -> list[Captured]:
        return list(self.memory.captured.values())

    def finish(self, results: Sequence[Any]) -> tuple[GraphModule, list[Node]]:
        """The graph, which takes the state and then the inputs, and those that it changes."""
        tensors = [self.memory.traced(x) if isinstance(x, torch.Tensor) else x for x in results]
        changed = self.memory.write_back()
        outputs = [self.memory.read(x) if isinstance(x, Traced) else x for x in tensors]
        return self.recorder.root.finish(tuple(map(self.recorder.operand, outputs))), changed

    def close(self) -> bool:
        """Whether the code kept none of the tensors that vary, in places that no snapshot sees.

        Any that it did keep, as in an `lru_cache`, become real.
        """
        if self.memory.survivors():
            gc.collect()
        survivors = self.memory.survivors()
        are_constant = all(map(self.memory.is_constant, survivors))
        self.memory.make_real(survivors)
        self.recorder.examples.clear()
        return are_constant


def _run_traced(code: Callable[[], Any]) -> Any:
    return code()
