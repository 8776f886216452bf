"""One entry point of a saved program, called from Python."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fusewright import _native
from fusewright._base.dtypes import LONG_NAMES
from fusewright._base.errors import InvalidInputError
from fusewright._loaded import arrays, trees
from fusewright._loaded.sessions import Sessions


@dataclass(frozen=True)
class Port:
    """An input or an output of a saved program."""

    name: str
    dtype: str
    """As NumPy and PyTorch name it: "float32"."""
    shape: tuple[int | str, ...]
    """A size that varies is a formula: "batch", or "2*n + 1"."""


def port_of(port: _native.Port) -> Port:
    shape = tuple(int(size) if size.isdecimal() else size for size in port.shape)
    return Port(port.name, LONG_NAMES[port.dtype], shape)


class Entry:
    """It takes NumPy arrays or tensors, and returns tensors if it was given any."""

    def __init__(self, sessions: Sessions, number: int) -> None:
        model = sessions.model
        entry = model.contents.entries[number]
        self.inputs: tuple[Port, ...] = tuple(map(port_of, entry.inputs))
        self.outputs: tuple[Port, ...] = tuple(map(port_of, entry.outputs))
        self.target: str = model.target
        """The target whose code was picked for this CPU."""

        self._sessions, self._number = sessions, number
        signature = json.loads(entry.python_signature)
        self._arguments, self._result = dict(signature["arguments"]), signature["result"]
        if model.is_decoder and number == 0:  # the runtime passes the other arguments
            self._arguments = {"input_ids": self._arguments["input_ids"]}
        self._written = [i for i in range(len(self.inputs)) if model.changes(number, i)]
        self._is_random = any(feed.kind is _native.FeedKind.SEED for feed in entry.feeds)
        ports = [tree.get("port") for tree in self._arguments.values()]
        is_plain = ports == list(range(len(self.inputs))) and not (self._written or self._is_random)
        self._plain_count = len(ports) if is_plain and ports else None
        """The number of arguments, if the bindings can take a call's tensors as they come."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = len(args) == self._plain_count and not kwargs
        if is_plain and (host := arrays.TORCH.native_host(args[0])):
            sessions, run = self._sessions, _native.Session.run_as_given
            results = sessions.call(run, self._number, args, host, sessions.threads)
            if results is not None:
                return trees.build(self._result, results)
        return trees.build(self._result, self._run_flat(self._leaves(args, kwargs)))

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(p.name for p in ps) for ps in (self.inputs, self.outputs))
        return f"<fusewright program from ({inputs}) to ({outputs}), for {self.target}>"

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        leaves = trees.flatten_call(self._arguments, args, kwargs)
        return [leaves[i] for i in range(len(leaves))]

    def _run_flat(self, leaves: Sequence[Any]) -> list[Any]:
        given, libraries, dense, located = self._locate(leaves)
        for i in self._written:
            named = {port.name: x for port, x in zip(self.inputs, given, strict=True)}
            arrays.require_writable(self.inputs[i].name, named)

        maker = arrays.TORCH if arrays.TORCH in libraries else arrays.NUMPY
        seed = maker.draw_seed() if self._is_random else 0
        threads = self._sessions.thread_count()
        results: list[Any] = self._sessions.call(
            _native.Session.run, self._number, located, seed, maker.allocate, threads
        )
        for i in self._written:
            libraries[i].write_back(given[i], dense[i])
        return results

    def _locate(self, leaves: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any], list[Any]]:
        """The leaves as arrays, their libraries, their dense forms, and where those lie."""
        if len(leaves) != len(self.inputs):
            raise InvalidInputError(f"got {len(leaves)} inputs, expected {len(self.inputs)}")
        given, libraries, dense, located = [], [], [], []
        for port, leaf in zip(self.inputs, leaves, strict=True):
            given.append(leaf if port.shape else arrays.from_number(leaf, port.dtype, port.name))
            libraries.append(library := arrays.library_of(given[-1], port.name))
            dense.append(x := library.dense(given[-1], port.name))
            address, dtype = library.locate(x)
            located.append((address, arrays.short_name(dtype, port.name), x.shape))
        return given, libraries, dense, located
