"""Compile a .pt2 file, a GGUF file or a Hugging Face model to a .fw file."""

from __future__ import annotations

import io
import logging
import sys
import tempfile
import warnings
import zipfile
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import fusewright
from fusewright import _native
from fusewright._base import progress
from fusewright._base.causes import cause_of
from fusewright._base.errors import Error, InvalidInputError
from fusewright._base.heap import importing_libraries, tidying_afterwards
from fusewright._base.mistaken_files import is_gguf, refuse_mistaken
from fusewright._base.options import PRECISIONS, Options
from fusewright._base.torch_release import require_torch
from fusewright._command import flags
from fusewright._command.destinations import check_destination, check_not_read
from fusewright._command.report import Report, size_text
from fusewright._hub.tasks import (
    CACHES,
    FEATURES,
    GENERATION,
    SENTENCE_TASKS,
    SEQ2SEQ,
    SPEECH,
    TASKS,
    TWO_TOWERS,
)
from fusewright._loaded.describe import describe

if TYPE_CHECKING:
    from fusewright._hub.recipe import Recipe
    from fusewright._hub.repository import Repository
    from fusewright._program.source import Source

_TOKENIZER_SUFFIX = ".tokenizer.json"


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a .pt2 or GGUF file, or a Hugging Face model or folder")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help="the .fw file to write"
    )
    parser.add_argument(
        "--task",
        choices=TASKS,
        metavar="TASK",
        help=f"one of {', '.join(TASKS)}; by default the model's own",
    )
    parser.add_argument(
        "--quantize", choices=["fp8", "mxfp8", "int8", "int4"], help="the weights' format"
    )
    parser.add_argument(
        "--activations", action="store_true", help="with --quantize, round inputs to 8 bits too"
    )
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default="highest",
        help="how exact float32 products must be: high is as TF32, and medium as bfloat16",
    )
    parser.add_argument(
        "--max-length",
        type=flags.at_least(3),  # tracing assumes sizes >= 2, and the size must vary
        metavar="N",
        help="the most tokens; by default the model's limit",
    )
    parser.add_argument(
        "--cache",
        choices=list(CACHES),
        help="the dtype of a KV cache; by default float16 if the weights are quantized",
    )
    parser.add_argument(
        "--target",
        dest="targets",
        action="append",
        choices=_native.target_names(),
        metavar="CPU",
        help=f"one of {', '.join(_native.target_names())}; it can be repeated; "
        "by default all of this machine's architecture",
    )


def execute(settings: Namespace) -> Report:
    source, output = Path(settings.source), settings.output
    check_destination(output)
    check_not_read(output, [source], "the source")
    if output.exists() and not output.is_file():  # the final rename would replace a device
        raise InvalidInputError(f"{output} is not a regular file")
    if settings.activations and not settings.quantize:
        raise InvalidInputError("--activations needs --quantize")
    with importing_libraries():
        require_torch("export")
    is_file = source.is_file() or (source.suffix == ".pt2" and not source.is_dir())
    is_archive = is_file and not is_gguf(settings.source)
    details = _export_archive(settings) if is_archive else _export_pretrained(settings)

    file = describe(output, check_weights=False)
    targets = [target["name"] for target in file["targets"]]
    lines = [f"wrote {output} ({size_text(file['bytes'])}) for {', '.join(targets)}"]
    if details.get("tokenizer"):
        lines.append(f"wrote {details['tokenizer']}")
    elif is_gguf(settings.source):
        lines.append("wrote no tokenizer: the source has none of a kind that is known")
    if "relative_error" in details:
        lines.append(_verdict(details))
    if reason := file["metadata"].get("no_pipeline"):
        lines.append(f"it takes only tensors: {reason}")
    if reason := file["metadata"].get("fixed_size"):
        lines.append(f"it takes images of one size: {reason}")
    if reason := file["metadata"].get("no_slots"):
        lines.append(f"it holds one sequence in a float32 cache, and has no slots: {reason}")
    if details.get("tokenizer") and (prompt := file["metadata"].get("default_prompt")):
        lines.append(f"with that tokenizer, put its default_prompt before each text: {prompt!r}")
    data = {"output": str(output), "bytes": file["bytes"], "targets": targets, **details}
    return Report(data, "\n".join(lines))


