"""Progress lines for long steps, on standard error."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TextIO

_ERASE_LINE = "\r\x1b[K"


@contextmanager
def step(name: str, *, has_bar: bool = False) -> Iterator[None]:
    """A step that fails leaves no line, so that the error stands alone."""
    stream, start = sys.stderr, time.perf_counter()
    with _counting_seconds(name, stream) if stream.isatty() and not has_bar else nullcontext():
        yield
    print(f"{name}: {time.perf_counter() - start:.1f} s", file=stream, flush=True)


@contextmanager
def _counting_seconds(name: str, terminal: TextIO) -> Iterator[None]:
    start, finished = time.perf_counter(), threading.Event()

    def count() -> None:
        while not finished.is_set():
            seconds = time.perf_counter() - start
            print(f"{_ERASE_LINE}{name}: {seconds:.0f} s", end="", file=terminal, flush=True)
            finished.wait(1)

    counter = threading.Thread(target=count, daemon=True)
    try:
        counter.start()  # it waits for the thread, so Ctrl-C can come after the first count
        yield
    finally:
        finished.set()
        if counter.is_alive():
            counter.join()
        print(_ERASE_LINE, end="", file=terminal, flush=True)
