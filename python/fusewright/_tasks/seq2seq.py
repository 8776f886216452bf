"""The pipeline of a model that makes one text of another, as in translation or summarizing."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError
from fusewright._loaded.program import LoadedProgram
from fusewright._tasks.batch import Batch, Generation
from fusewright._tasks.search import Plan
from fusewright._tasks.streaming import TextStream, stop_strings
from fusewright._tasks.tokenizer import require_text
from fusewright._tasks.writer import Writer

SOURCE_ASSET = "source.json"
"""What the tokenizer does beyond its tokenizer.json."""

# The most generations in one step.
_RUNNING = 64


class Seq2Seq(Writer):
    def __init__(self, program: LoadedProgram) -> None:
        super().__init__(program, Batch(program, _RUNNING))
        settings = self._settings(SOURCE_ASSET)
        self._longest_source, self._tidies = settings["max_length"], settings.get("tidies", False)

    def read(self, text: object) -> list[int]:
        ids = self._tokenizer.encode(require_text(text, "the source"), trusted=self.trusts_text)
        if not ids:
            raise InvalidInputError("the source has no tokens")
        if len(ids) > (self._longest_source or len(ids)):
            raise InvalidInputError(
                f"the source has {len(ids)} tokens, but the model takes at most "
                f"{self._longest_source}"
            )
        return ids

    def plan(
        self,
        source: list[int],
        /,
        max_new_tokens: int | None,
        *,
        beams: int | None = None,
        stop: str | Iterable[str] | None = None,
        **settings: Any,
    ) -> Generation:
        given = {"max_new_tokens": max_new_tokens, "num_beams": beams} | settings
        stops = stop_strings(self.defaults.get("stop_strings") if stop is None else stop)
        return Generation(
            [self.defaults["decoder_start_token_id"]],
            Plan(self.defaults, given, 1, self.capacity),
            TextStream(self._tokenizer, stops, tidies=self._tidies),
            self.tensors([source]),
            len(source),
        )

    def tensors(self, sources: Sequence[list[int]]) -> dict[str, NDArray[np.int64]]:
        """The encoder's inputs."""
        lengths = np.array([len(ids) for ids in sources])
        mask = np.arange(lengths.max()) < lengths[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(sources)
        return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
