"""`Program.save`. It imports and compiles the graph, and src/saving assembles the file."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.metadata import version
from typing import NamedTuple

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
from fusewright._program.standalone import Standalone, import_standalone, refuse, share_state


class Savable(NamedTuple):
    source: Source
    options: Options


def save(
    entries: Mapping[str, Savable],
    path: str | os.PathLike[str],
    targets: Sequence[str] | None,
    metadata: Mapping[str, str] | None,
    assets: Mapping[str, bytes] | None = None,
) -> None:
    metadata, assets = _checked(metadata or {}), _checked_assets(assets or {})
    chosen = _targets(targets, next(iter(entries.values())).options)
    # The file is opened first, so that a bad path fails before the compilation.
    with closing(_native.FileBuilder(as_path(path), native_torch())) as builder:
        standalones = [
            import_standalone(source, eager_random=options.eager_random)
            for source, options in entries.values()
        ]
        share_state(standalones)
        for (name, (source, options)), standalone in zip(entries.items(), standalones, strict=True):
            entry = _begin_entry(builder, name, source, standalone)
            frozen = builder.frozen_inputs()
            compilations = [_compile(standalone, options, target, frozen) for target in chosen]
            builder.add_entry(entry, compilations, disk_cache())
        for name, data in assets.items():
            builder.add_asset(name, data)
        builder.finish(f"fusewright {version('fusewright')}", metadata)


def _begin_entry(
    builder: _native.FileBuilder, name: str, source: Source, standalone: Standalone
) -> _native.Entry:
    entry, signature = _native.Entry(), signature_of(source, standalone)
    entry.name, entry.python_signature = name, signature.json
    entry.inputs, entry.outputs = [*signature.inputs.values()], signature.outputs

    inputs, nodes = standalone.imported.inputs, standalone.placeholders
    ports = {node: number for number, node in enumerate(signature.inputs)}
    entry.size_feeds = [ports[nodes[i]] for i in inputs.size_positions]
    sources = [standalone.weights.get(nodes[i]) or ports[nodes[i]] for i in inputs.positions]
    builder.set_inputs(tuple(sources), inputs.has_seed)
    return entry


def _checked_assets(assets: Mapping[str, bytes]) -> Mapping[str, bytes]:
    is_mapping = isinstance(assets, Mapping)
    if not is_mapping or not all(is_text(k) and isinstance(v, bytes) for k, v in assets.items()):
        raise InvalidInputError("assets must be a dict from str to bytes, with no NUL in a name")
    return assets


def _checked(metadata: Mapping[str, str]) -> dict[str, str]:
    is_mapping = isinstance(metadata, Mapping)
    if not is_mapping or not all(is_text(x) for item in metadata.items() for x in item):
        raise InvalidInputError(
            f"metadata is {metadata!r}, expected a dict from str to str, in Unicode without NUL"
        )
    return dict(metadata)


def is_text(x: object) -> bool:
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
