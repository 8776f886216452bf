"""Filling a model from a quantized checkpoint, without a float copy of any 8-bit weight."""

import re
import warnings
from collections import defaultdict
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from fusewright._base.errors import InvalidInputError, UnsupportedError
from fusewright._quantize import configs
from fusewright._quantize.checkpoint import Checkpoint, refuse_undescribed_codes
from fusewright._quantize.layers import convert, describe, float_matrix, is_linear
from fusewright._quantize.recording import record
from fusewright._quantize.scheme import CODE_TYPES, type_name
from fusewright._quantize.tensors import Activations, Weight

FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
SCALES = ("weight_scale", "weight_scale_inv")  # both multiply, despite the second's name
INPUT_SCALES = ("input_scale", "activation_scale")  # the second is transformers' name, for FP8
# Tensors that a valid checkpoint may hold, and that are ignored.
SPARE = r"\.((input|activation|[qkv])_scale|weight_shape|inv_freq|position_ids)$"


def load(
    name_or_folder: str | PathLike[str],
    model_class: type[Any] | None,
    dtype: torch.dtype | None,
    activations: bool,
) -> Any:
    if find_spec("transformers") is None:
        raise UnsupportedError("load_quantized needs transformers: pip install transformers")
    from fusewright._quantize import skeleton

    if not isinstance(name_or_folder, str | PathLike):
        kind = type(name_or_folder).__name__
        raise InvalidInputError(f"name_or_folder should be a string or a path, got {kind}")
    if dtype is not None and dtype not in FLOATS:
        raise InvalidInputError(f"dtype should be one of {FLOATS}, got {dtype!r}")
    checkpoint = Checkpoint(name_or_folder)
    settings = checkpoint.json("config.json")
    described = settings.pop("quantization_config", None)
    if not described:
        if checkpoint.is_local and checkpoint.has_tensors():
            dtypes = {key: checkpoint.tensor(key).dtype for key in checkpoint.open_tensors()}
            refuse_undescribed_codes(checkpoint.name, dtypes)
        raise InvalidInputError(
            f"{checkpoint.name!r} has no quantization_config: load it with from_pretrained, and "
            f"then call quantize"
        )
    groups = configs.read(described, activations)
    model = skeleton.build(checkpoint, settings, model_class, dtype)
    Loader(checkpoint, skeleton.rename(model, checkpoint.open_tensors()), groups).fill(model)
    record(model)
    return model