def _verdict(details: dict[str, Any]) -> str:
    verdict = f"it matches {details['reference']} to {details['relative_error']:.1e}"
    lengths = f", on up to {n} tokens" if (n := details["checked_length"]) else ""
    return f"{verdict} of the largest result{lengths}"


def _export_archive(settings: Namespace) -> dict[str, Any]:
    for name in ("task", "quantize", "max_length", "cache"):
        if getattr(settings, name):
            flag = name.replace("_", "-")
            raise InvalidInputError(f"--{flag} is for Hugging Face models, not for a .pt2 file")
    refuse_mistaken(Path(settings.source), "a .pt2 file from torch.export.save")
    with open(settings.source, "rb") as file:
        if not zipfile.is_zipfile(file):
            raise InvalidInputError(f"{settings.source} is not what torch.export.save writes")
    with _step("loading", settings):
        import torch

        from fusewright import ops  # noqa: F401  (the archive may name them)
        from fusewright._torch.private import exported_programs_in

        programs = exported_programs_in(settings.source)
        exported = programs.get("model") or torch.export.load(settings.source)
    with _step("compiling", settings):
        target = settings.targets[0] if settings.targets else "host"
        program = fusewright.compile(exported, target=target, precision=settings.precision)
        program.save(settings.output, targets=_distinct(settings.targets))
    return {}


def _export_pretrained(settings: Namespace) -> dict[str, Any]:
    output: Path = settings.output
    tokenizer = output.with_name(f"{output.name.removesuffix('.fw')}{_TOKENIZER_SUFFIX}")
    with _step("loading", settings), tidying_afterwards():
        with importing_libraries():
            from fusewright._hub import check
            from fusewright._hub.code_layout import make_column_major
            from fusewright._hub.gguf_repository import GgufRepository
            from fusewright._hub.repository import Repository

        repository = (GgufRepository if is_gguf(settings.source) else Repository)(settings.source)
        task, recipe = _prepare(repository, settings)
        metadata = {"task": task, **recipe.metadata}
        if settings.cache and settings.cache != metadata["cache"]:
            raise InvalidInputError(f"--cache needs a paged cache, but {metadata['no_slots']}")
        _check_not_the_models(output, repository)
        if recipe.tokenizer:
            _check_not_the_models(tokenizer, repository)
            _check_replaceable(tokenizer, recipe.tokenizer, output)
            metadata["tokenizer"] = tokenizer.name
    reference = recipe.reference.name
    if settings.quantize:
        terminal = sys.stderr  # for int4's progress bar
        with _step("quantizing", settings, settings.quantize == "int4"), redirect_stderr(terminal):
            fusewright.quantize(recipe.whole, settings.quantize, activations=settings.activations)
        metadata["quantization"] = settings.quantize
    if settings.precision != "highest":
        metadata["precision"] = settings.precision
    if settings.quantize or repository.is_quantized:
        reference += " with the same quantized weights"
    if not Path(settings.source).exists():  # a local path is useless to the file's users
        metadata["model"] = settings.source
    with _step("tracing", settings):
        if "fusewright.kv_windows" in metadata:
            make_column_major(recipe.whole)
        traced = recipe.trace()

    # An existing export is replaced only after the new one has passed the check.
    with tempfile.TemporaryDirectory(prefix=f".{output.name}.", dir=output.parent) as folder:
        runnable = draft = Path(folder, "draft")
        with _step("compiling", settings):
            _save(traced, draft, settings.targets, settings.precision, metadata, recipe.assets)
        with _step("checking", settings):
            if not any(map(_native.runs_on_host, settings.targets or ["host"])):
                runnable = Path(folder, "for-this-cpu")
                _save(traced, runnable, ["host"], settings.precision, metadata, recipe.assets)
            recipe = check.with_own_spread(recipe)
            if task == GENERATION:  # these models are large, and their answers small
                del traced
                recipe = check.without_weights(recipe)
            error = check.compare(fusewright.load(runnable), recipe, settings.precision)
        if recipe.tokenizer:
            tokenizer_draft = Path(folder, "tokenizer")
            tokenizer_draft.write_text(recipe.tokenizer, encoding="utf-8")
            tokenizer_draft.replace(tokenizer)
        draft.replace(output)
    return {
        "task": task,
        "tokenizer": str(tokenizer) if recipe.tokenizer else None,
        "reference": reference,
        "relative_error": error,
        "checked_length": recipe.reference.longest,
    }


