"""`load`: a saved program, called from Python."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from fusewright import _native
from fusewright._base.dtypes import LONG_NAMES
from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._base.forks import fork_safe_lock
from fusewright._loaded import arrays, trees
from fusewright._loaded.decoder import Decoder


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


class LoadedProgram:
    """What `load` returns. Call it as you would the original, from any number of threads.

    It takes NumPy arrays or tensors, and returns tensors if it was given any. If it has state, such
    as a KV cache, its calls run one at a time. A deep copy shares the weights, but not the state.
    """

    def __init__(self, model: _native.Model, threads: int | None) -> None:
        contents, program = model.contents, model.program
        self.inputs: tuple[Port, ...] = tuple(map(port_of, contents.inputs))
        self.outputs: tuple[Port, ...] = tuple(map(port_of, contents.outputs))
        self.metadata: Mapping[str, str] = MappingProxyType(contents.metadata)
        self.target: str = program.target
        """The target whose code was picked for this CPU."""

        signature, feeds = json.loads(contents.python_signature), contents.feeds
        self._arguments, self._result = dict(signature["arguments"]), signature["result"]
        if model.is_decoder:  # the runtime passes the other arguments
            self._arguments = {"input_ids": self._arguments["input_ids"]}
        self._written = list(filter(model.changes, range(len(self.inputs))))
        self._is_random = any(feed.kind is _native.FeedKind.SEED for feed in feeds)
        self._model, self._threads, self._cores = model, threads, _native.usable_cores()
        ports = [tree.get("port") for tree in self._arguments.values()]
        is_plain = ports == list(range(len(self.inputs))) and not (self._written or self._is_random)
        self._plain_count = len(ports) if is_plain and ports else None
        """The number of arguments, if the bindings can take a call's tensors as they come."""

        self._has_state = model.is_decoder or any(stored.is_state for stored in contents.stored)
        self._lock: AbstractContextManager[Any] = (
            fork_safe_lock() if self._has_state else nullcontext()
        )
        self._idle = [_native.Session(model)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_plain = len(args) == self._plain_count and not kwargs
        if is_plain and (host := arrays.TORCH.native_host(args[0])):
            results = self._in_session(_native.Session.run_as_given, args, host, self._threads)
            if results is not None:
                return trees.build(self._result, results)
        leaves = trees.flatten_call(self._arguments, args, kwargs)
        return trees.build(self._result, self._run_flat([leaves[i] for i in range(len(leaves))]))

    def __deepcopy__(self, memo: dict[int, Any]) -> LoadedProgram:
        other = LoadedProgram(self._model, self._threads)
        if self._has_state:
            with self._lock:
                other._idle = [session.copy() for session in self._idle] or other._idle
        return other

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(p.name for p in ps) for ps in (self.inputs, self.outputs))
        return f"<fusewright program from ({inputs}) to ({outputs}), for {self.target}>"

    def reset(self) -> None:
        """Put the state back to what was saved."""
        with self._lock:
            for session in self._idle:
                session.reset()

    def decoder(self) -> Decoder:
        """The slots of an exported language model. A plain call appends to slot 0."""
        if not self._model.is_decoder:
            reason = self.metadata.get("no_slots", "`fusewright export` did not give it any")
            raise UnsupportedError(f"this file has no slots: {reason}")
        return Decoder(self._in_session, self._thread_count)

    def _run_flat(self, leaves: Sequence[Any]) -> list[Any]:
        if len(leaves) != len(self.inputs):
            raise InvalidInputError(f"got {len(leaves)} inputs, expected {len(self.inputs)}")
        given, dense, libraries, located = [], [], [], []
        for port, leaf in zip(self.inputs, leaves, strict=True):
            given.append(leaf if port.shape else arrays.from_number(leaf, port.dtype, port.name))
            libraries.append(library := arrays.library_of(given[-1], port.name))
            dense.append(x := library.dense(given[-1], port.name))
            address, dtype = library.locate(x)
            located.append((address, arrays.short_name(dtype, port.name), x.shape))
        for i in self._written:
            named = {port.name: x for port, x in zip(self.inputs, given, strict=True)}
            arrays.require_writable(self.inputs[i].name, named)

        maker = arrays.TORCH if arrays.TORCH in libraries else arrays.NUMPY
        seed = maker.draw_seed() if self._is_random else 0
        threads = self._thread_count()
        results: list[Any] = self._in_session(
            _native.Session.run, located, seed, maker.allocate, threads
        )
        for i in self._written:
            libraries[i].write_back(given[i], dense[i])
        return results

    def _in_session(self, method: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            try:
                session = self._idle.pop()
            except IndexError:
                session = _native.Session(self._model)
            try:
                return method(session, *arguments)
            finally:
                self._idle.append(session)

    def _thread_count(self) -> int:
        torch = sys.modules.get("torch")
        return self._threads or (torch.get_num_threads() if torch else self._cores)


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, check_weights: bool = True
) -> LoadedProgram:
    """Map a file that `Program.save` wrote. It holds machine code: trust it as a shared library.

    By default a call takes as many `threads` as PyTorch's ops do, or without PyTorch one for each
    core. Without `check_weights`, the weights stay unread until a call needs them.
    """
    if threads is not None and not (type(threads) is int and 1 <= threads <= _native.MOST_THREADS):
        raise InvalidInputError(f"threads is {threads!r}, expected 1 to {_native.MOST_THREADS}")
    return LoadedProgram(_native.load(as_path(path), bool(check_weights)), threads)


def as_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise InvalidInputError(f"got {path!r}, expected the path of a file")
    return os.fsdecode(path)
