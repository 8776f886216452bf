"""Checks of output paths. They run first, so that no long computation is wasted."""

from collections.abc import Iterable
from pathlib import Path

from fusewright._base.errors import InvalidInputError


def check_destination(path: Path) -> None:
    if path.is_dir():
        raise InvalidInputError(f"{path} is a folder, expected the name of a file")
    if not path.parent.is_dir():
        raise InvalidInputError(f"{path}: there is no folder {path.parent}")


def check_not_read(output: Path, sources: Iterable[Path], role: str) -> None:
    """Files are compared by inode, which sees through symbolic and hard links."""
    if not output.exists():
        return
    for source in sources:
        if source.exists() and source.samefile(output):
            link = "" if source == output else f": it is the same file as {source}"
            raise InvalidInputError(f"{output} is both {role} and the output{link}")