def _prepare(repository: Repository, settings: Namespace) -> tuple[str, Recipe]:
    from fusewright._hub import generation, heads, seq2seq, speech, two_towers

    if repository.is_quantized and settings.quantize:
        raise InvalidInputError("it is quantized already: leave out --quantize")
    task = settings.task or repository.infer_task()
    if with_cache := {GENERATION: generation, SEQ2SEQ: seq2seq, SPEECH: speech}.get(task):
        usual = "float16" if settings.quantize or repository.is_quantized else "float32"
        recipe = with_cache.prepare(repository, settings.max_length, settings.cache or usual)
        if "cache" in recipe.metadata or not settings.cache:
            return task, recipe
    if settings.cache:
        raise InvalidInputError(f"--cache is for {GENERATION}, and for encoder-decoders")
    if task == TWO_TOWERS:
        return task, two_towers.prepare(repository, settings.max_length)
    if task == SENTENCE_TASKS.get(repository.sentence_transformers_class or ""):
        from fusewright._hub import sentences

        prepare = sentences.prepare_embedder if task == FEATURES else sentences.prepare_reranker
        return task, prepare(repository, settings.max_length)
    return task, heads.prepare(repository, task, settings.max_length)


def _check_not_the_models(output: Path, repository: Repository) -> None:
    """Refuse to overwrite a file in the model's folder, unless an export wrote it."""
    with suppress(Error, OSError):
        describe(output, check_weights=False)
        return
    files = (x for x in repository.files() if not x.name.endswith((".fw", _TOKENIZER_SUFFIX)))
    check_not_read(output, files, "a file of the model")


def _check_replaceable(tokenizer: Path, text: str, output: Path) -> None:
    if not tokenizer.exists() or tokenizer.read_bytes() == text.encode():
        return
    with suppress(Error, OSError):
        if describe(output, check_weights=False)["metadata"].get("tokenizer") == tokenizer.name:
            return
    raise InvalidInputError(
        f"its tokenizer would replace {tokenizer}, which is not from an earlier export to {output}"
    )


def _save(
    traced: Mapping[str, Source],
    path: Path,
    targets: list[str] | None,
    precision: str,
    metadata: dict[str, str],
    assets: Mapping[str, bytes],
) -> None:
    from fusewright._program.saving import Savable, save

    options = Options(precision=precision)
    entries = {name: Savable(source, options) for name, source in traced.items()}
    save(entries, path, _distinct(targets), metadata, assets)


def _distinct(targets: list[str] | None) -> list[str] | None:
    return targets and list(dict.fromkeys(targets))


@contextmanager
def _step(name: str, settings: Namespace, has_bar: bool = False) -> Iterator[None]:
    try:
        with progress.step(name, has_bar=has_bar), _silenced():
            yield
    except Exception as error:
        # transformers names a missing package's command on its message's second line.
        is_advice = type(error) is ImportError
        cause = " ".join(str(error).split()) if is_advice else cause_of(error)
        raise Error(f"{name} {settings.source}: {cause}") from error


@contextmanager
def _silenced() -> Iterator[None]:
    """Suppress the logs, warnings, progress bars and graph dumps of PyTorch and Hugging Face."""
    level, nowhere = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(nowhere),
            redirect_stderr(nowhere),
        ):
            yield
    finally:
        logging.disable(level)
