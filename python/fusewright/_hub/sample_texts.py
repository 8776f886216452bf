"""The texts on which an export is checked."""

import random
from contextlib import suppress
from typing import Any

from fusewright._base.errors import InvalidInputError
from fusewright._hub.tokens import some_tokens

# Capitals, accents, other scripts and outer spaces reveal a missing normalization step.
_SENTENCES = (
    "The ferry to Ærøskøbing leaves at 7:45, doesn't it?",
    "  A naïve café owner wrote 東京 and Привет on the board.\n\tNobody minded. ",
)


class SampleTexts:
    """Fixed sentences, and words from the vocabulary in case it covers none of the sentences."""

    def __init__(self, tokenizer: Any, model: Any) -> None:
        self._tokenizer = tokenizer
        self._size: int = model.config.get_text_config().vocab_size
        ids = some_tokens(model, 1, 200)[0] % len(tokenizer)
        decoded = (tokenizer.decode([i], skip_special_tokens=True).strip() for i in ids.tolist())
        self._sentences = list(filter(self._is_readable, _SENTENCES))
        self._words = list(filter(self._is_readable, decoded)) or self._sentences
        if not self._words:
            raise InvalidInputError("its tokenizer turns no text into tokens that the model has")

    def shortest(self) -> str:
        return min(self._words, key=lambda word: len(self._ids(word)))

    def batch(self) -> list[str]:
        """Texts of several lengths."""
        return [*self._sentences, " ".join(self._words[:9]), self.shortest()]

    def of_length(self, tokens: int) -> str:
        """A text of at least this many tokens. It never repeats, so wrong-side truncation shows."""
        words = self._words + " ".join(self._sentences).split()
        return " ".join(random.Random(0).choices(list(filter(self._is_readable, words)), k=tokens))

    def with_special_tokens(self) -> str:
        return self.shortest() + "".join(self._tokenizer.all_special_tokens[:8])

    def _ids(self, text: str) -> list[int]:
        with suppress(Exception):  # raised if the vocabulary has no unknown token
            return list(self._tokenizer.encode(text, add_special_tokens=False))
        return []

    def _is_readable(self, text: str) -> bool:
        return max(self._ids(text), default=self._size) < self._size
