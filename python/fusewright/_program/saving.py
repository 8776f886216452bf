"""`Program.save`."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from importlib.metadata import version

import torch

from fusewright import _native
from fusewright._base.errors import InvalidInputError
from fusewright._base.options import Options
from fusewright._base.targets import require_cpu
from fusewright._engine.compiled_graph import compile_graph
from fusewright._engine.constants import Preparer, narrowest_dtypes
from fusewright._loaded.program import as_path
from fusewright._native import Feed, FeedKind
from fusewright._program.signature import signature_of
from fusewright._program.source import Source
from fusewright._program.standalone import Standalone, State, import_standalone, refuse
from fusewright._torch.dtypes import DTYPE_NAMES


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
    with closing(_native.Writer(as_path(path))) as writer:  # first, since it may fail at once
        standalone = import_standalone(source, eager_random=options.eager_random)
        signature = signature_of(source, standalone)
        weights = _frozen_weights(standalone)
        frozen = narrowest_dtypes(weights, weights)
        compilations = [_compile(standalone, options, target, frozen) for target in chosen]
        contents.programs = [compilation.program for compilation in compilations]
        contents.inputs, contents.outputs = [*signature.inputs.values()], signature.outputs
        contents.python_signature = signature.json

        inputs, feeders = standalone.imported.inputs, standalone.feeders
        arguments = {node: Feed(FeedKind.ARGUMENT, i) for i, node in enumerate(signature.inputs)}
        contents.size_feeds = [arguments[feeders[i]].number for i in inputs.size_positions]
        sources: list[State | Feed] = [
            standalone.state.get(feeders[i]) or arguments[feeders[i]] for i in inputs.positions
        ]
        sources += [Feed(FeedKind.SEED, 0)] if inputs.has_seed else []
        if preparation := compilations[0].preparation:
            sources = [*_constants(preparation, weights), *(sources[i] for i in preparation.kept)]

        ranges: dict[Hashable, _native.Range] = {}
        numbers = itertools.count()
        contents.feeds = [
            Feed(FeedKind.STORED, next(numbers)) if isinstance(x, State) else x for x in sources
        ]
        contents.stored = [_store(writer, x, ranges) for x in sources if isinstance(x, State)]
        writer.finish(contents)


def _checked(metadata: Mapping[str, str]) -> dict[str, str]:
    is_mapping = isinstance(metadata, Mapping)
    if not is_mapping or not all(_is_text(x) for item in metadata.items() for x in item):
        raise InvalidInputError(
            f"metadata is {metadata!r}, expected a dict from str to str, in Unicode without NUL"
        )
    return dict(metadata)


def _is_text(x: object) -> bool:
    """C would end it at a NUL, and UTF-8 has no surrogates."""
    return isinstance(x, str) and not re.search("[\0\ud800-\udfff]", x)


def _targets(names: Sequence[str] | None, options: Options) -> list[_native.Target]:
    """The best first, since a loader takes the first that it can run."""
    for name in names if isinstance(names, list | tuple) else [options.target]:
        require_cpu(name, "saving")
    if names is None:
        return _native.Target.with_lesser(options.target)
    if not (names and isinstance(names, list | tuple) and all(isinstance(x, str) for x in names)):
        raise InvalidInputError(f"targets is {names!r}, expected a list of the names of targets")
    order = _native.target_names()
    found = {target.name: target for target in map(_native.Target, names)}
    return [found[x] for x in sorted(found, key=lambda x: order.index(x.removeprefix("emulated:")))]


def _frozen_weights(standalone: Standalone) -> dict[int, torch.Tensor]:
    """By input. One that shares its memory with another keeps its layout, and so is stored once."""
    sharers = Counter(state.tensor.data_ptr() for state in standalone.state.values())
    fed = (
        standalone.state.get(standalone.feeders[i]) for i in standalone.imported.inputs.positions
    )
    return {
        number: _dense(state)
        for number, state in enumerate(fed)
        if state and not state.is_changed and sharers[state.tensor.data_ptr()] == 1
    }


def _dense(state: State) -> torch.Tensor:
    """As it was imported, and as the file would have it."""
    memory = state.tensor.permute(state.order).contiguous()
    return memory.movedim(tuple(range(memory.dim())), state.order)


def _compile(
    standalone: Standalone, options: Options, target: _native.Target, frozen: Mapping[int, str]
) -> _native.Compilation:
    compilation, fallbacks = compile_graph(
        standalone.imported, options, for_file=target, frozen=frozen
    )
    refuse(fallbacks)
    return compilation


def _constants(
    preparation: _native.Preparation, weights: Mapping[int, torch.Tensor]
) -> list[State]:
    pairs = zip(preparation.constants, Preparer(preparation)(weights), strict=True)
    return [State(name, x, list(range(x.dim())), is_changed=False) for (name, _, _), x in pairs]


def _store(
    writer: _native.Writer, state: State, ranges: dict[Hashable, _native.Range]
) -> _native.Stored:
    x, order = state.tensor, state.order
    view = x.permute(order)
    memory = view.contiguous()
    if state.is_changed and not memory.as_strided([x.numel()], [1]).view(torch.uint8).any():
        data = _native.Range()
    elif memory is not view:
        data = writer.add_weight(memory.data_ptr(), memory.nbytes)
    else:  # it may be a view of an earlier one: its transpose, say
        key = memory.data_ptr(), memory.nbytes
        data = ranges[key] = ranges.get(key) or writer.add_weight(*key)
    strides = torch.empty_permuted(x.shape, order, device="meta").stride()
    return _native.Stored(
        state.name, DTYPE_NAMES[x.dtype], x.shape, strides, data, state.is_changed
    )
