"""The disk cache's directory and size limit."""

import os

import torch

from fusewright import _native
from fusewright._base.errors import InvalidInputError

_DEFAULT_MEGABYTES = "512"


def disk_cache() -> _native.DiskCache | None:
    """The cache for the current settings. None if it is off, or there is no home directory."""
    text = os.environ.get("FUSEWRIGHT_CACHE_MB") or _DEFAULT_MEGABYTES
    try:
        most_bytes = int(float(text) * 1e6)
    except (ValueError, OverflowError):
        most_bytes = -1
    if not 0 <= most_bytes < 2**63:
        raise InvalidInputError(f"FUSEWRIGHT_CACHE_MB is {text!r}, expected a number, 0 or more")
    folder = os.path.expanduser(os.environ.get("FUSEWRIGHT_CACHE_DIR") or _default_folder())
    if most_bytes == 0 or torch.compiler.config.force_disable_caches or folder.startswith("~"):
        return None
    return _native.DiskCache(os.path.abspath(folder), most_bytes)


def _default_folder() -> str:
    root = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(root if os.path.isabs(root) else "~/.cache", "fusewright")
