"""A `PackedWeight` as its layer saves it: each buffer under its name, in the kernel's order."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError
from fusewright._quantize.checkpoint import FLOATS
from fusewright._quantize.formats.codes import Layer, refuse_non_finite
from fusewright._quantize.packed import SUPER_BLOCK, PackedWeight, Packing
from fusewright._torch.ops.packed_matmul import PANEL

_BYTES = (torch.uint8, torch.int8)


@dataclass(frozen=True)
class Form:
    """A `Packing` without its sizes, which layers can share."""

    num_bits: int
    group_size: int
    zero: float
    rotated: bool

    @classmethod
    def of(cls, packing: Packing) -> Self:
        return cls(packing.bits, packing.group, packing.zero, packing.rotated)

    def read(self, layer: Layer, like: Tensor) -> PackedWeight:
        *stack, rows, columns = like.shape
        packing = Packing(rows, columns, self.num_bits, self.group_size, self.zero, self.rotated)

        def panels(length: int) -> tuple[int, ...]:
            return *stack, -(-rows // PANEL), length, PANEL

        stored = packing.depth if self.rotated else columns
        groups, supers = (panels(-(-stored // size)) for size in (packing.group, SUPER_BLOCK))
        expected = {
            "words": (panels(packing.depth * packing.bits // 32), (torch.int32,)),
            "scales": (groups, FLOATS + _BYTES),
            "offsets": (groups, FLOATS + _BYTES),
            "zero_points": (groups, _BYTES),
            "super_scales": (supers, FLOATS),
            "super_offsets": (supers, FLOATS),
            "order": ((columns,), (torch.int64,)),
            "column_scale": ((columns,), (torch.float32,)),
        }
        buffers = {
            name: layer.read(f"weight_{name}", *kind)
            for name, kind in expected.items()
            if name in ("words", "scales") or layer.has(f"weight_{name}")
        }
        refuse_non_finite(f"{layer.name}weight", buffers)
        if "order" in buffers and not buffers["order"].sort().values.equal(torch.arange(columns)):
            raise InvalidInputError(f"{layer.name}weight_order does not name each column once")
        return PackedWeight(packing, like.dtype, **buffers)
