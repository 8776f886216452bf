"""`run` on texts, sound or images, through the file's pipeline."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from fusewright import Pipeline
from fusewright._base.errors import InvalidInputError
from fusewright._command import arrays, flags
from fusewright._command.report import Report, table

# The flags of each method, with their types and meanings.
_FLAGS: dict[str, dict[str, tuple[Any, str]]] = {
    "transcribe": {"language": (str, "that is spoken; by default it is detected")},
    "generate": {
        "max_new_tokens": (flags.at_least(1), "by default the model's own limit"),
        "temperature": (float, "by default the model's own; 0 takes the likeliest token"),
    },
    "embed": {"prompt_name": (str, "one of an embedder's prompts, such as query")},
}
_METHODS = ("transcribe", "detect", "generate", "embed", "classify")
_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("--chat", action="store_true", help="the text is a user's message")
    parser.add_argument(
        "--label",
        dest="labels",
        action="append",
        metavar="TEXT",
        help="for a model such as CLIP, one of the labels to choose among; it can be repeated",
    )
    for own in _FLAGS.values():
        for name, (kind, meaning) in own.items():
            parser.add_argument(_flag(name), type=kind, help=meaning)


def is_raw(inputs: list[str]) -> bool:
    return bool(inputs) and not any(map(_names_arrays, inputs))


def options_for(method: str | None, settings: Namespace) -> dict[str, Any]:
    """The method's own flags. Another's is an error."""
    given = {name: getattr(settings, name) for own in _FLAGS.values() for name in own}
    given = {name: value for name, value in given.items() if value is not None}
    others = given.keys() - _FLAGS.get(method or "", {}).keys()
    if others := others | ({"chat"} if settings.chat and method != "generate" else set()):
        raise InvalidInputError(f"{_flag(min(others))} does not apply to this file and its inputs")
    return given


def execute(model: Pipeline, settings: Namespace) -> Report | dict[str, arrays.Array]:
    """Embeddings and scores are arrays, which the caller writes or checks."""
    method = next(name for name in _METHODS if name in model.methods)
    if settings.labels and {"embed", "classify"} <= set(model.methods):
        method = "classify"
    elif settings.labels:
        raise InvalidInputError("--label is for models that compare images with texts")
    options = options_for(method, settings)
    inputs: list[Any] = [sys.stdin.read() if word == "-" else word for word in settings.inputs]
    if method == "embed":
        if "classify" in model.methods:  # it embeds images too
            inputs = [Path(word) if os.path.isfile(word) else word for word in inputs]
        return {"embeddings": model.embed(inputs, **options)}
    if "score" in model.methods and model.program.outputs[0].shape[-1] == 1 and len(inputs) > 1:
        return {"scores": model.score([(inputs[0], document) for document in inputs[1:]])}
    if settings.output or settings.check:
        raise InvalidInputError(f"-o and --check are for arrays, which {method} does not give")

    if method == "generate":
        return _generate(model, inputs, options, settings)
    if method == "transcribe":
        heard = [model.transcribe(path, **options) for path in inputs]
        return Report({"results": _plain(heard)}, "\n".join(each.text.strip() for each in heard))
    results = _plain(getattr(model, method)(inputs, *filter(None, [settings.labels])))
    return Report({"results": results}, table(_rows(inputs, results)))


def _generate(
    model: Pipeline, inputs: list[str], options: dict[str, Any], settings: Namespace
) -> Report:
    texts = []
    for text in inputs:
        if settings.chat:
            pieces = model.chat([{"role": "user", "content": text}], stream=True, **options)
        else:
            pieces = model.generate(text, stream=True, **options)
        if settings.json:
            texts.append("".join(pieces))
            continue
        for piece in pieces:
            print(piece, end="", flush=True)
        print()
    return Report({"results": texts}, "")


def _rows(inputs: list[str], results: list[Any]) -> Iterator[tuple[str, ...]]:
    """A row for each label of each input."""
    for given, result in zip(inputs, results, strict=True):
        for found in result if isinstance(result, list) else [result]:
            box = " ".join(f"{side:.0f}" for side in found.get("box", {}).values())
            yield " ".join(given.split())[:40], found["label"], f"{found['score']:.4f}", box


def _plain(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return list(map(_plain, value)) if isinstance(value, list) else value


def _names_arrays(word: str) -> bool:
    """A missing file of arrays must be an error, and not a text."""
    for path in filter(os.path.isfile, (word, word.partition("=")[2])):
        with open(path, "rb") as file:
            if arrays.reader_for(file.read(16)):
                return True
    return word.endswith(_ARRAY_SUFFIXES) and " " not in word


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
