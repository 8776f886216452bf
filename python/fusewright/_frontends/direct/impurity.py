"""Notices what traced code does that no later call could repeat: input and output, and chance."""

import builtins
import datetime
import dis
import io
import os
import queue
import random
import sys
import time
from collections.abc import Callable, Iterator
from itertools import chain
from types import BuiltinMethodType, FrameType, MethodType
from typing import Any

import numpy as np
import torch

from fusewright._frontends.direct.flags import FlagWatcher
from fusewright._frontends.direct.side_effects import line_naming
from fusewright._program.reach import Reach, is_local_file
from fusewright._tracer.refusals import Untraceable

_CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
_MEMORY: Any = io.BytesIO()
_TEXT_FILE = io.TextIOWrapper(io.BufferedRandom(_MEMORY))
_IMPURE: dict[str, list[Any]] = {
    "draws from Python's random": [random.random, random.getrandbits, os.urandom],
    "reads the clock": [
        *(getattr(time, name + unit) for name in _CLOCKS for unit in ("", "_ns")),
        *(time.sleep, datetime.datetime.now),
    ],
    "does input or output": [
        *(builtins.print, builtins.input, builtins.open),
        *(
            getattr(x, name)
            for x in (_TEXT_FILE, _TEXT_FILE.buffer, io.StringIO())
            for name in ("read", "write")
        ),
    ],
    "sets PyTorch's generator": [torch.default_generator.manual_seed, torch.default_generator.seed],
}
_ANY_VARIABLE = (builtins.eval, builtins.exec, builtins.globals)
_REASONS = {x.__name__: reason for reason, functions in _IMPURE.items() for x in functions}


def _report(function: Any, frame: FrameType) -> None:
    if function in _ANY_VARIABLE:
        is_named = function is globals and _is_indexed_by_constant(frame)
        if is_local_file(frame.f_globals.get("__file__")) and not is_named:
            raise Untraceable(f"it may use any variable, through {function.__name__}")
    elif reason := _REASONS.get(function.__name__):
        raise Untraceable(f"it {reason}")


def _is_indexed_by_constant(frame: FrameType) -> bool:
    """Of the result of the call that the frame is making."""
    following = (x.opname for x in dis.get_instructions(frame.f_code) if x.offset > frame.f_lasti)
    first, second, *_ = *(name for name in following if name != "CALL"), "", ""
    return first == "LOAD_CONST" and second in ("BINARY_SUBSCR", "STORE_SUBSCR")


def guarded_next(reach: Reach) -> Callable[..., Any]:
    """In the place of `next`, which may advance only the iterators that the call has made."""

    def stand_in(iterator: Any, /, *default: Any) -> Any:
        if id(iterator) in reach.paths:
            raise Untraceable(f"it advances the iterator {reach.paths[id(iterator)]}")
        return next(iterator, *default)

    return stand_in


def _refuse_streams(reach: Reach) -> None:
    """What a loop or a queue's method takes cannot be put back, so naming one is enough."""
    kinds = (queue.SimpleQueue,) if "next" in reach.local_names else (queue.SimpleQueue, Iterator)
    for x in reach.reached:
        name = _last(path := reach.paths[id(x)])
        if name in reach.local_names and isinstance(x, kinds) and not isinstance(x, io.IOBase):
            raise Untraceable(f"it advances the iterator or queue {path}", line_naming(reach, name))


def call_if_pure(call: Callable[[], Any], reach: Reach) -> Any:
    """Raises before an impure function runs. Draws and settings are found later, and undone."""
    _refuse_streams(reach)
    generators = [(name, x, _state_of(x)) for name, x in _numpy_generators(reach)]
    flags = FlagWatcher(reach.noticed)
    try:
        returned = flags.call(call, chain(_ANY_VARIABLE, *_IMPURE.values()), _report)
    finally:
        setters = flags.take_back()
        drawn = [
            (name, x, before)
            for name, x, before in generators
            if repr(_state_of(x)) != repr(before)
        ]
        for _, x, before in drawn:
            if hasattr(x, "set_state"):
                x.set_state(before)
            else:
                x.bit_generator.state = before
    if drawn:
        raise Untraceable("it draws from NumPy's random", line_naming(reach, drawn[0][0]))
    if setters:
        raise Untraceable(f"it changes a setting of PyTorch's, by {setters[0]}")
    return returned


def _last(path: str) -> str:
    return path.rpartition(".")[2]


def _numpy_generators(reach: Reach) -> Iterator[tuple[str, Any]]:
    """Each with a name by which the code gets at it."""
    if "random" in reach.names:
        yield "random", np.random
    for x in reach.reached if "numpy.random" in sys.modules else ():
        owner = x.__self__ if isinstance(x, BuiltinMethodType | MethodType) else x
        if isinstance(owner, np.random.Generator | np.random.RandomState):
            yield _last(reach.paths[id(x)]), owner


def _state_of(generator: Any) -> Any:
    if hasattr(generator, "get_state"):
        name, key, *others = generator.get_state()
        return name, key.tolist(), *others
    return generator.bit_generator.state
