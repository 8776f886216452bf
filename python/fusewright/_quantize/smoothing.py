"""Column scales that move part of an input's outliers into the weight, as in SmoothQuant.

A language model's outliers sit in the same few features whatever the text, so random tokens show
where they are.
"""

import warnings
from collections import Counter
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fusewright._base.causes import cause_of
from fusewright._base.errors import FallbackWarning
from fusewright._quantize import own_text
from fusewright._quantize.observers import Arguments, input_rows, watch

_SEQUENCES = 4
_LENGTH = 32


def column_scale(matrix: Tensor, input_sizes: Tensor) -> Tensor:
    """What to divide the matrix's columns by, and to multiply its inputs by, to balance them."""
    sizes = torch.linalg.vector_norm(matrix.detach().float(), dim=0)
    # A feature that happened to be quiet says little about other inputs.
    ratios = (sizes / input_sizes.clamp(min=input_sizes.median())).sqrt()
    ratios /= ratios.median()
    return torch.where(ratios.isfinite() & (ratios > 0), ratios, 1)


def input_sizes(model: nn.Module, layers: Iterable[nn.Module]) -> dict[nn.Module, Tensor]:
    """The size of each input feature, for the layers of a language model that may be smoothed.

    Layers that read the same tensor are left out. With scales of their own, each would have to
    round that tensor for itself.
    """
    if (writer := own_text.language_model(model)) is None:
        return {}
    inputs: dict[nn.Module, Tensor] = {}

    def record(layer: nn.Module, arguments: Arguments) -> None:
        inputs[layer] = arguments[0]

    ids = own_text.random_tokens(writer, _SEQUENCES, _LENGTH)
    try:
        watch(writer, layers, [own_text.as_batch(ids)], record)
    except Exception as error:  # such as a model whose embedding was taken out
        message = f"quantize does not smooth a model that cannot read tokens: {cause_of(error)}"
        warnings.warn(message, FallbackWarning, stacklevel=2)
        return {}
    readers = Counter(map(id, inputs.values()))
    return {
        layer: torch.linalg.vector_norm(F.normalize(input_rows(x).float()), dim=0)
        for layer, x in inputs.items()
        if readers[id(x)] == 1
    }
