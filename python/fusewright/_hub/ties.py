"""Near ties between experts or between codes, which a last bit may decide either way."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fusewright._quantize.layers import QuantizedLayer


def has_experts(module: nn.Module) -> bool:
    return any(name.endswith("experts") for name, _ in module.named_modules())


@contextmanager
def reversed_ties(module: nn.Module, margin: float) -> Iterator[None]:
    """The inputs of its quantized layers move by a few last bits, and routers take close losers."""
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
        if has_experts(module):
            stack.enter_context(_RunnersUp(margin))
        yield


class _RunnersUp(TorchFunctionMode):
    """The best loser replaces the last winner, if it trails by under `margin` of the top score."""

    def __init__(self, margin: float) -> None:
        super().__init__()
        self._margin = margin

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in (torch.topk, Tensor.topk):
            return self._topk(*args, **kwargs or {})
        if func in (torch.argmax, Tensor.argmax):
            return self._argmax(*args, **kwargs or {})
        return func(*args, **kwargs or {})

    def _topk(
        self, input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
    ) -> torch.return_types.topk:
        if k == input.shape[dim]:
            return input.topk(k, dim, largest, sorted)
        scores, ranking = (x.movedim(dim, 0) for x in input.topk(k + 1, dim, largest))
        is_near = (scores[k - 1] - scores[k]).abs() < self._margin * scores[0].abs()
        ranking[k - 1] = torch.where(is_near, ranking[k], ranking[k - 1])
        chosen = ranking[:k].movedim(0, dim).contiguous()
        return torch.return_types.topk((input.gather(dim, chosen), chosen))

    def _argmax(self, input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        if dim is None or not input.is_floating_point():
            return input.argmax(dim, keepdim)
        chosen = self._topk(input, 1, dim).indices
        return chosen if keepdim else chosen.squeeze(dim)
