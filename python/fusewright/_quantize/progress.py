"""A progress bar on standard error, which is drawn only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ERASE_LINE = "\r\x1b[K"
_WIDTH = 30


@contextmanager
def progress_bar(name: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each of `total` steps. The bar is erased at the end."""
    done = 0

    def show(text: str) -> None:
        if sys.stderr is not None and sys.stderr.isatty():
            print(_ERASE_LINE + text, end="", file=sys.stderr, flush=True)

    def advance() -> None:
        nonlocal done
        done += 1
        show(f"{name} [{'#' * (_WIDTH * done // total):{_WIDTH}}] {done}/{total}")

    try:
        yield advance
    finally:
        show("")
