"""An exported program's maximum sequence length, and the length at which it is checked."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from transformers.tokenization_utils_base import LARGE_INTEGER

from fusewright._base.errors import InvalidInputError
from fusewright._hub.tasks import USUAL_CAPACITY
from fusewright._hub.tokens import some_tokens

# The budget for one forward pass of the check. Two cores do this many operations in about 15
# seconds, and unfused attention needs 1 GB for this many scores in one layer.
_MOST_OPERATIONS, _MOST_SCORES = 1.5e12, 2**28
_ALWAYS_AFFORDABLE = 512
_COUNTS_TOKENS = re.compile("window|chunk|block|position|len|seq|ctx|context|span|floor|topk")


def choose(model: Any, tokenizer: Any, wanted: int | None) -> int | None:
    """The program's maximum sequence length, or None if nothing limits it."""
    declared = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    positions = least(declared, *_position_tables(model))
    if wanted is None:
        return least(positions, getattr(tokenizer, "model_max_length", None))
    if positions and positions < wanted:
        raise InvalidInputError(f"--max-length is {wanted}, but it has only {positions} positions")
    return wanted


def affordable(model: Any, limit: int | None) -> int:
    """The length of the check's longest text: the limit, unless that would take minutes."""
    config = model.config.get_text_config()
    layers, width, heads = (
        size if isinstance(size := getattr(config, name, None), int) else 1
        for name in ("num_hidden_layers", "hidden_size", "num_attention_heads")
    )
    weights = sum(x.numel() for x in (*model.parameters(), *model.buffers()))

    def is_too_long(n: int) -> bool:
        operations = 2 * weights * n + 4 * layers * width * n**2
        return operations > _MOST_OPERATIONS or heads * n**2 > _MOST_SCORES

    length = limit or USUAL_CAPACITY
    while length > _ALWAYS_AFFORDABLE and is_too_long(length):
        length = max(length // 2, _ALWAYS_AFFORDABLE)
    return length


def revealing(model: Any, limit: int) -> int:
    """As `affordable`, for a program that takes more tokens than this limit.

    A longer text shows nothing more, unless it crosses a length at which the model changes.
    """
    longest = affordable(model, limit)
    turns = _lengths_in(model.config.get_text_config().to_dict())
    return min(longest, max([_ALWAYS_AFFORDABLE, *(2 * n for n in turns if n <= longest)]))


def _lengths_in(settings: Mapping[Any, Any]) -> Iterator[int]:
    """Those that may count tokens, such as an attention's window or a rope's original limit."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _lengths_in(value)
        elif _COUNTS_TOKENS.search(str(name)):
            values = value if isinstance(value, list | tuple) else [value]
            yield from (n for n in values if isinstance(n, int))


def least(*limits: float | None) -> int | None:
    """Configs and tokenizers write "no limit" as None, as -1 or as a huge number."""
    return min((int(n) for n in limits if n and 0 < n < LARGE_INTEGER), default=None)


class _LookUps(TorchFunctionMode):
    """Records, for each per-token embedding look-up, the table's rows beyond the last one read."""

    def __init__(self, tokens: int) -> None:
        super().__init__()
        self._tokens = tokens
        self.spare_rows: list[int] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is F.embedding and args[0].numel() == self._tokens:
            self.spare_rows.append(len(args[1]) - 1 - int(args[0].max()))
        return func(*args, **kwargs or {})


@torch.no_grad()
def _position_tables(model: Any) -> list[int]:
    """The capacity, in tokens, of each position-embedding table.

    No config says at which row positions start, so the model is run at two lengths. The text
    repeats one token, so only a position table is read one row further for the longer text.
    """
    short, spare_rows = 2, []
    for length in (short, short + 1):
        ids = some_tokens(model, 1, 1).repeat(1, length)
        with _LookUps(length) as look_ups:
            model(input_ids=ids, attention_mask=torch.ones_like(ids))
        spare_rows.append(look_ups.spare_rows)
    return [short + a for a, b in zip(*spare_rows, strict=False) if b == a - 1]
