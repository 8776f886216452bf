"""LongRoPE, which gives a text other frequencies once it is long, for its earlier tokens too.

The model decides by its highest position. Sequences that share a row must each decide for
themselves, and the runtime reads a sequence again when it grows past the switch.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

from fusewright._base.errors import UnsupportedError


def switch_of(config: Any) -> int | None:
    """The length beyond which the frequencies change."""
    parameters = getattr(config.get_text_config(), "rope_parameters", None) or {}
    # There is one set of parameters, or one for each type of layer.
    ropes = [each for each in (parameters, *parameters.values()) if isinstance(each, dict)]
    switching = [rope for rope in ropes if rope.get("rope_type") == "longrope"]
    switches = {int(rope["original_max_position_embeddings"]) for rope in switching}
    if len(switches) > 1:
        raise UnsupportedError("its layers switch their ropes at different lengths")
    return switches.pop() if switches else None


@contextmanager
def by_sequence(model: Any, switch: int, starts: Tensor, lengths: Tensor) -> Iterator[None]:
    """`starts` and `lengths` are those of the sequences in the row."""
    with ExitStack() as undo:
        for part in model.modules():
            if "longrope" in str(vars(part).get("rope_type")):
                undo.callback(delattr, part, "forward")
                vars(part).update(forward=partial(_angles, part.forward, switch, starts, lengths))
        yield


def _angles(
    rotary: Callable[..., tuple[Tensor, ...]],
    switch: int,
    starts: Tensor,
    lengths: Tensor,
    x: Tensor,
    position_ids: Tensor,
    *args: Any,
    **kwargs: Any,
) -> tuple[Tensor, ...]:
    """The model's own module gives both kinds: one more position makes any text long."""
    short = rotary(x, position_ids.clamp(max=switch - 1), *args, **kwargs)
    long = rotary(x, torch.nn.functional.pad(position_ids, (0, 1), value=switch), *args, **kwargs)
    sequences = (torch.arange(position_ids.shape[1])[:, None] >= starts[1:]).sum(1)
    is_long = (lengths[sequences] > switch)[None, :, None]
    return tuple(torch.where(is_long, b[:, :-1], a) for a, b in zip(short, long, strict=True))
