"""`save`, for several compiled functions in one file."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from fusewright._base.errors import InvalidInputError
from fusewright._base.torch_release import require_torch


def save(
    entries: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    targets: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
    assets: Mapping[str, bytes] | None = None,
) -> None:
    """Write results of `compile`, such as a model's methods, as the entries of one file.

    They share their weights, and the buffers that any of them changes. `load` gives the `assets`
    back, as it does the `metadata`. Otherwise this is as `Program.save`.
    """
    require_torch("fusewright.save")
    from fusewright._program import saving

    if not (isinstance(entries, Mapping) and entries and all(map(saving.is_text, entries))):
        raise InvalidInputError(
            f"got a {type(entries).__name__}, expected a dict from names to results of compile, "
            "with at least one"
        )
    for name, entry in entries.items():
        if not hasattr(entry, "_savable"):
            raise InvalidInputError(f"{name} is a {type(entry).__name__}: pass it to compile first")
    savables = {name: entry._savable() for name, entry in entries.items()}
    saving.save(savables, path, targets, metadata, assets)
