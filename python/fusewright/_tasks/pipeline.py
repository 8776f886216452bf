"""`pipeline`: a saved model with its pre- and post-processing."""

import os
from pkgutil import resolve_name

from fusewright._base.errors import UnsupportedError
from fusewright._loaded.program import LoadedProgram, load
from fusewright._tasks.base import Pipeline

# For each task, its module and class. A module is imported, with its libraries, only when needed.
_CLASSES = {
    "feature-extraction": "encoders:Embedder",
    "text-classification": "encoders:Classifier",
    "text-generation": "language_model:LanguageModel",
    "text2text-generation": "seq2seq:Seq2Seq",
    "automatic-speech-recognition": "speech:recognizer_for",
    "image-classification": "images:ImageClassifier",
    "object-detection": "images:Detector",
    "zero-shot-image-classification": "two_towers:TwoTowers",
}


def pipeline(
    path: str | os.PathLike[str], *, threads: int | None = None, check_weights: bool = True
) -> Pipeline:
    """Open a file from `fusewright export`, to call it on raw input. The options are `load`'s."""
    return pipeline_of(load(path, threads=threads, check_weights=check_weights))


def pipeline_of(program: LoadedProgram) -> Pipeline:
    task = program.metadata.get("task")
    if task not in _CLASSES:
        what = f"the task {task}" if task else "a file that names no task"
        raise UnsupportedError(f"there is no pipeline for {what}: call it through fw.load")
    try:
        kind: type[Pipeline] = resolve_name(f"{__package__}.{_CLASSES[task]}")
        return kind(program)
    except ModuleNotFoundError as error:
        raise missing_library(error, f"the pipeline for {task}") from error


def missing_library(error: ModuleNotFoundError, user: str) -> UnsupportedError:
    return UnsupportedError(f"{user} needs {error.name}: pip install 'fusewright[serve]'")
