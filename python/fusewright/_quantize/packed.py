"""Weights of 4 to 8 bits, packed into words, with a scale and an offset for each group of a row."""

import math
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize.scheme import Scheme, widen
from fusewright._quantize.tensors import Activations, Matrix
from fusewright._torch.ops.packed_matmul import (
    CHUNK,
    FIELDS,
    PACKED_MATMUL,
    PANEL,
    decode,
    from_panels,
    pack,
    to_panels,
)
from fusewright._torch.ops.rotation import rotate_input, unrotate_weight

SUPER_BLOCK = 256  # the columns that share a super-scale, as in GGUF's K-quants
_SHORTEST_GROUP = 16


@dataclass(frozen=True)
class Packing:
    """An [N, K] matrix of unsigned codes, in which each `group` columns of a row share a scale.

    `zero` is the code that means 0, in a weight that stores neither offsets nor zero points. If
    `rotated`, the codes are those of `rotate_weight`'s result, with the groups as its blocks.
    """

    rows: int
    columns: int
    bits: int
    group: int
    zero: float = 0
    rotated: bool = False

    def __post_init__(self) -> None:
        if self.bits not in FIELDS:
            raise UnsupportedError(f"codes should have 4, 5, 6 or 8 bits, got {self.bits}")
        if self.group % _SHORTEST_GROUP and self.group < self.columns:
            raise UnsupportedError(
                f"a group should be a multiple of {_SHORTEST_GROUP} columns, got {self.group}"
            )

    def __str__(self) -> str:
        return f"{self.bits} bits with a scale per {self.group}{', rotated' * self.rotated}"

    @property
    def depth(self) -> int:
        """K, with the padding that the kernel needs."""
        return self.columns + -self.columns % (max(self.group, CHUNK) if self.rotated else CHUNK)

    @property
    def input_group(self) -> int:
        """The inputs that share a scale. Without a rotation, an outlier spoils all of them."""
        if self.rotated:
            return self.group
        return CHUNK if self.group >= self.columns else math.gcd(self.group, CHUNK)


