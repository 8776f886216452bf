"""Matching the arrays in files to a program's ports: its inputs and outputs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from fusewright import Port
from fusewright._base.errors import InvalidInputError
from fusewright._command import arrays
from fusewright._command.arrays import Array
from fusewright._loaded.arrays import numpy_dtype


def read_inputs(arguments: Sequence[str], ports: Sequence[Port]) -> list[Array]:
    given = read_for_ports(arguments, ports, "input")
    if missing := [port.name for port in ports if port.name not in given]:
        raise InvalidInputError(f"no array was given for {', '.join(missing)}")
    return [given[port.name] for port in ports]


def read_for_ports(arguments: Sequence[str], ports: Sequence[Port], kind: str) -> dict[str, Array]:
    """Named arrays go to their ports, and unnamed ones fill the remaining ports in order."""
    dtypes = {port.name: port.dtype for port in ports}
    known = f"the {kind}s are {', '.join(dtypes)}" if dtypes else f"there are no {kind}s"
    given, unnamed = {}, []
    for argument in arguments:
        for name, array in _entries(argument):
            if name in given:
                raise InvalidInputError(f"{argument}: {name} is given twice")
            if name in dtypes:
                given[name] = array
            elif name is None or name.startswith("arr_"):  # np.savez's name for unnamed arrays
                unnamed.append(array)
            else:
                raise InvalidInputError(f"{argument}: there is no {kind} {name!r}; {known}")
    left = [name for name in dtypes if name not in given]
    if len(unnamed) > len(left):
        raise InvalidInputError(f"got {len(given) + len(unnamed)} arrays, but {known}")
    given |= zip(left, unnamed, strict=False)
    return {name: _typed(given[name], dtype) for name, dtype in dtypes.items() if name in given}


def file_of(argument: str) -> Path:
    return _split(argument)[1]


def _split(argument: str) -> tuple[str | None, Path]:
    """Parse NAME=FILE or FILE. A file's name may itself contain an equals sign."""
    name, equals, file = argument.partition("=")
    if equals and "/" not in name and not Path(argument).exists():
        return name, Path(file)
    return None, Path(argument)


def _entries(argument: str) -> Iterator[tuple[str | None, Array]]:
    name, file = _split(argument)
    content = arrays.read(file)
    if not isinstance(content, dict):
        yield name, content
    elif name is None:
        yield from content.items()
    elif name in content or len(content) == 1:
        yield name, content.get(name, next(iter(content.values())))
    else:
        raise InvalidInputError(f"{file} has no array {name!r}, only {', '.join(content)}")


def _typed(array: Array, dtype: str) -> Array:
    if array.dtype.name.startswith("void") and arrays.is_foreign(dtype):
        wanted = numpy_dtype(dtype)
        if wanted.itemsize == array.itemsize:
            return array.view(wanted)
    return array
