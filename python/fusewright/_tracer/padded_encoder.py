"""`nn.TransformerEncoder` on a padded batch, with the results of eager's nested tensors.

In inference eager drops the padding, and puts zeros in its place ahead of the final norm. PyTorch
turns that path off for tracers. Here the mask's values decide, with no branch on them.
"""

import inspect
import math
from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from fusewright._loaded.pytorch import is_being_recorded

_FORWARD: Any = inspect.unwrap(nn.TransformerEncoder.forward)
_IS_REPLACED = getattr(_FORWARD, "__module__", None) != nn.TransformerEncoder.__module__
_CODE: Any = None if _IS_REPLACED else _FORWARD.__code__


@contextmanager
def zeroing_padding() -> Iterator[None]:
    """The code is swapped, and not the function, so that methods that are bound already follow."""
    if _IS_REPLACED:
        yield
        return
    before, _FORWARD.__code__ = _FORWARD.__code__, _redirected.__code__
    try:
        yield
    finally:
        _FORWARD.__code__ = before


def _redirected(
    self: Any, src: Tensor, mask: Any, src_key_padding_mask: Any, is_causal: Any
) -> Any:
    from fusewright._tracer import padded_encoder  # this runs among PyTorch's globals

    return padded_encoder.forward(self, src, mask, src_key_padding_mask, is_causal)


def forward(encoder: Any, x: Tensor, mask: Any, padding: Tensor | None, is_causal: Any) -> Any:
    original = FunctionType(_CODE, _FORWARD.__globals__)
    if padding is None or mask is not None or not (is_being_recorded() and _may_nest(encoder, x)):
        return original(encoder, x, mask, padding, is_causal)
    is_marked = padding != 0
    lengths = (~is_marked).sum(1, keepdim=True)
    dropped = torch.arange(padding.shape[1], device=padding.device) >= lengths
    if getattr(encoder, "mask_check", True):  # unless all padding is at the end, none is dropped
        dropped = dropped & (dropped == is_marked).all()
        padding = padding.masked_fill(dropped, -math.inf if padding.is_floating_point() else True)
    else:
        padding = dropped
    layers = SimpleNamespace(layers=encoder.layers, norm=None)
    y = original(layers, x.masked_fill(dropped[..., None], 0), None, padding, is_causal)
    y = y.masked_fill(dropped[..., None], 0)
    return y if encoder.norm is None else encoder.norm(y)


def _may_nest(encoder: Any, x: Tensor) -> bool:
    first = encoder.layers[0]
    learns = torch.is_grad_enabled() and any(y.requires_grad for y in (x, *first.parameters()))
    is_wanted = getattr(encoder, "use_nested_tensor", False) and not (first.training or learns)
    is_allowed = torch.backends.mha.get_fastpath_enabled() and not torch.is_autocast_enabled()
    return is_wanted and is_allowed and x.dim() == 3
