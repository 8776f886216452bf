"""Near ties between codes or between experts, which a last bit may decide either way."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from fusewright._quantize.layers import QuantizedLayer


def has_experts(module: nn.Module) -> bool:
    return any(name.endswith("experts") for name, _ in module.named_modules())


@contextmanager
def jittered(module: nn.Module) -> Iterator[None]:
    """The inputs of its quantized layers move by a few last bits."""
    generator = torch.Generator().manual_seed(0)

    def jitter(x: Tensor) -> Tensor:
        if not x.is_floating_point():
            return x
        return x * (1 + 2**-22 * torch.randn(x.shape, dtype=x.dtype, generator=generator))

    def before(_: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(map(jitter, args))

    with ExitStack() as stack:
        for part in module.modules():
            if isinstance(part, QuantizedLayer):
                stack.enter_context(part.register_forward_pre_hook(before))
        yield
