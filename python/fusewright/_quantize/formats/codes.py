"""What every reader gives: a byte for each code, and the scales in the types that the file has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.packed import PackedWeight, Packing
from fusewright._torch.ops.packed_matmul import PANEL

# The projections of one expert that make each of the stacks of transformers.
EXPERT_PARTS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}


class Layer(Protocol):
    """The tensors that a checkpoint has for one layer."""

    @property
    def name(self) -> str: ...

    def has(self, leaf: str) -> bool: ...

    def read(
        self, leaf: str, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...]
    ) -> Tensor: ...


@dataclass(frozen=True)
class Codes:
    """Unsigned codes [N, K], and the other buffers of a `PackedWeight`, by rows."""

    values: Tensor
    bits: int
    group: int
    buffers: dict[str, Tensor]
    zero: int = 0

    def packed(self, name: str, dtype: torch.dtype) -> PackedWeight:
        refuse_non_finite(name, self.buffers)
        rows, columns = self.values.shape
        packing = Packing(rows, columns, self.bits, self.group, self.zero)
        return PackedWeight.from_codes(packing, dtype, self.values, **self.buffers)


def refuse_non_finite(name: str, buffers: dict[str, Tensor]) -> None:
    for kind, buffer in buffers.items():
        if buffer.is_floating_point() and not buffer.isfinite().all():
            raise InvalidInputError(f"{name} is damaged: its {kind} hold NaN or infinity")


def bit_fields(data: Tensor, bits: int, run: int = 1) -> Tensor:
    """The fields of the last axis's bytes. Each `run` bytes give their lowest fields first."""
    runs = torch.unflatten(data, -1, (-1, 1, run))
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)[:, None]
    return (runs >> shifts).bitwise_and_((1 << bits) - 1).flatten(-3)


def concatenated(name: str, parts: Sequence[PackedWeight]) -> PackedWeight:
    """One matrix with the rows of all."""
    if len(parts) == 1:
        return parts[0]
    if any(part.scheme.rows % PANEL for part in parts[:-1]):
        raise UnsupportedError(f"{name} is in parts whose rows are no multiple of {PANEL}")
    return _joined(name, parts, torch.cat, sum(part.scheme.rows for part in parts))


def stacked(name: str, experts: Sequence[PackedWeight]) -> PackedWeight:
    return _joined(name, experts, torch.stack, experts[0].scheme.rows)


def _joined(
    name: str, parts: Sequence[PackedWeight], join: Callable[[list[Tensor]], Tensor], rows: int
) -> PackedWeight:
    if any(part.order is not None for part in parts):
        raise UnsupportedError(f"{name} is in parts that each order their columns (desc_act)")
    kinds = {(replace(part.scheme, rows=rows), *part.stored()) for part in parts}
    if len(kinds) > 1:
        raise UnsupportedError(f"{name} is in parts that are not quantized alike")
    first = parts[0]
    buffers = {key: join([x.get_buffer(key) for x in parts]) for key, _ in first.named_buffers()}
    return PackedWeight(replace(first.scheme, rows=rows), first.dtype, **buffers)
