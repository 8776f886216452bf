"""The pipelines of image classifiers and object detectors."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.base import Pipeline
from fusewright._tasks.labels import ACTIVATIONS, ranked
from fusewright._tasks.pictures import PICTURES_ASSET, Pixels, Preprocessing, Size, listed

HEAD_ASSET = "head.json"
"""Has a classifier's `activation`, or the `most` objects that a detector reports."""

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class ImageModel(Pipeline):
    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.preprocessing = Preprocessing(**self._settings(PICTURES_ASSET))
        self.labels: list[str] = json.loads(program.metadata["labels"])
        self._head = self._settings(HEAD_ASSET)


class ImageClassifier(ImageModel):
    def classify(self, images: Any, top_k: int | None = 1) -> list[Any]:
        """The likeliest label of each image, with its score; or a list of the `top_k`."""
        activation, results = ACTIVATIONS[self._head["activation"]], []
        for _, pixels in self.preprocessing.batches(self.task, listed(images)):
            logits = self.program(pixel_values=pixels)["logits"]
            results += ranked(activation(logits), self.labels, top_k)
        return results


class Detector(ImageModel):
    def detect(self, images: Any, threshold: float = 0.5) -> list[Any]:
        """An image's objects, each with a label, a score and a box in pixels, the likeliest first.

        A list of images gives a list of those.
        """
        if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
            raise InvalidInputError(f"threshold is {threshold!r}, expected 0 to 1")
        sources, results = listed(images), []
        for sizes, pixels in self.preprocessing.batches(self.task, sources):
            outputs = self.program(pixel_values=pixels)
            for each in zip(outputs["logits"], outputs["pred_boxes"], sizes, strict=True):
                found = zip(*objects(*each, len(self.labels), self._head["most"]), strict=True)
                results.append([self._described(*x) for x in found if x[0] > threshold])
        return results[0] if sources and sources[0] is images else results

    def _described(self, score: float, label: int, box: Pixels) -> dict[str, Any]:
        corners = dict(zip(_CORNERS, box.tolist(), strict=True))
        return {"label": self.labels[label], "score": float(score), "box": corners}


def objects(
    logits: Pixels, boxes: Pixels, size: Size, labels: int, most: int
) -> tuple[Pixels, NDArray[np.int64], Pixels]:
    """Scores, labels and corners, from boxes that are centres and sizes as shares of the image.

    If the logits have a column for "no object", each box gets one label. Otherwise each pair of a
    box and a label stands alone.
    """
    if logits.shape[1] > labels:
        shares = ACTIVATIONS["softmax"](logits)[:, :-1]
        scores = np.where(np.arange(labels) == shares.argmax(1)[:, None], shares, -1)
    else:
        scores = ACTIVATIONS["sigmoid"](logits)
    rows, columns = np.divmod((-scores).argsort(axis=None, kind="stable")[:most], labels)
    centres, halves = boxes[rows, :2], boxes[rows, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves]) * [*size, *size]
    return scores[rows, columns], columns, corners.astype(np.float32)
