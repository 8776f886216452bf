"""What a file holds, whether or not this CPU can run it."""

import os
from dataclasses import asdict
from typing import Any

from fusewright import _native
from fusewright._base.dtypes import LONG_NAMES
from fusewright._loaded.program import as_path, port_of

_INT64 = range(-(2**63) + 1, 2**63 - 1)


def describe(path: str | os.PathLike[str], check_weights: bool = True) -> dict[str, Any]:
    """The file's description, as values that JSON can hold."""
    version, contents = _native.read_file(as_path(path), check_weights)
    programs, stored = contents.programs, contents.stored
    return {
        "format_version": version,
        "written_by": contents.written_by,
        "bytes": os.path.getsize(path),
        "inputs": list(map(_port, contents.inputs)),
        "outputs": list(map(_port, contents.outputs)),
        "dimensions": [
            {"name": name, "min": _bound(low), "max": _bound(high)}
            for name, low, high in programs[0].dimensions()
        ],
        "weights": [_stored(x) for x in stored if not x.is_state],
        "state": [_stored(x) for x in stored if x.is_state],
        "targets": list(map(_target, programs)),
        "metadata": contents.metadata,
    }


def _port(native: _native.Port) -> dict[str, Any]:
    port = port_of(native)
    return asdict(port) | {"shape": list(port.shape)}


def _bound(end: int) -> int | None:
    return end if end in _INT64 else None


def _stored(x: _native.Stored) -> dict[str, Any]:
    return {"name": x.name, "dtype": LONG_NAMES[x.dtype], "shape": x.shape, "bytes": x.bytes}


def _target(program: _native.Program) -> dict[str, Any]:
    code = _code_bytes(program)
    return {
        "name": program.target,
        "features": program.features,
        "kernels": len(code),
        "code_bytes": sum(code),
        "runs_here": program.runs_here(),
    }


def _code_bytes(program: _native.Program) -> list[int]:
    return program.code_bytes() + [n for region in program.regions() for n in _code_bytes(region)]
