"""What a file holds, whether or not this CPU can run it."""

import os
from dataclasses import asdict
from typing import Any

from fusewright import _native
from fusewright._base.dtypes import LONG_NAMES
from fusewright._loaded.entry import port_of
from fusewright._loaded.program import as_path

_INT64 = range(-(2**63) + 1, 2**63 - 1)


def describe(path: str | os.PathLike[str], check_weights: bool = True) -> dict[str, Any]:
    """The file's description, as values that JSON can hold. Its ports are the first entry's."""
    version, contents = _native.read_file(as_path(path), check_weights)
    entries, stored = contents.entries, contents.stored
    return {
        "format_version": version,
        "written_by": contents.written_by,
        "bytes": os.path.getsize(path),
        **_entry(entries[0]),
        "entries": {entry.name: _entry(entry) for entry in entries},
        "weights": [_stored(x) for x in stored if not x.is_state],
        "state": [_stored(x) for x in stored if x.is_state],
        "targets": list(map(_target, zip(*(x.programs for x in entries), strict=False))),
        "metadata": contents.metadata,
        "assets": {name: place.bytes for name, place in contents.assets.items()},
    }


def _entry(entry: _native.Entry) -> dict[str, Any]:
    return {
        "inputs": list(map(_port, entry.inputs)),
        "outputs": list(map(_port, entry.outputs)),
        "dimensions": [
            {"name": name, "min": _bound(low), "max": _bound(high)}
            for name, low, high in entry.programs[0].dimensions()
        ],
    }


def _port(native: _native.Port) -> dict[str, Any]:
    port = port_of(native)
    return asdict(port) | {"shape": list(port.shape)}


def _bound(end: int) -> int | None:
    return end if end in _INT64 else None


def _stored(x: _native.Stored) -> dict[str, Any]:
    return {"name": x.name, "dtype": LONG_NAMES[x.dtype], "shape": x.shape, "bytes": x.bytes}


def _target(programs: tuple[_native.Program, ...]) -> dict[str, Any]:
    """They are the entries' programs for one target."""
    program, code = programs[0], [n for each in programs for n in _code_bytes(each)]
    return {
        "name": program.target,
        "features": program.features,
        "kernels": len(code),
        "code_bytes": sum(code),
        "runs_here": program.runs_here(),
    }


def _code_bytes(program: _native.Program) -> list[int]:
    return program.code_bytes() + [n for region in program.regions() for n in _code_bytes(region)]
