"""Integer weights in safetensors, whose element is scale x (code - zero point).

| Layout             | Codes                    | Scales | Zero points                  |
| gptq, gptq_v2      | qweight [K/8, N]         | [G, N] | qzeros [G, N/8]              |
| awq                | qweight [K, N/8]         | [G, N] | qzeros [G, N/8]              |
| compressed-tensors | weight_packed [N, K/8]   | [N, G] | weight_zero_point [N/8, G]   |

That is for 4 bits and G groups. An int32 holds its codes from the lowest bits up.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.checkpoint import FLOATS
from fusewright._quantize.formats.codes import Codes, Layer, bit_fields

WIDTHS = (4, 8)
# The names of a layer's tensors that do not start with "weight".
LEAVES = ("qweight", "qzeros", "scales", "g_idx")

_WORD = (torch.int32,)
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]  # where a word holds each of its eight columns


@dataclass(frozen=True)
class Integers:
    layout: str
    bits: int
    group: int | None
    """None stands for a whole row."""
    symmetric: bool = False

    def __post_init__(self) -> None:
        if self.bits not in WIDTHS:
            raise UnsupportedError(f"the weights have {self.bits} bits, expected 4 or 8")

    def read(self, layer: Layer, rows: int, columns: int) -> Codes:
        group = min(self.group or columns, columns)
        groups = -(-columns // group)
        values, scales, zero_points = _READERS[self.layout](self, layer, rows, columns, groups)
        buffers = {"scales": scales}
        if (order := _order(layer, columns, group)) is not None:
            values, buffers["order"] = values[:, order], order
        if self.symmetric and (zero := zero_points.min()) == zero_points.max():
            return Codes(values.contiguous(), self.bits, group, buffers, int(zero))
        return Codes(values.contiguous(), self.bits, group, buffers | {"zero_points": zero_points})

    def words(self, count: int) -> int:
        return -(-count * self.bits // 32)

    def unpack(self, words: Tensor, count: int) -> Tensor:
        fields = bit_fields(words.flatten().view(torch.uint8), self.bits)
        return fields.view(len(words), -1)[:, :count]


Parts = tuple[Tensor, Tensor, Tensor]  # codes [N, K], and scales and zero points [N, G]


def _gptq(form: Integers, layer: Layer, rows: int, columns: int, groups: int) -> Parts:
    codes = layer.read("qweight", (form.words(columns), rows), _WORD)
    zeros = layer.read("qzeros", (groups, form.words(rows)), _WORD)
    if form.layout == "gptq":  # each is stored less one, with a borrow from the next
        zeros = zeros + sum(1 << shift for shift in range(0, 32, form.bits))
    scales = layer.read("scales", (groups, rows), FLOATS)
    return form.unpack(codes.T, columns), scales.T, form.unpack(zeros, rows).T


def _awq(form: Integers, layer: Layer, rows: int, columns: int, groups: int) -> Parts:
    def unpacked(leaf: str, count: int) -> Tensor:
        fields = form.unpack(layer.read(leaf, (count, form.words(rows)), _WORD), rows)
        return torch.unflatten(fields, 1, (-1, 8))[..., _AWQ_PLACES].flatten(1).T

    scales = layer.read("scales", (groups, rows), FLOATS)
    return unpacked("qweight", columns), scales.T, unpacked("qzeros", groups)


def _compressed(form: Integers, layer: Layer, rows: int, columns: int, groups: int) -> Parts:
    """Codes are signed. They are either packed with a bias, or stored as int8."""
    middle = 1 << form.bits - 1

    def biased(leaf: str, count: int) -> Tensor:
        codes = layer.read(leaf, (rows, count), (torch.int8,)).view(torch.uint8) + middle
        if int(codes.max()) >> form.bits:
            raise InvalidInputError(f"{layer.name}{leaf} has values beyond {form.bits} bits")
        return codes

    if is_packed := layer.has("weight_packed"):
        words = layer.read("weight_packed", (rows, form.words(columns)), _WORD)
        codes = form.unpack(words, columns)
    else:
        codes = biased("weight", columns)
    if form.symmetric:
        zeros = torch.tensor(middle)
    elif is_packed:
        words = layer.read("weight_zero_point", (form.words(rows), groups), _WORD)
        zeros = form.unpack(words.T, rows).T
    else:
        zeros = biased("weight_zero_point", groups)
    return codes, layer.read("weight_scale", (rows, groups), FLOATS), zeros


_READERS: dict[str, Callable[[Integers, Layer, int, int, int], Parts]] = {
    "gptq": _gptq,
    "gptq_v2": _gptq,
    "awq": _awq,
    "compressed-tensors": _compressed,
}


def _order(layer: Layer, columns: int, group: int) -> Tensor | None:
    """The columns sorted by their groups, unless they are so already."""
    leaf = next(filter(layer.has, ("g_idx", "weight_g_idx")), None)
    if leaf is None:
        return None
    groups, order = layer.read(leaf, (columns,), (torch.int32, torch.int64)).sort(stable=True)
    if not torch.equal(groups.long(), torch.arange(columns) // group):
        raise InvalidInputError(f"{layer.name}{leaf} does not put {group} columns in each group")
    return None if torch.equal(order, torch.arange(columns)) else order
