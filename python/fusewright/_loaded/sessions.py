"""The native sessions in which a loaded file's calls run."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from fusewright import _native
from fusewright._base.forks import fork_safe_lock


class Sessions:
    """One for each concurrent call. With state there is only one, and calls take turns."""

    def __init__(self, model: _native.Model, threads: int | None) -> None:
        self.model, self.threads, self._cores = model, threads, _native.usable_cores()
        self._has_state = model.is_decoder or any(x.is_state for x in model.contents.stored)
        self._lock: AbstractContextManager[Any] = (
            fork_safe_lock() if self._has_state else nullcontext()
        )
        self._idle = [_native.Session(model)]

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            try:
                session = self._idle.pop()
            except IndexError:
                session = _native.Session(self.model)
            try:
                return method(session, *arguments)
            finally:
                self._idle.append(session)

    def copy(self) -> Sessions:
        other = Sessions(self.model, self.threads)
        if self._has_state:
            with self._lock:
                other._idle = [session.copy() for session in self._idle] or other._idle
        return other

    def thread_count(self) -> int:
        torch = sys.modules.get("torch")
        return self.threads or (torch.get_num_threads() if torch else self._cores)
