"""The memory order of a decoder's 8-bit weights, where their products are summed in float.

With rounded inputs, one row must get the bits that it would get among many. A kernel for one row
does that about twice as fast from a column-major weight. The compiler could make that copy, but
the model would then be in memory twice.
"""

import torch
from torch import Tensor, nn

from fusewright._quantize.layers import QuantizedLinear
from fusewright._quantize.tensors import Weight


def make_column_major(model: nn.Module) -> None:
    for layer in model.modules():
        if not isinstance(layer, QuantizedLinear) or layer.activations is None:
            continue
        weight, inputs = layer.quantized, layer.activations.scheme
        if isinstance(weight, Weight) and (weight.scheme.blocked or inputs.dtype != torch.int8):
            weight.codes, weight.scale = _column_major(weight.codes), _column_major(weight.scale)


def _column_major(matrix: Tensor) -> Tensor:
    """MX scales take their own dtype here, since the compiler would view them ahead, by rows."""
    turned = matrix.t().contiguous().t()
    return turned.view(torch.float8_e8m0fnu) if turned.dtype == torch.uint8 else turned
