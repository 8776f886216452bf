"""The two operands of a quantized layer: its weight, and the quantizer of its input."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fusewright._quantize.noise_shaping import shape_noise
from fusewright._quantize.scheme import Scheme, block_maxima, encode, scale_for, spread, widen
from fusewright._torch.ops.rotation import rotate_input, rotate_weight, unrotate_weight
from fusewright._torch.private import int_mm

LONGEST_INT8_SUM = (2**31 - 1) // 128**2  # more products than this may overflow an int32


def _sums_better_in_float64(x: Tensor) -> bool:
    """Eager multiplies int8 in a scalar loop without AVX-512, and only some sizes on a GPU."""
    if torch.compiler.is_compiling() or type(x) is not Tensor:
        return False
    is_slow = x[..., 0].numel() > 8 and torch.backends.cpu.get_cpu_capability() != "AVX512"
    return is_slow if x.is_cpu else x.is_cuda


def _prepared(x: Tensor, scheme: Scheme, column_scale: Tensor | None) -> Tensor:
    x = x if column_scale is None else x * column_scale
    return rotate_input(x, scheme.rotation) if scheme.rotation else x


class Operand(nn.Module):
    """Buffers that move between devices with the model, but that `model.to(dtype)` leaves alone.

    They are not persistent, because the layer saves them under the names of the stored format.
    """

    def __init__(self, scheme: Any, **buffers: Tensor | None) -> None:
        super().__init__()
        self.scheme = scheme
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def extra_repr(self) -> str:
        return str(self.scheme)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for name, buffer in self._buffers.items():
            if buffer is not None:
                probe = fn(buffer.new_empty(0))
                keeps_type = probe.dtype == buffer.dtype
                self._buffers[name] = fn(buffer) if keeps_type else buffer.to(probe.device)
        return self


class Activations(Operand):
    """Quantizes a layer's input: with the one static `scale`, or else from the input itself."""

    scheme: Scheme
    scale: Tensor | None

    def __init__(self, scheme: Scheme, scale: Tensor | None = None) -> None:
        super().__init__(scheme, scale=scale)

    def extra_repr(self) -> str:
        return f"{self.scheme}, {'dynamic' if self.scale is None else 'static'}"

    def forward(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The codes of a float32 tensor, and float32 scales that broadcast with them."""
        scheme, scale = self.scheme, self.scale
        if scale is not None:
            # Codes saturate, and int8 has no NaN, so a row's scale carries its NaN or infinity.
            largest = values.abs().amax(-1, keepdim=True)
            scale = torch.where(largest < torch.inf, scale, largest)
            scaled = torch.where(values.isinf(), values, values / scale)
            return encode(scaled, scheme.dtype), scale
        if scheme.per_tensor:  # the zero is for an input that has no rows
            maxima = F.pad(values.abs().amax(-1).flatten(), (0, 1)).amax(0, keepdim=True)
        else:
            maxima = block_maxima(values, scheme)
        scale = spread(scale_for(maxima, scheme), values, 1, scheme.columns)
        return encode(values / scale, scheme.dtype), scale


class Matrix(Operand):
    """A quantized [N, K] weight. Tied layers share one of these.

    `dtype` is the type that the float weight would have by now.
    """

    KEYS: ClassVar[Mapping[str, str]]
    """For each key that a layer may save, the buffer. The first holds the codes."""
    COPIED: ClassVar[tuple[str, ...]] = ()
    """The keys that each tied layer saves. Only the first of those layers saves the others."""

    def __init__(self, scheme: Any, dtype: torch.dtype, **buffers: Tensor | None) -> None:
        super().__init__(scheme, **buffers)
        self.dtype = dtype

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def dequantize(self) -> Tensor:
        """The whole matrix in float32."""
        raise NotImplementedError

    def look_up(self, ids: Tensor) -> Tensor:
        """An embedding look-up: dequantized rows of the matrix, in `dtype`."""
        raise NotImplementedError

    def multiply(self, x: Tensor, activations: Activations | None) -> Tensor:
        """Float32 rows [..., K] times the matrix's transpose."""
        raise NotImplementedError

    def stored(self) -> dict[str, Tensor]:
        buffers = {key: self._buffers[name] for key, name in self.KEYS.items()}
        return {key: buffer for key, buffer in buffers.items() if buffer is not None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        self.dtype = fn(next(self.buffers()).new_empty(0, dtype=self.dtype)).dtype
        return super()._apply(fn, recurse)


class Weight(Matrix):
    """A matrix of 8-bit codes with its scales.

    A rotated one may have a `column_scale` [K], by which its columns were divided beforehand.
    """

    KEYS: ClassVar = {
        "weight": "codes",
        "weight_scale": "scale",
        "weight_rotation": "rotation",
        "weight_column_scale": "column_scale",
    }
    COPIED = tuple(KEYS)[1:]

    scheme: Scheme
    codes: Tensor
    scale: Tensor
    rotation: Tensor | None  # the scheme's, which marks a saved state as rotated
    column_scale: Tensor | None

    def __init__(
        self,
        scheme: Scheme,
        codes: Tensor,
        scale: Tensor,
        dtype: torch.dtype,
        column_scale: Tensor | None = None,
    ) -> None:
        marker = codes.new_tensor([scheme.rotation], dtype=torch.int32) if scheme.rotation else None
        buffers = {"scale": scale, "rotation": marker, "column_scale": column_scale}
        super().__init__(scheme, dtype, codes=codes, **buffers)

    @classmethod
    def quantize(
        cls,
        matrix: Tensor,
        scheme: Scheme,
        *,
        powers_of_two: bool = False,
        column_scale: Tensor | None = None,
        inputs: Tensor | None = None,
    ) -> Self:
        """`inputs` are typical rows for a rotated matrix, whose errors then avoid them."""
        values = matrix.detach().float().contiguous()
        if column_scale is not None:
            values = values / column_scale
        if scheme.rotation:
            values = rotate_weight(values, scheme.rotation)
        maxima = block_maxima(values, scheme)
        if powers_of_two and scheme.mx is None:
            scale = widen(scale_for(maxima, replace(scheme, mx="round_up")))
        else:
            scale = scale_for(maxima, scheme)
        levels = values / spread(scale, values, scheme.rows, scheme.columns)
        if inputs is not None:
            shape_noise(levels, _prepared(inputs, scheme, column_scale))
        codes = encode(levels, scheme.dtype)
        scale = scale.reshape(scheme.scale_shape(*values.shape))
        return cls(scheme, codes, scale, matrix.dtype, column_scale)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    @property
    def per_column(self) -> bool:
        return self.scheme.columns == 1 and self.scale.shape[0] == 1

    def dequantize(self) -> Tensor:
        """Compiled and not rotated, this is a prologue of the matmul that reads it."""
        scales = spread(self.scale, self.codes, self.scheme.rows, self.scheme.columns)
        return self._restored(self.codes.float() * scales)

    def look_up(self, ids: Tensor) -> Tensor:
        codes, scale = F.embedding(ids, self.codes), self.scale
        if self.scheme.rows is None or self.per_column:
            scale = scale.flatten()
        else:
            scale = F.embedding(ids // self.scheme.rows, scale)
        rows = codes.float() * spread(scale, codes, 1, self.scheme.columns)
        return self._restored(rows).to(self.dtype)

    def multiply(self, x: Tensor, activations: Activations | None) -> Tensor:
        x, x_scale = self.prepared(x), None
        # Per-column scales are folded into the input, unless its static scale was calibrated
        # without them.
        moved = self.per_column and (activations is None or activations.scale is None)
        if moved:
            x = x * self.scale.flatten()
        if activations is not None:
            x, x_scale = activations(x)
            if activations.scheme.blocked:
                x, x_scale = x.float() * x_scale, None

        if not self.scheme.blocked:
            y = self.times_codes(x) * self.scale.flatten()
        else:
            y = self.times_codes(x) if moved else F.linear(x.float(), self.dequantize())
        return y if x_scale is None else y * x_scale

    def times_codes(self, x: Tensor) -> Tensor:
        """The product with no scales, in float32. It is exact for integers."""
        if x.dtype == self.codes.dtype == torch.int8 and x.shape[-1] <= LONGEST_INT8_SUM:
            if _sums_better_in_float64(x):
                return F.linear(x.double(), self.codes.double()).float()
            sums = int_mm(x.reshape(-1, x.shape[-1]), self.codes.t())
            return sums.reshape(*x.shape[:-1], sums.shape[-1]).float()
        return F.linear(x.float(), self.codes.float())

    def prepared(self, x: Tensor) -> Tensor:
        """Inputs scaled and rotated to meet the stored columns."""
        return _prepared(x, self.scheme, self.column_scale)

    def _restored(self, rows: Tensor) -> Tensor:
        rows = unrotate_weight(rows, self.scheme.rotation) if self.scheme.rotation else rows
        return rows if self.column_scale is None else rows * self.column_scale

    # PyTorch cannot unpickle an FP8 tensor, so the codes travel as bytes.
    def __getstate__(self) -> dict[str, Any]:
        buffers = self._buffers | {"codes": self.codes.view(torch.uint8)}
        return vars(self) | {"_buffers": buffers}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._buffers = dict.fromkeys(self.KEYS.values()) | self._buffers  # an old one has fewer
        self._non_persistent_buffers_set = set(self._buffers)
        self.codes = self.codes.view(self.scheme.dtype)
