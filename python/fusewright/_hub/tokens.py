"""Token ids: synthetic ones, and those of the tokenizer that is written beside a file."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

import torch
from tokenizers import Tokenizer

from fusewright._base.errors import UnsupportedError
from fusewright._hub.recipe import Tensors

Texts: TypeAlias = Sequence[str] | Sequence[tuple[str, str]]

_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


def some_tokens(model: Any, rows: int, length: int) -> torch.Tensor:
    """Synthetic ids. They avoid the padding token, which in some models takes up no position."""
    config, generator = model.config.get_text_config(), torch.Generator().manual_seed(length)
    ids = torch.randint(config.vocab_size, (rows, length), generator=generator)
    padding = getattr(config, "pad_token_id", None)
    return ids if padding is None else ids.where(ids != padding, (ids + 1) % config.vocab_size)


class WrittenTokenizer:
    """The text of a tokenizer.json, read back as its user will read it."""

    def __init__(self, json: str) -> None:
        self.json, self._tokenizer = json, Tokenizer.from_str(json)

    @classmethod
    def of(cls, tokenizer: Any, max_length: int | None, *, for_batches: bool) -> Self | None:
        """Serialize a tokenizer with its truncation and padding, which transformers sets per call.

        Returns None unless `tokenizer` is backed by the tokenizers library.
        """
        if (backend := getattr(tokenizer, "backend_tokenizer", None)) is None:
            return None
        backend = Tokenizer.from_str(backend.to_str())
        backend.no_truncation()
        backend.no_padding()
        if for_batches and max_length:
            backend.enable_truncation(max_length, direction=tokenizer.truncation_side)
        if for_batches and tokenizer.pad_token is not None:
            backend.enable_padding(
                direction=tokenizer.padding_side,
                pad_id=tokenizer.pad_token_id,
                pad_type_id=tokenizer.pad_token_type_id,
                pad_token=tokenizer.pad_token,
            )
        return cls(backend.to_str())

    def __call__(self, texts: Texts) -> Tensors:
        rows = self._tokenizer.encode_batch(list(texts))
        return {
            name: torch.tensor([getattr(row, field) for row in rows])
            for name, field in _FIELDS.items()
        }

    def require_same(self, texts: Texts, theirs: Mapping[str, Any], library: str) -> None:
        require_same(self(texts), theirs, library)


def difference(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> str | None:
    """The first input in which two batches differ. Padding may differ."""
    names = (name for name in _FIELDS if name in ours and name in theirs)
    return next((x for x in names if _unpadded(ours, x) != _unpadded(theirs, x)), None)


def require_same(ours: Mapping[str, Any], theirs: Mapping[str, Any], library: str) -> None:
    if name := difference(ours, theirs):
        raise UnsupportedError(
            f"its tokenizer does more than a tokenizer.json can hold: {library} makes the {name} "
            f"{_excerpt(_unpadded(theirs, name))} of a text, and the file would make "
            f"{_excerpt(_unpadded(ours, name))}"
        )


def chat_template_of(tokenizer: Any) -> dict[str, Any] | None:
    """The arguments of a ChatTemplate, or None if the tokenizer has no template for plain chats."""
    source = getattr(tokenizer, "chat_template", None)
    source = source.get("default") if isinstance(source, dict) else source
    return {"source": source, "variables": dict(tokenizer.special_tokens_map)} if source else None


def _unpadded(batch: Mapping[str, Any], name: str) -> list[int]:
    values = torch.as_tensor(batch[name])
    if "attention_mask" in batch:
        values = values[torch.as_tensor(batch["attention_mask"]).bool()]
    return values.flatten().tolist()


def _excerpt(values: list[int]) -> str:
    return str(values) if len(values) <= 8 else f"{str(values[:8])[:-1]}, ...] ({len(values)})"
