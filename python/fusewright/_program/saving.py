"""`Program.save`. It imports and compiles the graph, and src/saving assembles the file."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version

from fusewright import _native
from fusewright._base.disk_cache import disk_cache
from fusewright._base.errors import InvalidInputError
from fusewright._base.options import Options
from fusewright._base.targets import require_cpu
from fusewright._engine.compiled_graph import compile_graph
from fusewright._loaded.program import as_path
from fusewright._loaded.pytorch import native_torch
from fusewright._program.signature import signature_of
from fusewright._program.source import Source
from fusewright._program.standalone import Standalone, import_standalone, refuse


def save(
    source: Source,
    options: Options,
    path: str | os.PathLike[str],
    targets: Sequence[str] | None,
    metadata: Mapping[str, str] | None,
) -> None:
    contents = _native.Contents()
    contents.written_by = f"fusewright {version('fusewright')}"
    contents.metadata = _checked(metadata or {})
    chosen = _targets(targets, options)
    # The file is opened first, so that a bad path fails before the compilation.
    with closing(_native.FileBuilder(as_path(path), native_torch())) as builder:
        standalone = import_standalone(source, eager_random=options.eager_random)
        signature = signature_of(source, standalone)
        contents.inputs, contents.outputs = [*signature.inputs.values()], signature.outputs
        contents.python_signature = signature.json

        inputs, nodes = standalone.imported.inputs, standalone.placeholders
        ports = {node: number for number, node in enumerate(signature.inputs)}
        contents.size_feeds = [ports[nodes[i]] for i in inputs.size_positions]
        sources = [standalone.weights.get(nodes[i]) or ports[nodes[i]] for i in inputs.positions]
        builder.set_inputs(tuple(sources), inputs.has_seed)

        frozen = builder.frozen_inputs()
        compilations = [_compile(standalone, options, target, frozen) for target in chosen]
        builder.finish(contents, compilations, disk_cache())


def _checked(metadata: Mapping[str, str]) -> dict[str, str]:
    is_mapping = isinstance(metadata, Mapping)
    if not is_mapping or not all(_is_text(x) for item in metadata.items() for x in item):
        raise InvalidInputError(
            f"metadata is {metadata!r}, expected a dict from str to str, in Unicode without NUL"
        )
    return dict(metadata)


def _is_text(x: object) -> bool:
    """A C string ends at a NUL, and UTF-8 cannot encode surrogates."""
    return isinstance(x, str) and not re.search("[\0\ud800-\udfff]", x)


def _targets(names: Sequence[str] | None, options: Options) -> list[_native.Target]:
    for name in names if isinstance(names, list | tuple) else [options.target]:
        require_cpu(name, "saving")
    if names is None:
        return _native.Target.with_lesser(options.target)
    if not (names and isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)):
        raise InvalidInputError(f"targets is {names!r}, expected a list of the names of targets")
    return _native.best_first(names)


def _compile(
    standalone: Standalone, options: Options, target: _native.Target, frozen: Mapping[int, str]
) -> _native.Compilation:
    compilation, fallbacks = compile_graph(
        standalone.imported, options, for_file=target, frozen=frozen
    )
    refuse(fallbacks)
    return compilation
