"""Recognizing files that users pass by mistake as weights, arrays or programs."""

import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath

from fusewright._base.errors import InvalidInputError

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
# The magic number of torch.save's legacy, non-zip format.
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")


def refuse_lfs_pointer(path: Path) -> None:
    if _start(path).startswith(_LFS_POINTER):
        raise InvalidInputError(
            f"{path} is a Git LFS pointer, not the file itself: fetch that with `git lfs pull`"
        )


def refuse_mistaken(path: Path, expected: str) -> None:
    """Raise if the file is a Git LFS pointer, or one of PyTorch's pickles."""
    refuse_lfs_pointer(path)
    if writer := _pickled_by(path):
        raise InvalidInputError(f"{path} was written by {writer}, expected {expected}")


def is_gguf(name: str) -> bool:
    """By its name, or else by its first bytes, since some tools name a file for its hash."""
    path = Path(name).expanduser()
    return (path.suffix == ".gguf" and not path.is_dir()) or _start(path).startswith(b"GGUF")


def _start(path: Path) -> bytes:
    if not path.is_file():  # reading from a pipe would consume its bytes
        return b""
    with path.open("rb") as file:
        return file.read(64)


def _pickled_by(path: Path) -> str | None:
    start = _start(path)
    if start.startswith(b"\x80") and _TORCH_MAGIC in start:
        return "torch.save"
    if start.startswith(b"PK"):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            members = {PurePosixPath(name).parts[1:] for name in archive.namelist()}
            if ("data.pkl",) in members:
                return "torch.jit.save" if ("constants.pkl",) in members else "torch.save"
    return None
