"""What a language model's layers read, from one pass over random tokens.

Its outliers sit in the same few features whatever the text, so random tokens show where they are.
"""

import warnings
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from fusewright._base.causes import cause_of
from fusewright._base.errors import FallbackWarning
from fusewright._quantize import own_text
from fusewright._quantize.observers import Arguments, input_rows, watch

_SEQUENCES = 4
_LENGTH = 32


class Probe(NamedTuple):
    given: Tensor
    is_shared: bool  # another layer reads the same tensor

    def rows(self) -> Tensor:
        """Each has a norm of 1, so that a few large tokens do not stand for all."""
        return F.normalize(input_rows(self.given).float()).nan_to_num()


def probe(model: nn.Module, layers: Iterable[nn.Module]) -> dict[nn.Module, Probe]:
    """Empty if there is no language model."""
    if (writer := own_text.language_model(model)) is None:
        return {}
    inputs: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, arguments: Arguments) -> None:
        inputs[layer] = arguments[0]

    ids = own_text.random_tokens(writer, _SEQUENCES, _LENGTH)
    try:
        watch(writer, layers, [own_text.as_batch(ids)], record)
    except Exception as error:  # such as a model whose embedding was taken out
        message = f"quantize is less accurate on a model that cannot read tokens: {cause_of(error)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
        return {}
    readers = Counter(map(id, inputs.values()))
    return {layer: Probe(x, readers[id(x)] > 1) for layer, x in inputs.items()}