class Loader:
    """Loads tensors by the model's names. Each is copied, so that the files may change later."""

    def __init__(
        self, checkpoint: Checkpoint, keys: dict[str, str], groups: list[configs.Group]
    ) -> None:
        self.checkpoint, self.keys, self.groups = checkpoint, keys, groups
        self.unread = set(keys)

    def fill(self, model: nn.Module) -> None:
        saved = model.state_dict().keys()
        optional = getattr(model, "_keys_to_ignore_on_load_missing", None) or ()
        for name, buffer in model.named_buffers():
            needed = name in saved and not any(re.search(each, name) for each in optional)
            if needed or name in self.keys:
                buffer.copy_(self.read(name, buffer.shape))
        # For each parameter, the modules that hold it, each with its names for it.
        ties: dict[nn.Parameter, dict[nn.Module, list[str]]] = defaultdict(dict)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            module = model.get_submodule(name.rpartition(".")[0])
            ties[parameter].setdefault(module, []).append(name)
        for parameter, holders in ties.items():
            self.fill_tied(parameter, holders)
        self.report_unread(model)

    def report_unread(self, model: nn.Module) -> None:
        for name in [name for name in self.unread if name.endswith("_zero_point")]:
            if self.read(name).float().any():
                raise UnsupportedError(f"{name} is not zero, and zero points are not supported")
        spare = [SPARE, *(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())]
        names = sorted(n for n in self.unread if not any(re.search(each, n) for each in spare))
        if names:
            warnings.warn(
                f"a {type(model).__name__} has no place for {len(names)} of the tensors in "
                f"{self.checkpoint.name!r}: {', '.join(names[:5])}{', ...' * (len(names) > 5)}",
                stacklevel=5,
            )

    def fill_tied(self, parameter: nn.Parameter, holders: dict[nn.Module, list[str]]) -> None:
        """A module with its own stored tensor gets that one. The rest share the first."""
        stored = {m: n for m, names in holders.items() for n in names if self.is_stored(n)}
        first = next(iter(stored.values()), next(iter(holders.values()))[0])
        loaded: dict[str, nn.Parameter | Weight] = {}
        for module, names in holders.items():
            source = stored.get(module, first)
            if source != first and self.same(source, first):
                source = first
            tied = source in loaded
            if not tied:
                owner = next((m for m, name in stored.items() if name == source), module)
                loaded[source] = self.value(source, owner, parameter)
            value = loaded[source]
            if isinstance(value, Weight):
                self.matrix(names[0], module)
                self.unread.discard(f"{names[0]}_scale")  # a tied layer's may be a copy
                convert(module, value, self.activations(names[0], module), tied)
            else:
                for name in names:
                    setattr(module, name.rpartition(".")[2], value)

    def is_stored(self, name: str) -> bool:
        return name in self.keys or f"{name}_packed" in self.keys

    def same(self, a: str, b: str) -> bool:
        """Whether two tied weights are one float tensor that was saved twice."""
        if a not in self.keys or b not in self.keys:
            return False
        x, y = self.read(a), self.read(b)
        return x.dtype == y.dtype and x.dtype in FLOATS and torch.equal(x, y)

    def read(self, name: str, shape: tuple[int, ...] | None = None) -> Tensor:
        if name not in self.keys:
            raise InvalidInputError(f"the checkpoint {self.checkpoint.name!r} lacks {name}")
        self.unread.discard(name)
        tensor = self.checkpoint.tensor(self.keys[name])
        if shape is not None and tensor.shape != shape:
            raise InvalidInputError(
                f"{self.keys[name]} is {describe(tensor)}, expected the shape {list(shape)}"
            )
        return tensor

    def value(self, name: str, module: nn.Module, parameter: nn.Parameter) -> nn.Parameter | Weight:
        if f"{name}_packed" in self.keys:
            return self.weight(name, module, self.unpack(name, self.matrix(name, module)))
        dtype = self.read(name).dtype
        if dtype in CODE_TYPES:
            codes = self.read(name, self.matrix(name, module).shape)
            return self.weight(name, module, codes.clone())
        scaled = any(name.removesuffix("weight") + scale in self.keys for scale in SCALES)
        if scaled or (parameter.is_floating_point() and dtype not in FLOATS):
            raise UnsupportedError(
                f"{name} is quantized, but is stored as {type_name(dtype)} and not as FP8 or int8"
            )
        tensor = self.read(name, parameter.shape).to(parameter.dtype, copy=True)
        return nn.Parameter(tensor, parameter.requires_grad)

    def matrix(self, name: str, module: nn.Module) -> Tensor:
        matrix = float_matrix(module)
        if matrix is None or not name.endswith(".weight"):
            raise UnsupportedError(
                f"{name} is quantized, but is in a {type(module).__name__}: only the weights of "
                f"linear layers and embeddings may be"
            )
        return matrix

    def unpack(self, name: str, matrix: Tensor) -> Tensor:
        """Unpack int8 codes. Each int32 holds four, each offset by 128."""
        rows, columns = matrix.shape
        packed = self.read(f"{name}_packed", (rows, -(-columns // 4)))
        if packed.dtype != torch.int32:
            raise InvalidInputError(f"{name}_packed is {describe(packed)}, expected int32")
        return (packed.view(torch.int8)[:, :columns] ^ -128).contiguous()

    def group(self, name: str, module: nn.Module) -> configs.Group | None:
        names = [each.rpartition(".")[0] for each in (self.keys.get(name, name), name)]
        return configs.group_of(self.groups, names, module)

    def weight(self, name: str, module: nn.Module, codes: Tensor) -> Weight:
        group, layer = self.group(name, module), name.removesuffix("weight")
        if group is None or group.weights.dtype.is_floating_point != codes.is_floating_point():
            raise InvalidInputError(
                f"{name} is {describe(codes)}, but the quantization_config does not say so"
            )
        if f"{layer}weight_g_idx" in self.keys:
            raise UnsupportedError(f"{name} has its columns reordered, which is not supported")
        scheme = replace(group.weights, dtype=codes.dtype)
        scale_name = next((layer + s for s in SCALES if layer + s in self.keys), None)
        if scale_name is None:
            raise InvalidInputError(
                f"the checkpoint {self.checkpoint.name!r} has neither {' nor '.join(SCALES)} "
                f"for {name}"
            )
        scale = self.scale(scale_name, scheme.scale_shape(*codes.shape), scheme.mx is not None)
        return Weight(scheme, codes, scale, self.matrix(name, module).dtype)

    def activations(self, name: str, module: nn.Module) -> Activations | None:
        group = self.group(name, module)
        if group is None or group.inputs is None or not is_linear(module):
            return None
        if not group.static:
            return Activations(group.inputs)
        names = [name.removesuffix("weight") + scale for scale in INPUT_SCALES]
        scale_name = next((each for each in names if each in self.keys), names[0])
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
