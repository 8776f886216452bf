"""Quantized layers, in plain PyTorch that compiles to one matmul, and their `state_dict`."""

import functools
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fusewright._quantize import migration
from fusewright._quantize.read_only import read_only
from fusewright._quantize.recording import describe_on_saving
from fusewright._quantize.scheme import Scheme, encode, scale_for, type_name
from fusewright._quantize.tensors import Activations, Matrix, Weight
from fusewright._torch.ops.unwritten import refuse_write


class QuantizedLayer(nn.Module):
    """A float layer is converted in place, so that its hooks and all references to it survive."""

    quantized: Matrix
    activations: Activations | None
    tied: bool  # an earlier layer of the model has the same weight, and saves it

    @property
    def weight(self) -> Tensor:
        """A float copy, for a parent that reads the weight instead of calling the layer."""
        return read_only(self._float_weight)

    def _float_weight(self) -> Tensor:
        return self.quantized.dequantize().to(self.quantized.dtype)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_write()
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        # A class that `quantized_class` made has no name by which pickle could find it.
        original = vars(type(self)).get("_float_class", type(self))
        return blank, (original,), self.__getstate__()  # type: ignore[no-untyped-call]

    def _stored(self) -> dict[str, Tensor]:
        stored = self.quantized.stored()
        if self.activations is not None and self.activations.scale is not None:
            stored["input_scale"] = self.activations.scale
        return stored

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        stored = self._stored()
        # safetensors refuses a tensor with two names. transformers ties weights, but not scales.
        codes = next(iter(stored.values()))
        if self.tied and any(saved is codes for saved in destination.values()):
            shared = self.quantized.stored().keys() - self.quantized.COPIED
            stored = {key: x.clone() for key, x in stored.items() if key not in shared}
        destination.update({prefix + name: tensor for name, tensor in stored.items()})
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        saved = {
            key.removeprefix(prefix): x for key, x in state_dict.items() if key.startswith(prefix)
        }
        outcome = local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        if isinstance(self.quantized, Weight):
            if not is_linear(self) and migration.is_float(saved):
                self._return_to_float(self.quantized)
                return self._load_from_state_dict(state_dict, prefix, *outcome)
            migration.follow_unrotated(self.quantized, saved)
        expected = self._stored()
        if self.activations is not None and "input_scale" in saved:
            # A calibrated model loads into one that was not.
            expected["input_scale"] = torch.empty(1, dtype=torch.float32)
        found = {name: saved[name] for name in expected if name in saved}
        needed = expected.keys() - (
            self.quantized.KEYS.keys() - self.quantized.COPIED if self.tied else set()
        )
        missing_keys += [prefix + name for name in sorted(needed - found.keys())]
        errors = [
            f"{prefix}{name} is {describe(tensor)}, but the quantized layer holds "
            f"{describe(expected[name])}: quantize the model as the saved one was"
            for name, tensor in found.items()
            if describe(tensor) != describe(expected[name])
        ]
        # Codes that were saved with more tensors mean something else, so `strict` has no say.
        errors += [
            f"{prefix}{name} does not fit the quantized layer, which holds "
            f"{self.quantized.scheme}: quantize the model as the saved one was"
            for name in self.quantized.KEYS
            if name in saved and not _fits(name, saved[name], expected.get(name))
        ]
        error_msgs += errors
        if not errors:
            self._restore(found, local_metadata.get("assign_to_params_buffers", False))
        ours = {prefix + name for name in found}
        rest = {key: value for key, value in state_dict.items() if key not in ours}
        return super()._load_from_state_dict(rest, prefix, *outcome)

    def _return_to_float(self, weight: Weight) -> None:
        parameter = migration.float_parameter(weight, self._float_shape())
        del self.quantized, self.activations, self.tied
        self.__class__ = float_class(type(self))
        self.register_parameter("weight", parameter)

    def _float_shape(self) -> tuple[int, ...]:
        return self.quantized.shape

    def _restore(self, found: dict[str, Tensor], assign: bool) -> None:
        for name, buffer in self.quantized.KEYS.items():
            if name in found and assign:
                setattr(self.quantized, buffer, found[name].detach().contiguous())
            elif name in found:
                getattr(self.quantized, buffer).copy_(found[name].detach())
        if "input_scale" in found:
            assert self.activations is not None
            scale = found["input_scale"].detach().to(next(self.buffers()).device, copy=True)
            self.activations = Activations(Scheme(self.activations.scheme.dtype, None), scale)


class QuantizedLinear(QuantizedLayer, nn.Linear):  # type: ignore[override]
    def forward(self, input: Tensor) -> Tensor:
        # Sums of unscaled codes would overflow float16.
        if not input.is_meta and torch.is_autocast_enabled(input.device.type):
            with torch.autocast(input.device.type, enabled=False):
                return self._product(input)
        return self._product(input)

    def _product(self, input: Tensor) -> Tensor:
        y = self.quantized.multiply(input.float(), self.activations)
        if self.bias is not None:
            y = y + self.bias.float()
        return y.to(input.dtype)


class QuantizedConv1D(QuantizedLinear):
    """A quantized `Conv1D` of transformers: a linear layer whose float weight is [K, N]."""

    def _float_weight(self) -> Tensor:
        return super()._float_weight().t()


class QuantizedEmbedding(QuantizedLayer, nn.Embedding):  # type: ignore[override]
    def forward(self, input: Tensor) -> Tensor:
        return self.quantized.look_up(input)


