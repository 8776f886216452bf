"""`run` on texts, sound or images, through the file's pipeline."""

import codecs
import io
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, is_dataclass
from pathlib import Path
from typing import Any

from fusewright import Pipeline
from fusewright._base.errors import InvalidInputError
from fusewright._command import arrays, flags
from fusewright._command.report import Report, table

# The flags of each method, with their types and meanings.
_FLAGS: dict[str, dict[str, tuple[Any, str]]] = {
    "transcribe": {
        "language": (str, "that is spoken; by default it is detected"),
        "no_speech_threshold": (float, "skip a window if silence is likelier than this, say 0.6"),
    },
    "generate": {
        "max_new_tokens": (flags.at_least(1), "by default the model's own limit"),
        "temperature": (float, "by default the model's own; 0 takes the likeliest token"),
    },
    "embed": {"prompt_name": (str, "one of an embedder's prompts, such as query")},
}
_METHODS = ("transcribe", "detect", "generate", "embed", "classify")
_TEXT_TASKS = (
    "feature-extraction",
    "text-classification",
    "text-generation",
    "text2text-generation",
)
_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
# UTF-32's marks come first, since one of them starts as one of UTF-16's.
_MARKED_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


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
    if settings.inputs.count("-") > 1:
        raise InvalidInputError("- is given twice, but standard input can be read only once")
    inputs = [_read(word, model, method) for word in settings.inputs]
    if method == "embed":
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
    return Report({"results": results}, table(_rows(settings.inputs, results)))


def _read(word: str, model: Pipeline, method: str) -> Any:
    """A text, or the path or the bytes of a sound or an image."""
    takes_both = method == "embed" and "classify" in model.methods
    if not (takes_both or model.task in _TEXT_TASKS):
        return sys.stdin.buffer.read() if word == "-" else word
    if word == "-":
        return _decoded(sys.stdin.buffer.read(), "standard input")
    if takes_both and os.path.isfile(word) and not word.lower().endswith(".txt"):
        return Path(word)
    # A bare word is a text, even if a file has that name.
    if os.path.isfile(word) and {".", os.sep} & set(word):
        return _decoded(Path(word).read_bytes(), word)
    if word.lower().endswith(".txt") and " " not in word:
        raise InvalidInputError(f"{word}: there is no such file")
    return word


def _decoded(data: bytes, name: str) -> str:
    """Without a byte order mark, and with Unix's line ends."""
    marked = (each for each, marks in _MARKED_ENCODINGS.items() if data.startswith(marks))
    with suppress(UnicodeDecodeError):
        if "\0" not in (
            text := io.TextIOWrapper(io.BytesIO(data), next(marked, "utf-8-sig")).read()
        ):
            return text
    raise InvalidInputError(f"{name} is not text in UTF-8, nor in UTF-16 with a byte order mark")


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
