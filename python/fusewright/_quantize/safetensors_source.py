"""The weights of a safetensors checkpoint, read as its `quantization_config` says."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize import configs
from fusewright._quantize.checkpoint import FLOATS, PACKED, Checkpoint
from fusewright._quantize.experts import float_stacks
from fusewright._quantize.filling import Source, matrix_of
from fusewright._quantize.formats import native
from fusewright._quantize.formats.codes import EXPERT_PARTS, concatenated, stacked
from fusewright._quantize.formats.integers import Integers
from fusewright._quantize.layers import describe, is_convolution
from fusewright._quantize.packed import PackedWeight
from fusewright._quantize.scheme import CODE_TYPES, Scheme, type_name
from fusewright._quantize.tensors import Activations, Matrix, Weight

SCALES = ("weight_scale", "weight_scale_inv")  # both multiply, despite the second's name
INPUT_SCALES = ("input_scale", "activation_scale")  # the second is transformers' name, for FP8
# Tensors that a valid checkpoint may hold, and that are ignored.
SPARE = r"\.((input|activation|[qkv])_scale|weight_shape|inv_freq|position_ids)$"


class SafetensorsSource(Source):
    """`keys` has the checkpoint's key for each of the model's names."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        keys: dict[str, str],
        groups: list[configs.Group],
        quantizes_inputs: bool,
    ) -> None:
        super().__init__(checkpoint.name, quantizes_inputs)
        self.checkpoint, self.keys, self.groups = checkpoint, keys, groups
        self.unread = set(keys)

    def has(self, name: str) -> bool:
        return name in self.keys or self.packed_name(name) is not None

    def packed_name(self, name: str) -> str | None:
        return _layer(self, name).find(PACKED) if name.endswith(".weight") else None

    def same(self, a: str, b: str) -> bool:
        if a not in self.keys or b not in self.keys:
            return False
        x, y = self.read(a), self.read(b)
        return x.dtype == y.dtype and x.dtype in FLOATS and torch.equal(x, y)

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> Tensor:
        if name not in self.keys:
            raise InvalidInputError(f"the checkpoint {self.name!r} lacks {name}")
        self.unread.discard(name)
        tensor = self.checkpoint.tensor(self.keys[name])
        if shape is not None and tensor.shape != shape:
            raise InvalidInputError(
                f"{self.keys[name]} is {describe(tensor)}, expected the shape {list(shape)}"
            )
        return tensor

    def value(self, name: str, module: nn.Module, like: Tensor) -> Tensor | Matrix:
        if self.packed_name(name):
            return self.quantized(name, module, matrix_of(name, module))
        if float_stacks(module) and like.dim() == 3 and name not in self.keys:
            return self.stack(name, module, like)
        dtype, is_parameter = self.read(name).dtype, isinstance(like, nn.Parameter)
        if is_parameter and dtype in CODE_TYPES:
            return self.quantized(name, module, matrix_of(name, module))
        scaled = name.endswith(".weight") and _layer(self, name).find(SCALES)
        if scaled or (is_parameter and like.is_floating_point() and dtype not in FLOATS):
            raise UnsupportedError(
                f"{name} is quantized, but is stored as {type_name(dtype)} and not as FP8 or int8"
            )
        return self.read(name, like.shape).to(like.dtype, copy=True)

    def stack(self, name: str, module: nn.Module, like: Tensor) -> Tensor | Matrix:
        """Experts' weights: packed in one stack, or stored for each expert apart."""
        if self.packed_name(f"{name}.weight"):
            return self.quantized(f"{name}.weight", module, matrix_of(name, module))
        prefix, _, leaf = name.rpartition(".")
        if leaf not in EXPERT_PARTS or module.is_transposed:
            raise InvalidInputError(f"the checkpoint {self.name!r} lacks {name}")
        experts, rows, columns = like.shape
        layer = nn.Linear(columns, rows // len(EXPERT_PARTS[leaf]), False, "meta", like.dtype)

        def expert(number: int) -> Tensor | PackedWeight:
            names = [f"{prefix}.{number}.{part}.weight" for part in EXPERT_PARTS[leaf]]
            return _joined(name, [self.value(x, layer, layer.weight) for x in names], stacks=False)

        return _joined(name, [expert(number) for number in range(experts)], stacks=True)

    def group(self, name: str, module: nn.Module) -> configs.Group | None:
        key = self.keys.get(self.packed_name(name) or name, name)
        return configs.group_of(self.groups, [x.rpartition(".")[0] for x in (key, name)], module)

    def quantized(self, name: str, module: nn.Module, matrix: Tensor) -> Matrix:
        layer, group = _layer(self, name), self.group(name, module)
        rows, columns = matrix.shape[-2:]
        if is_convolution(module) and not (group and group.is_int8_by_rows):
            raise UnsupportedError(f"{name} is a convolution's, and not int8 with a scale per row")
        match group and group.weights:
            case Integers() as integers:
                return integers.read(layer, rows, columns).packed(name, matrix.dtype)
            case native.Form() as form:
                return form.read(layer, matrix)
            case Scheme() as scheme:
                codes = self.codes(name, rows, columns)
                if scheme.dtype.is_floating_point == codes.is_floating_point():
                    return self.weight(layer, replace(scheme, dtype=codes.dtype), codes, matrix)
        stored = self.packed_name(name) or name
        raise InvalidInputError(
            f"{stored} is {describe(self.read(stored))}, but the quantization_config does not "
            f"say so"
        )

    def codes(self, name: str, rows: int, columns: int) -> Tensor:
        """Codes of 8 bits. If they are packed, each int32 holds four, each offset by 128."""
        if name in self.keys:
            return self.read(name, (rows, columns)).clone()
        packed = _layer(self, name).read("weight_packed", (rows, -(-columns // 4)), (torch.int32,))
        return (packed.view(torch.int8)[:, :columns] ^ -128).contiguous()

    def weight(self, layer: "_Layer", scheme: Scheme, codes: Tensor, like: Tensor) -> Weight:
        if layer.has("weight_g_idx"):
            raise InvalidInputError(
                f"{layer.name}weight has its columns reordered, but the quantization_config does "
                f"not say so"
            )
        if (scale_name := layer.find(SCALES)) is None:
            raise InvalidInputError(
                f"the checkpoint {self.name!r} has neither {' nor '.join(SCALES)} for "
                f"{layer.name}weight"
            )
        scale = self.scale(scale_name, scheme.scale_shape(*codes.shape), scheme.mx is not None)
        column_scale = None
        if scheme.rotation and layer.has("weight_column_scale"):
            column_scale = self.scale(f"{layer.name}weight_column_scale", codes.shape[1:], False)
        return Weight(scheme, codes, scale, like.dtype, column_scale)

    def activations(self, name: str, module: nn.Module, weight: Matrix) -> Activations | None:
        group = self.group(name, module)
        if group is not None and isinstance(group.weights, Integers):
            return super().activations(name, module, weight)
        if is_convolution(module):  # it has no path for float inputs
            return Activations(Scheme(torch.int8))
        if group is None or group.inputs is None:
            return None
        if not group.static:
            return Activations(group.inputs)
        layer = _layer(self, name)
        scale_name = layer.find(INPUT_SCALES) or layer.name + INPUT_SCALES[0]
        scale = self.scale(scale_name, (1,), False)
        if scale == 0:
            raise InvalidInputError(f"{scale_name} is zero, and inputs are divided by it")
        return Activations(group.inputs, scale)

    def scale(self, name: str, shape: tuple[int, ...], mx: bool) -> Tensor:
        stored = self.read(name)
        if stored.squeeze().shape != tuple(size for size in shape if size != 1):
            raise InvalidInputError(f"{name} is {describe(stored)}, expected the shape {[*shape]}")
        exponents = stored.dtype in (torch.uint8, torch.float8_e8m0fnu)
        if not exponents and (mx or stored.dtype not in FLOATS):
            expected = "E8M0 bytes" if mx else "floats"
            raise InvalidInputError(f"{name} is {describe(stored)}, expected {expected}")
        values = (stored.view(torch.float8_e8m0fnu) if exponents else stored).float()
        if not values.isfinite().all():
            raise InvalidInputError(f"{name} is not finite: it holds NaN or infinity")
        return (stored.view(torch.uint8) if mx else values).reshape(shape).clone()

    def finish(self, model: nn.Module) -> None:
        spare = [SPARE, *(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())]
        names = []
        # The model's own state has the copies of a tied weight's scales.
        for name in sorted(self.unread - model.state_dict().keys()):
            # A symmetric checkpoint may have zero points of 0, and GPTQ's has biases of 0.
            if name.endswith(("_zero_point", ".bias")) and not self.read(name).float().any():
                continue
            if name.endswith("_zero_point"):
                raise UnsupportedError(f"{name} is not zero, but its weight should be symmetric")
            if name.endswith((".act.scales", ".weight_rotation", ".weight_column_scale")):
                raise UnsupportedError(
                    f"{name} changes a layer's inputs in a way that is not known"
                )
            if not any(re.search(each, name) for each in spare):
                names.append(name)
        if names:
            warnings.warn(
                f"a {type(model).__name__} has no place for {len(names)} of the tensors in "
                f"{self.name!r}: {', '.join(names[:5])}{', ...' * (len(names) > 5)}",
                stacklevel=6,
            )


def _joined(name: str, parts: list[Any], *, stacks: bool) -> Tensor | PackedWeight:
    if all(isinstance(part, Tensor) for part in parts):
        return torch.stack(parts) if stacks else torch.cat(parts)
    if all(isinstance(part, PackedWeight) for part in parts):
        return stacked(name, parts) if stacks else concatenated(name, parts)
    raise UnsupportedError(f"the experts of {name} should be all in float, or all packed integers")


@dataclass(frozen=True)
class _Layer:
    source: SafetensorsSource
    name: str
    """The prefix of its tensors' names."""

    def has(self, leaf: str) -> bool:
        return self.name + leaf in self.source.keys

    def find(self, leaves: tuple[str, ...]) -> str | None:
        return next((self.name + leaf for leaf in leaves if self.has(leaf)), None)

    def read(self, leaf: str, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...]) -> Tensor:
        tensor = self.source.read(self.name + leaf, shape)
        if tensor.dtype not in dtypes:
            expected = " or ".join(map(type_name, dtypes))
            raise InvalidInputError(f"{self.name}{leaf} is {describe(tensor)}, expected {expected}")
        return tensor.clone()


def _layer(source: SafetensorsSource, weight: str) -> _Layer:
    return _Layer(source, weight.removesuffix("weight"))
