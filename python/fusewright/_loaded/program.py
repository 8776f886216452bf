"""`load`: a saved program, called from Python."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any

from fusewright import _native
from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._loaded.decoder import Decoder
from fusewright._loaded.entry import Entry
from fusewright._loaded.sessions import Sessions


class _Assets(Mapping[str, bytes]):
    """Each is copied out of the file when it is asked for."""

    def __init__(self, model: _native.Model) -> None:
        self._model, self._names = model, list(model.contents.assets)

    def __getitem__(self, name: str) -> bytes:
        if name not in self:
            raise KeyError(name)
        return self._model.asset(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class LoadedProgram(Entry):
    """What `load` returns. Call it as you would the original, from any number of threads.

    It takes NumPy arrays or tensors, and returns tensors if it was given any. If it has state, such
    as a KV cache, its calls run one at a time. A deep copy shares the weights, but not the state.
    """

    def __init__(self, sessions: Sessions) -> None:
        super().__init__(sessions, 0)
        contents = sessions.model.contents
        self.entries: Mapping[str, Entry] = MappingProxyType(
            {entry.name: Entry(sessions, i) for i, entry in enumerate(contents.entries)}
        )
        """They share the weights and the state. A call of the program runs the first."""
        self.metadata: Mapping[str, str] = MappingProxyType(contents.metadata)
        self.assets: Mapping[str, bytes] = _Assets(sessions.model)

    def __deepcopy__(self, memo: dict[int, Any]) -> LoadedProgram:
        return LoadedProgram(self._sessions.copy())

    def reset(self) -> None:
        """Put the state back to what was saved."""
        self._sessions.call(_native.Session.reset)

    def decoder(self) -> Decoder:
        """The slots of an exported language model. A plain call appends to slot 0."""
        if not self._sessions.model.is_decoder:
            reason = self.metadata.get("no_slots", "`fusewright export` did not give it any")
            raise UnsupportedError(f"this file has no slots: {reason}")
        return Decoder(self._sessions, self.entries.get("encode"))


def load(
    path: str | os.PathLike[str], *, threads: int | None = None, check_weights: bool = True
) -> LoadedProgram:
    """Map a file that `Program.save` wrote. It holds machine code: trust it as a shared library.

    By default a call takes as many `threads` as PyTorch's ops do, or without PyTorch one for each
    core. Without `check_weights`, the weights stay unread until a call needs them.
    """
    if threads is not None and not (type(threads) is int and 1 <= threads <= _native.MOST_THREADS):
        raise InvalidInputError(f"threads is {threads!r}, expected 1 to {_native.MOST_THREADS}")
    return LoadedProgram(Sessions(_native.load(as_path(path), bool(check_weights)), threads))


def as_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or "\0" in os.fsdecode(path):
        raise InvalidInputError(f"got {path!r}, expected the path of a file")
    return os.fsdecode(path)