class PackedWeight(Matrix):
    """A matrix, or a stack of experts' matrices, whose element is code x scale - offset.

    | Buffer          | One for each | Holds                                                       |
    | `words`         |              | the codes, from `pack`                                      |
    | `scales`        | group        | floats; E8M0 bytes; or integers, if there are super-scales  |
    | `offsets`       | group        | floats; or integers, if there are super-offsets             |
    | `zero_points`   | group        | integers, instead of offsets: offset = zero point x scale   |
    | `super_scales`  | 256 columns  | floats that multiply the scales                             |
    | `super_offsets` | 256 columns  | floats that multiply the offsets                            |
    | `order`         | column       | the column of the float matrix that it stands for           |
    | `column_scale`  | column       | a float32 factor of the float matrix's column               |

    Only the first two are required. All but the last two are in panels: see `to_panels`.
    """

    IN_PANELS = ("words", "scales", "offsets", "zero_points", "super_scales", "super_offsets")
    KEYS = {f"weight_{name}": name for name in (*IN_PANELS, "order", "column_scale")}  # noqa: RUF012

    scheme: Packing
    words: Tensor
    order: Tensor | None
    column_scale: Tensor | None

    def __init__(self, scheme: Packing, dtype: torch.dtype, **buffers: Tensor | None) -> None:
        super().__init__(scheme, dtype, **dict.fromkeys(self.KEYS.values()) | buffers)

    @classmethod
    def from_codes(
        cls, scheme: Packing, dtype: torch.dtype, codes: Tensor, **buffers: Tensor | None
    ) -> Self:
        """From uint8 codes [..., N, K], and the other buffers by rows, such as [..., N, groups]."""
        if missing := scheme.depth - codes.shape[-1]:
            codes = F.pad(codes, (0, missing))
        buffers["words"] = pack(codes, scheme.bits)
        for name in cls.IN_PANELS:
            if (rows := buffers.get(name)) is not None:
                buffers[name] = to_panels(rows)
        return cls(scheme, dtype, **buffers)

    @property
    def shape(self) -> tuple[int, int]:
        return self.scheme.rows, self.scheme.columns

    def activations(self) -> Activations:
        """What a layer takes to multiply in integers. The product's op does the rounding."""
        return Activations(Scheme(torch.int8, 1, self.scheme.input_group))

    def dequantize(self) -> Tensor:
        return self._restored(self._stored_matrix())

    def look_up(self, ids: Tensor) -> Tensor:
        # An id that is out of range must raise, even if it is negative or names a row of padding.
        is_valid = (ids >= 0) & (ids < self.scheme.rows)
        panel, lane = torch.where(is_valid, ids // PANEL, len(self.words)), ids % PANEL
        rows = {name: panels.mT[panel, lane] for name, panels in self._panels().items()}
        return self._restored(self._decoded(rows)).to(self.dtype)

    def multiply(self, x: Tensor, activations: Activations | None) -> Tensor:
        if activations is None:
            x = self._prepared(x)
            x = rotate_input(x, self.scheme.group) if self.scheme.rotated else x
            return F.linear(x, self._stored_matrix())
        y = self.multiply_routed(x.reshape(-1, x.shape[-1]), None)
        return y.reshape(*x.shape[:-1], self.scheme.rows)

    def multiply_routed(self, rows: Tensor, experts: Tensor | None) -> Tensor:
        """The product in integers. In a stack, each row meets the matrix of its own expert."""
        if rows.shape[-1] != self.scheme.columns:
            raise InvalidInputError(
                f"the input has {rows.shape[-1]} features, expected {self.scheme.columns}"
            )
        scales, offsets = self._factors({name: each.mT for name, each in self._panels().items()})
        operands = self._prepared(rows), self.words, scales.mT, offsets.mT
        y: Tensor = PACKED_MATMUL(*operands, experts, self.scheme.rotated)
        return y[:, : self.scheme.rows]

    def _panels(self) -> dict[str, Tensor]:
        named = {name: getattr(self, name) for name in self.IN_PANELS}
        return {name: buffer for name, buffer in named.items() if buffer is not None}

    def _factors(self, rows: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The float32 scale and offset for each group of the inputs."""
        scheme = self.scheme

        def spread(values: Tensor, columns: int = scheme.group) -> Tensor:
            repeated = values.float().repeat_interleave(-(-columns // scheme.input_group), -1)
            if missing := max(scheme.depth // scheme.input_group - repeated.shape[-1], 0):
                return F.pad(repeated, (0, missing))
            return repeated[..., : scheme.depth // scheme.input_group]

        if "super_scales" in rows:
            scales = spread(rows["scales"]) * spread(rows["super_scales"], SUPER_BLOCK)
        else:
            scales = spread(widen(rows["scales"]))
        if "super_offsets" in rows:
            return scales, spread(rows["offsets"]) * spread(rows["super_offsets"], SUPER_BLOCK)
        if "offsets" in rows:
            return scales, spread(rows["offsets"])
        if "zero_points" in rows:
            return scales, scales * spread(rows["zero_points"])
        return scales, scales * scheme.zero

    def _decoded(self, rows: dict[str, Tensor]) -> Tensor:
        return decode(rows["words"], *self._factors(rows), self.scheme.bits)

    def _stored_matrix(self) -> Tensor:
        rows = {name: from_panels(panels) for name, panels in self._panels().items()}
        return self._decoded(rows)[..., : self.scheme.rows, :]

    def _prepared(self, x: Tensor) -> Tensor:
        """Inputs scaled, ordered and padded to meet the stored columns."""
        if self.column_scale is not None:
            x = x * self.column_scale
        if self.order is not None:
            x = x.index_select(-1, self.order)
        missing = self.scheme.depth - self.scheme.columns
        return F.pad(x, (0, missing)) if missing else x

    def _restored(self, rows: Tensor) -> Tensor:
        """Decoded rows as rows of the float matrix."""
        if self.scheme.rotated:
            rows = unrotate_weight(rows, self.scheme.group)
        rows = rows[..., : self.scheme.columns]
        if self.order is not None:
            rows = rows.index_select(-1, self.order.argsort())
        return rows if self.column_scale is None else rows * self.column_scale
