"""The experts of a mixture, whose weights transformers stacks in parameters of three axes."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fusewright._quantize.layers import QuantizedLayer
from fusewright._quantize.packed import PackedWeight

_TRAITS = ("has_gate", "has_bias", "is_transposed")


def float_stacks(module: Any) -> dict[str, Tensor]:
    """The up and the down projection as [expert, N, K], by name, if `module` holds float ones."""
    if not all(hasattr(module, trait) for trait in _TRAITS):
        return {}
    stacks = {name: module._parameters.get(name) for name in _projections(module)}
    if not all(type(x) is nn.Parameter and x.dim() == 3 and x.numel() for x in stacks.values()):
        return {}
    return {name: stack.mT if module.is_transposed else stack for name, stack in stacks.items()}


def _projections(module: Any) -> tuple[str, str]:
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def _with_bias(module: Any, name: str, y: Tensor, experts: Tensor | int) -> Tensor:
    return y + getattr(module, f"{name}_bias")[experts] if module.has_bias else y


def activate(module: Any, projected: Tensor, experts: Tensor | int) -> Tensor:
    """From the up projection's product to the down projection's input."""
    projected = _with_bias(module, _projections(module)[0], projected, experts)
    hidden: Tensor = module._apply_gate(projected) if module.has_gate else module.act_fn(projected)
    return hidden


class QuantizedStack(QuantizedLayer):
    """One projection of all the experts. It takes the parameter's place, as a submodule."""

    quantized: PackedWeight

    def __init__(self, weight: PackedWeight) -> None:
        super().__init__()
        self.quantized, self.activations, self.tied = weight, None, False

    def forward(self, rows: Tensor, experts: Tensor) -> Tensor:
        return self.quantized.multiply_routed(rows.float(), experts).to(rows.dtype)


class QuantizedExperts(nn.Module):
    """Its `forward` replaces that of the float class, whose gate and norm it still calls."""

    _float_class: type

    def forward(self: Any, hidden_states: Tensor, *routing: Tensor, **named: Tensor) -> Tensor:
        # Each class has its own names for these two.
        chosen, shares = sorted((*routing, *named.values()), key=torch.is_floating_point)
        up, down = _projections(self)
        experts, width = chosen.flatten(), hidden_states.shape[-1]
        rows = hidden_states[:, None].expand(*chosen.shape, width).reshape(experts.shape[0], width)
        hidden = activate(self, getattr(self, up)(rows, experts), experts)
        y = _with_bias(self, down, getattr(self, down)(hidden, experts), experts)
        if getattr(self, "has_post_expert_norm", False):
            y = self._apply_post_expert_norm(y, experts)
        weighted = y.view(*chosen.shape, y.shape[-1]) * shares[..., None]
        return weighted.sum(-2).to(hidden_states.dtype)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (self._float_class,), self.__getstate__()  # type: ignore[no-untyped-call]


@functools.cache
def _quantized_class(original: type) -> type[QuantizedExperts]:
    bases = QuantizedExperts, original
    return type(f"Quantized{original.__name__}", bases, {"_float_class": original})


def _blank(original: type) -> QuantizedExperts:
    return object.__new__(_quantized_class(original))


def convert_experts(module: nn.Module, weights: Mapping[str, PackedWeight]) -> None:
    """`weights` has a stack [expert, N, K] for each name in `float_stacks`."""
    for name, weight in weights.items():
        del module._parameters[name]
        module.add_module(name, QuantizedStack(weight).train(module.training))
    original: type = type(module)
    module.__class__ = _quantized_class(original)
