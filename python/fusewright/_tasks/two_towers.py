"""The pipeline of a model, such as CLIP, that embeds texts and images in one space."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusewright._base.errors import InvalidInputError
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.encoders import Embedder, Floats
from fusewright._tasks.labels import ACTIVATIONS, ranked
from fusewright._tasks.pictures import PICTURES_ASSET, Preprocessing, listed


class TwoTowers(Embedder):
    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program)
        self.preprocessing = Preprocessing(**self._settings(PICTURES_ASSET))

    def embed(self, texts: Any, prompt_name: str | None = None) -> Floats:
        """A unit vector for each text or image. A str is a text, so name a file by a `Path`."""
        items = listed(texts)
        is_text = np.array([isinstance(item, str) for item in items], bool)
        vectors = np.empty((len(items), int(self.program.outputs[0].shape[-1])), np.float32)
        vectors[is_text] = super().embed([x for x in items if isinstance(x, str)], prompt_name)
        if not is_text.all():
            vectors[~is_text] = self._embed_images([x for x in items if not isinstance(x, str)])
        return vectors[0] if items and items[0] is texts else vectors

    def classify(
        self,
        images: Any,
        labels: Sequence[str] = (),
        top_k: int | None = 1,
        *,
        template: str = "This is a photo of {}.",
    ) -> list[Any]:
        """Each image's likeliest of these labels, with its score; or a list of the `top_k`."""
        if isinstance(labels, str) or not len(labels):
            raise InvalidInputError("this model has no labels of its own: give it a list of them")
        if not (sources := listed(images)):
            return []
        texts = self.embed([template.format(label) for label in labels])
        logits = self._embed_images(sources) @ texts.T * self.settings["scale"]
        if (bias := self.settings["bias"]) is None:
            return ranked(ACTIVATIONS["softmax"](logits), labels, top_k)
        return ranked(ACTIVATIONS["sigmoid"](logits + bias), labels, top_k)

    def _embed_images(self, sources: Sequence[Any]) -> Floats:
        tower, batches = (
            self.program.entries["image"],
            self.preprocessing.batches(self.task, sources),
        )
        return np.concatenate([tower(pixel_values=pixels)["embedding"] for _, pixels in batches])
