"""Progress on standard error. What is redrawn in place is shown only on a terminal."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import TypeVar

T = TypeVar("T")

_ERASE_LINE = "\r\x1b[K"
_BAR_WIDTH = 30


@contextmanager
def _live_line() -> Iterator[Callable[[str], None]]:
    """Yields the function that replaces the line's text. The line is erased at the end."""
    stream = sys.stderr

    def show(text: str) -> None:
        if stream is not None and stream.isatty():
            print(_ERASE_LINE + text, end="", file=stream, flush=True)

    try:
        yield show
    finally:
        show("")


@contextmanager
def progress_bar(name: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each of `total` steps."""
    done = 0

    def advance() -> None:
        nonlocal done
        done += 1
        show(f"{name} [{'#' * (_BAR_WIDTH * done // total):{_BAR_WIDTH}}] {done}/{total}")

    with _live_line() as show:
        yield advance


def tracked(name: str, steps: Sequence[T]) -> Iterator[T]:
    """The steps, with a progress bar if there are several."""
    with progress_bar(name, len(steps)) as advance:
        for each in steps:
            yield each
            if len(steps) > 1:
                advance()


@contextmanager
def step(name: str, *, has_bar: bool = False) -> Iterator[None]:
    """A step that fails leaves no line, so that the error stands alone."""
    stream, start = sys.stderr, time.perf_counter()
    with _counting_seconds(name) if stream.isatty() and not has_bar else nullcontext():
        yield
    print(f"{name}: {time.perf_counter() - start:.1f} s", file=stream, flush=True)


@contextmanager
def _counting_seconds(name: str) -> Iterator[None]:
    start, finished = time.perf_counter(), threading.Event()

    def count() -> None:
        while not finished.is_set():
            show(f"{name}: {time.perf_counter() - start:.0f} s")
            finished.wait(1)

    counter = threading.Thread(target=count, daemon=True)
    with _live_line() as show:
        try:
            counter.start()  # it waits for the thread, so Ctrl-C can come after the first count
            yield
        finally:
            finished.set()
            if counter.is_alive():
                counter.join()