class QuantizedConvolution(QuantizedLayer):
    """A convolution as a product with the matrix [filter, tap and channel]."""

    quantized: Weight
    activations: Activations
    in_channels: int
    out_channels: int
    kernel_size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    bias: Tensor | None
    _reversed_padding_repeated_twice: list[int]

    def _float_shape(self) -> tuple[int, ...]:
        return self.out_channels, self.in_channels, *self.kernel_size

    def _float_weight(self) -> Tensor:
        return super()._float_weight().view(-1, *self.kernel_size, self.in_channels).movedim(-1, 1)

    def forward(self, input: Tensor) -> Tensor:
        channels = -1 - len(self.kernel_size)
        pixels = input.float().movedim(channels, -1)
        if max(self.kernel_size) == 1 and not any(self._reversed_padding_repeated_twice):
            y = self.quantized.multiply(self._windows(pixels), self.activations)
        else:
            y = self._convolve(self.quantized.prepared(pixels))
        if self.bias is not None:
            y = y + self.bias.float()
        return y.to(input.dtype).movedim(-1, channels).contiguous()  # callers may `view` it

    def _convolve(self, pixels: Tensor) -> Tensor:
        """A window adds up the codes of several pixels, so all of an image's share one scale."""
        scheme, spatial = self.activations.scheme, tuple(range(-1 - len(self.kernel_size), -1))
        largest = pixels.abs().amax(-1, keepdim=True).amax(spatial, keepdim=True)
        scale = scale_for(largest, scheme)
        codes = encode(pixels / scale, scheme.dtype)
        padded = F.pad(codes, (0, 0, *self._reversed_padding_repeated_twice))
        sums = self.quantized.times_codes(self._windows(padded))
        return sums * self.quantized.scale.flatten() * scale

    def _windows(self, pixels: Tensor) -> Tensor:
        """[..., position..., tap and channel]. Compiled, the matmul gathers them as it reads."""
        rank = len(self.kernel_size)
        for taps, stride, dilation in zip(
            self.kernel_size, self.stride, self.dilation, strict=True
        ):
            pixels = pixels.unfold(-1 - rank, (taps - 1) * dilation + 1, stride)[..., ::dilation]
        # Without the copy, tracing would guard on whether these sizes allow a view.
        windows = pixels.movedim(-1 - rank, -1).clone(memory_format=torch.contiguous_format)
        return windows.flatten(-1 - rank)


class QuantizedConv1d(QuantizedConvolution, nn.Conv1d):  # type: ignore[override]
    pass


class QuantizedConv2d(QuantizedConvolution, nn.Conv2d):  # type: ignore[override]
    pass


QUANTIZED_CLASSES: dict[type, type[QuantizedLayer]] = {
    nn.Linear: QuantizedLinear,
    nn.Embedding: QuantizedEmbedding,
    nn.Conv1d: QuantizedConv1d,
    nn.Conv2d: QuantizedConv2d,
}


def _fits(key: str, saved: Any, own: Tensor | None) -> bool:
    if own is None or key != "weight_rotation" or own.is_meta:
        return own is not None
    return isinstance(saved, Tensor) and saved.tolist() == own.tolist()


def describe(tensor: Any) -> str:
    if not isinstance(tensor, Tensor):
        return type(tensor).__name__
    return f"{type_name(tensor.dtype)}{list(tensor.shape)}"


def is_conv1d(module: nn.Module) -> bool:
    return type(module).__name__ == "Conv1D" and hasattr(module, "nf") and hasattr(module, "bias")


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or is_conv1d(module)


def is_convolution(module: nn.Module) -> bool:
    return isinstance(module, nn.Conv1d | nn.Conv2d)


def float_matrix(module: nn.Module) -> Tensor | None:
    """The weight as [N, K], if this is a float layer that has a quantized form."""
    weight = module._parameters.get("weight")  # a computed weight, as with weight_norm, is not here
    if type(weight) is not nn.Parameter or not weight.is_floating_point():
        return None
    if is_convolution(module):
        is_plain = module.groups == 1 and module.padding_mode == "zeros"
        return weight.movedim(1, -1).flatten(1) if is_plain else None
    if weight.dim() != 2:
        return None
    # With max_norm, an embedding rewrites its rows.
    if is_linear(module) or (isinstance(module, nn.Embedding) and module.max_norm is None):
        return weight.t() if is_conv1d(module) else weight
    return None


@functools.cache
def quantized_class(original: type) -> type[QuantizedLayer]:
    """For a subclass of a float layer, a class in which its `super().forward` is ours."""
    if issubclass(original, QuantizedLayer):
        return original
    base = next(ours for plain, ours in QUANTIZED_CLASSES.items() if issubclass(original, plain))
    if original in QUANTIZED_CLASSES:
        return base
    return type(f"Quantized{original.__name__}", (original, base), {"_float_class": original})


def float_class(quantized: type) -> type:
    plain = next(plain for plain in QUANTIZED_CLASSES if issubclass(quantized, plain))
    original: type = vars(quantized).get("_float_class", plain)
    return original


def blank(original: type) -> QuantizedLayer:
    describe_on_saving()  # this process may never have called `quantize`
    return object.__new__(quantized_class(original))


def convert(layer: nn.Module, weight: Matrix, activations: Activations | None, tied: bool) -> None:
    del layer._parameters["weight"]
    if is_conv1d(layer):
        vars(layer).update(zip(("out_features", "in_features"), weight.shape, strict=True))
        layer.__class__ = QuantizedConv1D
    else:
        original: type = type(layer)
        layer.__class__ = quantized_class(original)
    assert isinstance(layer, QuantizedLayer)
    layer.quantized, layer.activations, layer.tied = weight, activations, tied
    for operand in filter(None, (weight, activations)):
        operand.train(layer.training)
