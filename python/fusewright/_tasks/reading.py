"""How a text encoder reads: from texts and pairs to batches of tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, chain
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fusewright._base.errors import InvalidInputError
from fusewright._tasks.tokenizer import TOKENIZER_ASSET, Row, Tokenizer, require_text

if TYPE_CHECKING:
    from fusewright._tasks.templates import ChatTemplate

Item: TypeAlias = tuple[str, ...]
"""A text alone, or a pair."""

# The tokens of one batch, padding included. Larger batches outgrow the CPU's caches.
_BATCH_TOKENS = 2048
# sentence-transformers' default, for the models whose answers depend on the padding.
_LIBRARY_BATCH = 32


@dataclass(frozen=True, kw_only=True)
class Route:
    """One way through a model, such as that of queries. A file holds it as JSON."""

    entry: str | None = None
    """By default the first."""
    tokenizer: str = TOKENIZER_ASSET
    prompt: str = ""
    template: str | None = None
    """If there is one, the prompt and the texts are messages."""
    variables: dict[str, Any] = field(default_factory=dict)
    has_typed_content: bool = False
    """Whether the template expects a list of parts as a message's content."""
    keeps_suffix: bool = True
    """Whether the template's ending replaces that of a truncated text."""
    is_framed: bool = True
    max_length: int | None = None
    truncation: str | None = "longest_first"
    """Or `only_first` or `only_second`. With none, a longer text is an error."""
    truncation_side: str = "right"
    padding_side: str = "right"
    pad_id: int | None = None
    pad_type: int = 0
    width_multiple: int = 1
    sees_padding: bool = False
    """Whether a text's answer depends on the length of the others in its batch."""

    def batches(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        """The numbers of the rows in each batch. Rows of like length go together."""
        batch: list[int] = []
        for number in sorted(range(len(rows)), key=lambda i: -len(rows[i].ids)):
            if batch and not self._has_room(len(batch), rows[batch[0]], rows[number]):
                yield batch
                batch = []
            batch.append(number)
        if batch:
            yield batch

    def tensors(self, rows: Sequence[Row], names: Sequence[str]) -> dict[str, NDArray[np.int64]]:
        """The inputs with these names. A model that takes `offsets` reads the rows end to end."""
        lengths = [len(row.ids) for row in rows]
        ids = np.fromiter(chain.from_iterable(row.ids for row in rows), np.int64)
        if "offsets" in names:
            return {"input_ids": ids, "offsets": np.array([0, *accumulate(lengths[:-1])], np.int64)}
        if 0 in lengths:
            raise InvalidInputError("a text has no tokens")
        width = max(lengths) + -max(lengths) % self.width_multiple
        places = np.arange(width) if self.padding_side == "right" else np.arange(width)[::-1]
        mask = places < np.array(lengths)[:, None]
        tensors = {"attention_mask": mask.astype(np.int64)}
        tensors["input_ids"] = np.full(mask.shape, self.pad_id or 0, np.int64)
        tensors["input_ids"][mask] = ids
        if "token_type_ids" in names:
            tensors["token_type_ids"] = np.full(mask.shape, self.pad_type, np.int64)
            tensors["token_type_ids"][mask] = list(chain.from_iterable(row.types for row in rows))
        return {name: tensors[name] for name in names}

    def _has_room(self, count: int, longest: Row, row: Row) -> bool:
        if self.sees_padding:
            return count < _LIBRARY_BATCH
        can_pad = self.pad_id is not None or len(row.ids) == len(longest.ids)
        return can_pad and (count + 1) * len(longest.ids) <= _BATCH_TOKENS


class Reader:
    def __init__(self, route: Route, tokenizer: Tokenizer) -> None:
        self.route, self._tokenizer = route, tokenizer

    def read(
        self,
        items: Sequence[Item],
        *,
        trusted: bool = True,
        truncates: bool = True,
        count: Callable[[int], None] = lambda tokens: None,
    ) -> list[Row]:
        """`count` is told the number of tokens before truncation."""
        route = self.route
        if route.template is not None:
            split = [[self._chat(item, trusted)] for item in items]
        else:
            split = self._split(items, trusted)
        count(sum(len(part) for parts in split for part in parts))
        is_framed = route.is_framed and route.template is None
        rows = []
        for number, (item, parts) in enumerate(zip(items, split, strict=True)):
            row = self._tokenizer.frame(parts, is_framed)
            if route.max_length and (excess := len(row.ids) - route.max_length) > 0:
                kept = self._truncated(parts, excess) if truncates else None
                if kept is None:
                    raise InvalidInputError(
                        f"input {number} has {len(row.ids)} tokens, but the model takes at most "
                        f"{route.max_length}"
                    )
                row = self._tokenizer.frame(kept, is_framed)
                if route.template is not None and route.keeps_suffix:
                    suffix = self._suffix(len(item))[-route.max_length :]
                    row.ids[route.max_length - len(suffix) :] = suffix
            rows.append(row)
        return rows

    def _split(self, items: Sequence[Item], trusted: bool) -> list[list[list[int]]]:
        prompt, tokenizer = self.route.prompt, self._tokenizer
        texts = [text for item in items for text in item]
        prompts = [each for item in items for each in (prompt, "")[: len(item)]]
        pairs = zip(prompts, map(require_text, texts), strict=True)
        if trusted or not prompt:
            parts = iter(tokenizer.split([a + b for a, b in pairs], trusted=trusted))
        else:  # the prompt is the model's own, and may have control tokens
            parts = (tokenizer.encode_masked(a + tokenizer.mask(b)) for a, b in pairs)
        return [[next(parts) for _ in item] for item in items]

    def _truncated(self, parts: list[list[int]], excess: int) -> list[list[int]] | None:
        """None if the route's way of truncating cannot remove that many tokens."""
        lengths = [len(part) for part in parts]
        match self.route.truncation, lengths:
            case "longest_first", [first, second]:
                room = first + second - excess
                shorter = min(first, second, room // 2)
                lengths = (
                    [shorter, room - shorter] if first <= second else [room - shorter, shorter]
                )
            case "longest_first" | "only_first", _:
                lengths[0] -= excess
            case "only_second", [_, _]:
                lengths[1] -= excess
            case _:
                return None
        if min(lengths) < 0:
            return None
        is_left = self.route.truncation_side == "left"
        return [x[len(x) - n :] if is_left else x[:n] for x, n in zip(parts, lengths, strict=True)]

    def _chat(self, item: Item, trusted: bool) -> list[int]:
        texts = [require_text(text) if trusted else self._tokenizer.mask(text) for text in item]
        said = list(zip(["user"] if len(item) == 1 else ["query", "document"], texts, strict=True))
        if self.route.prompt:
            said.insert(0, ("system", self.route.prompt))
        is_typed = self.route.has_typed_content
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if is_typed else text}
            for role, text in said
        ]
        return self._tokenizer.encode_masked(self._template.render(messages))

    def _suffix(self, count: int) -> list[int]:
        """The tokens with which the template ends, whatever the `count` texts say."""
        a, b = (self._chat((text,) * count, trusted=True) for text in ("0", "1 2 3 4"))
        common = next((i for i in range(min(len(a), len(b))) if a[~i] != b[~i]), 0)
        return a[len(a) - common :]

    @cached_property
    def _template(self) -> ChatTemplate:
        from fusewright._tasks.templates import ChatTemplate  # only such models need Jinja

        return ChatTemplate(self.route.template or "", self.route.variables)
