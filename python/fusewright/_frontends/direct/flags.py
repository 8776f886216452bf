"""Notices which of PyTorch's settings traced code reads or sets. No snapshot can see into C++."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

from fusewright import _native
from fusewright._program.noticed import Noticed
from fusewright._program.reach import PLAIN
from fusewright._torch.private import flag_getters
from fusewright._tracer.lines import is_traced_codes_own


class FlagWatcher:
    def __init__(self, noticed: Noticed) -> None:
        self._noticed = noticed
        self._before: dict[Any, Any] = {}
        """For each setter that was called, the former value."""

    def call(
        self,
        code: Callable[[], Any],
        others: Iterable[Any] = (),
        report: Callable[[Any, FrameType], None] | None = None,
    ) -> Any:
        """A thread has one tripwire, so this one also reports the calls of `others`."""
        getters = flag_getters()

        def on_call(function: Any) -> None:
            if not is_traced_codes_own(frame := sys._getframe(1)):
                return
            if function in getters:
                self._note(function, getters[function])
            elif report:
                report(function, frame)

        return _native.call_with_tripwire(code, [*getters, *others], on_call)

    def _note(self, function: Any, getter: Callable[[], Any]) -> None:
        with suppress(TypeError, RuntimeError):  # it asks about an argument
            if isinstance(value := getter(), (*PLAIN, tuple)):
                self._noticed.flags[getter] = None
                if "set_" in function.__name__:
                    self._before.setdefault(function, value)

    def take_back(self) -> list[str]:
        """Reset what the code has left changed, as far as one argument can. Name the setters."""
        getters = flag_getters()
        changed = [x for x, before in self._before.items() if getters[x]() != before]
        for setter in changed:
            with suppress(TypeError, RuntimeError):
                setter(self._before[setter])
        return [setter.__name__ for setter in changed]
