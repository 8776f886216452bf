"""The pipelines of text encoders: embedders, rerankers and classifiers."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._base.progress import tracked
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.base import Pipeline
from fusewright._tasks.labels import ACTIVATIONS, ranked
from fusewright._tasks.reading import Item, Reader, Route
from fusewright._tasks.tokenizer import Row, Tokenizer

Floats: TypeAlias = NDArray[np.float32]

ENCODER_ASSET = "encoder.json"
"""Has the `routes` by their prompts' names, "" for the default; and a classifier's settings."""


class Encoder(Pipeline):
    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.settings = self._settings(ENCODER_ASSET)
        self.width = int(program.outputs[0].shape[-1])
        """How many numbers a text gets by the default route."""
        tokenizer = cache(lambda asset: Tokenizer(self._asset(asset)))
        self._readers = {
            name or None: Reader(Route(**route), tokenizer(route["tokenizer"]))
            for name, route in self.settings["routes"].items()
        }

    def reader(self, prompt_name: str | None) -> Reader:
        if not isinstance(prompt_name, str | None) or prompt_name not in self._readers:
            names = ", ".join(filter(None, self._readers)) or "none"
            raise InvalidInputError(f"prompt_name is {prompt_name!r}, but the model has: {names}")
        return self._readers[prompt_name]

    def run(self, route: Route, rows: Sequence[Row], *, shows_progress: bool = False) -> Floats:
        """The model's result for each row, ahead of any activation."""
        entry = self.program.entries[route.entry] if route.entry else self.program
        names, batches = [port.name for port in entry.inputs], list(route.batches(rows))
        results = np.empty((len(rows), int(entry.outputs[0].shape[-1])), np.float32)
        for batch in tracked(self.task, batches) if shows_progress else batches:
            inputs = route.tensors([rows[i] for i in batch], names)
            [result] = entry(**inputs).values()
            results[batch] = result if result.ndim == 2 else _mean(result, inputs["attention_mask"])
        return results

    def answer(
        self, items: Sequence[Item], prompt_name: str | None, truncates: bool = True
    ) -> Floats:
        """What `run` gives for texts or pairs."""
        reader = self.reader(prompt_name)
        rows = reader.read(items, trusted=self.trusts_text, truncates=truncates)
        return self.run(reader.route, rows, shows_progress=True)

    def _require(self, method: str) -> None:
        if reason := self.settings.get("refusals", {}).get(method):
            raise UnsupportedError(f"this model cannot {method}: {reason}")


class Embedder(Encoder):
    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self._require("embed")

    def embed(self, texts: str | Iterable[str], prompt_name: str | None = None) -> Floats:
        """A row for each text, or one vector for a str. "query" and "document" pick routes too."""
        if isinstance(texts, str):
            vector: Floats = self.embed([texts], prompt_name)[0]
            return vector
        return self.answer([(text,) for text in _listed(texts, "texts")], prompt_name)


class Classifier(Encoder):
    def score(self, pairs: Iterable[Any], prompt_name: str | None = None) -> Any:
        """For each pair of a query and a document, a number; or a row, with several labels."""
        listed = _listed(pairs, "pairs")
        if listed and isinstance(listed[0], str):
            return self.score([listed], prompt_name)[0]
        return self.scores_of(self.answer(list(map(_pair, listed)), prompt_name))

    def scores_of(self, logits: Floats) -> Floats:
        scores = self._activation("score")(logits)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def classify(
        self, texts: str | Iterable[Any], top_k: int | None = 1, *, truncate: bool = False
    ) -> list[Any]:
        """The likeliest label of each text or pair, with its score; or a list of the `top_k`."""
        listed = [texts] if isinstance(texts, str) else _listed(texts, "texts")
        items = [(each,) if isinstance(each, str) else _pair(each) for each in listed]
        scores = self._activation("classify")(self.answer(items, None, truncate))
        return ranked(scores, self.settings["labels"], top_k)

    def _activation(self, method: str) -> Callable[[Floats], Floats]:
        self._require(method)
        return ACTIVATIONS[self.settings["activations"][method]]


def _mean(states: Floats, mask: NDArray[np.int64]) -> Floats:
    """As sentence-transformers pools a model that has no pooling of its own."""
    mean: Floats = states.mean(axis=1, where=mask[:, :, None] == 1)
    return mean


def _listed(values: object, name: str) -> list[Any]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | dict):
        raise InvalidInputError(f"{name} is a {type(values).__name__}, expected a list")
    return list(values)


def _pair(value: object) -> Item:
    texts = tuple(_listed(value, "a pair"))
    if len(texts) != 2:
        raise InvalidInputError(f"a pair has {len(texts)} texts, expected 2")
    return texts
